"""Numbers as a spreadsheet writes them: 1.234,5 or 1,234.5."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from oddwatch.connectors.codecs.cells import plain_numbers
from oddwatch.connectors.codecs.limits import quote
from oddwatch.connectors.errors import UserError

SPACES = " '\u00a0\u202f\u2019"  # all of these group thousands somewhere
NEGATIVE = r"^(?:\x{2212}(\d.*)|\((\d.*)\)|(\d.*)-)$"  # a true minus, (1.5) or 1.5-
GROUPS = {"point": f",{SPACES}", "comma": f".{SPACES}"}
SPELLINGS = {
    name: rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{GROUPS[name]}]\d{{3}})+|\d*)"
    rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?"
    for name, mark in (("point", "."), ("comma", ","))
}


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that more cells prove, or None if it makes no difference yet."""
    texts = [column for column in columns if column.type == pa.string()]
    cells = pa.chunked_array(texts, pa.string())
    cells = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    point, comma = (
        pc.match_substring_regex(cells, rf"^\s*{spelling}\s*$") for spelling in SPELLINGS.values()
    )
    lead = (pc.sum(point).as_py() or 0) - (pc.sum(comma).as_py() or 0)
    if lead:
        return "point" if lead > 0 else "comma"
    if len(open_to_doubt := cells.filter(pc.and_(comma, pc.match_substring(cells, ",")))):
        raise UserError(
            f"The comma in {quote(open_to_doubt[0].as_py())} may mark decimals or thousands: "
            "say which mark is the decimal one with --decimal comma or --decimal point."
        )
    return None


def respell(column: pa.Array, mark: str | None) -> pa.Array:
    """The column as floats if it all is, else with each number spelled as Python does."""
    if column.type != pa.string():
        return column
    mark = mark or "point"
    if mark == "point" or not pc.any(pc.match_substring(column, ".")).as_py():
        pointed = column if mark == "point" else pc.replace_substring(column, ",", ".")
        if (values := plain_numbers(pointed)) is not None:
            return pa.array(values)
    coded = column.dictionary_encode()  # readings repeat, and patterns are slow
    cells = coded.dictionary
    signed = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), NEGATIVE, r"-\1\2\3")
    plain = pc.replace_substring(
        pc.replace_substring_regex(signed, f"[{GROUPS[mark]}]", ""), ",", "."
    )
    is_number = pc.match_substring_regex(signed, f"^{SPELLINGS[mark]}$")
    return pc.if_else(is_number, plain, cells).take(coded.indices)
