"""Matches messages against templates: fixed text, with holes where the values are.

This knows no format's structure, which is in the fixed text. In a hole it reads only plain numbers
and plain text. Anything else is marked `ODD`, for the format's own parser to judge. Every index is
checked against its array.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

from oddwatch.connectors.codecs.limits import MAX_RECORDS

Bytes = NDArray[np.uint8]
Indices = NDArray[np.int64]

JSON_VALUE, LINE_TAG, LINE_FIELD, LINE_TIME = range(4)
AVRO_DOUBLE, AVRO_FLOAT, AVRO_BOOLEAN, AVRO_STRING, AVRO_LONG, AVRO_MILLIS, AVRO_MICROS = range(
    4, 11
)
"""What a hole takes."""

NUMBER, NUMERAL, TEXT, ODD, TIME, LONG = 1, 2, 4, 8, 16, 32
"""What a hole held. A `NUMERAL` is text with a value: empty, in quotes, or too long an integer for
a float to keep. Booleans and null count as the numbers that they stand for. `LONG` is added where
one division cannot get the value exactly right, and it is left to Arrow."""

NEVER_NULL = 255
HOLE = np.dtype(
    [("takes", "u1"), ("null", "u1"), ("refuses", "u2"), ("start", "u4"), ("stop", "u4")],
    align=True,
)
"""`null` is the byte with which an Avro union says null, and `refuses` the kinds that do not fit.
The last two span the text before the hole."""

SHAPE = np.dtype([("start", "i8"), ("size", "i8"), ("first", "i8"), ("last", "i8")])
"""A template's holes. Two more follow them, for the text that ends it and that joins its items.

Those from `first` to `last` are one item of a list, which a message may repeat; -1 without a list.
"""

EXACT_DIGITS, MOST_DIGITS = 15, 40
_EXACT = 1 << 53
_TENS = 10.0 ** np.arange(EXACT_DIGITS + 1)

_QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _SPACE, _DELETE = b'"\\-+.0 \x7f'
_E, _SIGNED, _UNSIGNED, _LOWER_CASE, _COLON, _EQUALS, _COMMA, _BRACE, _NEWLINE = b"eiu :=,{\n"
_TRUE, _FALSE, _NULL = (np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null"))

_BARE, _QUOTED, _NAME = range(3)
_ENDS = np.zeros((3, 256), np.bool_)
"""The bytes that end each kind of token. Control codes end all, so no scan leaves its message."""
_ENDS[:, :_SPACE] = True
_ENDS[_BARE, list(b' ,]}"')] = _ENDS[_QUOTED, _QUOTE] = _ENDS[_NAME, list(b" ,=")] = True
_PLAIN = ~_ENDS
_PLAIN[:, _DELETE:] = _PLAIN[:, _BACKSLASH] = False

_memcmp: Any = types.ExternalFunction("memcmp", types.intc(types.intp, types.intp, types.intp))
_memmove: Any = types.ExternalFunction("memmove", types.intp(types.intp, types.intp, types.intp))
_int: Any = np.int64
_at: Any = np.uint64  # an index that needs no test for being negative

# Reference counting would cost more than the work, and these functions allocate nothing.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "boundscheck": True}
_entry = njit(cache=True, nogil=True, **_OPTIONS)
_inner = njit(forceinline=True, **_OPTIONS)


class Table(NamedTuple):
    """All the templates, end to end."""

    text: Bytes
    holes: NDArray[np.void]
    shapes: NDArray[np.void]
    fingerprints: Indices  # sorted
    candidates: Indices  # for each of those, a template that has fitted such a message


class Cells(NamedTuple):
    """Each record's cells, end to end. A message whose cells find no room does not fit."""

    message: Indices  # of each record, as are the next two
    shape: Indices
    start: Indices  # one longer
    hole: NDArray[np.int32]  # of each cell, as are the rest
    kind: Bytes
    value: NDArray[np.float64]
    span: Indices  # the start and the end; left unset for a mere `NUMBER` or a `TIME`


@_entry
def scan(
    table: Table,
    data: Bytes,
    bounds: Indices,
    todo: Indices,
    guess: Indices,
    cells: Cells,
    rows: int,
) -> int:
    """Add the messages that fit to the first `rows` records, and count them all.

    Message `i` starts at `bounds[i]`, and is followed by one zero byte. `guess[i]` is the template
    to try first, or -1 for the last that fitted. It becomes the one that fits, or else a negative
    fingerprint of the message.
    """
    last = len(table.shapes) - 1
    for position in todo:
        message = _at(position)
        start, end = bounds[message], bounds[_at(position + 1)] - 1
        shape, place, mark = guess[message] if guess[message] >= 0 else last, -1, 0
        while True:
            after = _match(table, shape, data, start, end, cells, rows) if shape >= 0 else rows
            if after > rows:
                for row in range(rows, after):
                    cells.message[_at(row)], cells.shape[_at(row)] = position, shape
                rows, last, guess[message] = after, shape, shape
                break
            if place < 0:
                mark = guess[message] = _fingerprint(data, start, end)
                place = _first_not_below(table.fingerprints, mark)
            if place == len(table.fingerprints) or table.fingerprints[place] != mark:
                break
            shape, place = table.candidates[place], place + 1
    return rows


@_entry
def gather(data: Bytes, spans: Indices, cells: Indices, text: Bytes, ends: Indices) -> None:
    """Copy the spans of these cells end to end, as Arrow lays out a column of text."""
    at = 0
    for i, cell in enumerate(cells):
        source, size = spans[_at(cell), 0], spans[_at(cell), 1] - spans[_at(cell), 0]
        if min(source, size) < 0 or source + size > len(data) or at + size > len(text):
            raise IndexError
        _memmove(text.ctypes.data + at, data.ctypes.data + source, size)
        at += size
        ends[_at(i + 1)] = at


@_entry
def spread(cells: Cells, rows: Indices, columns: Any, matrix: NDArray[np.float64]) -> None:
    """Copy these records' values into a matrix. A hole with a negative column has none."""
    for place, row in enumerate(rows):
        start, stop = cells.start[_at(row)], cells.start[_at(row + 1)]
        first = cells.hole[_at(start)]
        own, values, into = (
            columns[first : first + stop - start],
            cells.value[start:stop],
            matrix[place],
        )
        for hole, column in enumerate(own):
            if column >= 0:
                into[_at(column)] = values[_at(hole)]


@_inner
def _match(
    table: Table, number: int, data: Bytes, at: int, end: int, cells: Cells, rows: int
) -> int:
    """The count of records with this message's, which is `rows` if it does not fit."""
    shape, base = table.shapes[_at(number)], cells.start[_at(rows)]
    start, size, first, last = shape["start"], shape["size"], shape["first"], shape["last"]
    row, hole, cell = rows, 0, base
    at = _past_text(table, start, data, at, end)
    while at >= 0 and hole < size:
        if row >= len(cells.message) or cell + size > len(cells.kind):
            return rows
        own = table.holes[_at(start + hole)]
        if own["takes"] == JSON_VALUE:
            at = _read_json(data, at, cells, _at(cell + hole))
        elif own["takes"] < AVRO_DOUBLE:
            at = _read_text(own["takes"], data, at, cells, _at(cell + hole))
        else:
            at = _read_avro(own["takes"], own["null"], data, at, end, cells, _at(cell + hole))
        if at < 0 or cells.kind[_at(cell + hole)] & own["refuses"]:
            return rows
        cells.hole[_at(cell + hole)] = start + hole
        again = _past_text(table, start + size + 1, data, at, end) if hole == last else -1
        if again >= 0 and row - rows + 1 < MAX_RECORDS:
            at, row, hole, cell = again, row + 1, first, cell + size
        else:
            hole += 1
            at = _past_text(table, start + hole, data, at, end)
    if at != end:
        return rows
    for each in range(rows, row + 1):
        cells.start[_at(each + 1)] = base + (each + 1 - rows) * size
        if row > rows:  # each item gets the cells around its list
            for hole in range(first):
                _copy(cells, base + hole, cells.start[each] + hole)
            for hole in range(last + 1, size):
                _copy(cells, cell + hole, cells.start[each] + hole)
    return row + 1


@_inner
def _copy(cells: Cells, source: int, cell: int) -> None:
    cells.hole[cell], cells.kind[cell] = cells.hole[source], cells.kind[source]
    cells.value[cell] = cells.value[source]
    cells.span[cell, 0], cells.span[cell, 1] = cells.span[source, 0], cells.span[source, 1]


@_inner
def _fingerprint(data: Bytes, start: int, end: int) -> int:
    """A negative hash of the message's field names, or of its schema's id."""
    mark = name = 0
    if data[start] <= 1:
        for at in range(start, min(start + 5, end)):
            mark = mark << 8 | data[at]
        return ~mark
    is_json = data[start] | _LOWER_CASE == _BRACE  # or a bracket
    ends_name, opens = (_COLON, _BRACE) if is_json else (_EQUALS, _SPACE)
    for at in range(start + 1, end):
        byte = data[_at(at)]
        if byte == ends_name and (byte == _EQUALS or data[at - 1] == _QUOTE):
            mark, name = mark * 1_000_003 + name, 0
        else:
            name = 0 if byte in (_COMMA, opens, _NEWLINE) else name * 257 + byte
    return mark if mark < 0 else ~mark


@_inner
def _first_not_below(ordered: Indices, number: int) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < number else (low, middle)
    return low


@_inner
def _past_text(table: Table, hole: int, data: Bytes, at: int, end: int) -> int:
    """Where the text before the hole ends, or -1 if the message does not have it here."""
    own = table.holes[_at(hole)]
    start, stop = _int(own["start"]), _int(own["stop"])
    if at + stop - start > min(end, len(data)) or stop > len(table.text):
        return -1
    ours, theirs = table.text.ctypes.data + start, data.ctypes.data + at
    return -1 if _memcmp(ours, theirs, stop - start) else at + stop - start


@_inner
def _read_json(data: Bytes, at: int, cells: Cells, cell: int) -> int:
    """`_read_text`, with a short way for the usual short number."""
    stop, value, _ = _number(data, at)
    if value != value or not _ENDS[_BARE, data[_at(stop)]]:
        return _read_text(JSON_VALUE, data, at, cells, cell)
    cells.kind[cell], cells.value[cell] = NUMBER, value
    return stop


@_inner
def _read_text(takes: int, data: Bytes, at: int, cells: Cells, cell: int) -> int:
    """Read the hole that starts here. Gives its end, or -1 if the message does not fit."""
    quoted = data[_at(at)] == _QUOTE and takes in (JSON_VALUE, LINE_FIELD)
    token = _NAME if takes == LINE_TAG else _QUOTED if quoted else _BARE
    start = at + quoted
    stop, value, whole = _number(data, start)
    after = stop
    if takes == LINE_FIELD and whole and not quoted:
        after += data[stop] in (_SIGNED, _UNSIGNED)
    if stop > start and _ENDS[token, data[_at(after)]] and (takes != LINE_TIME or whole):
        long = value != value
        is_text = token != _BARE or (whole and long and takes != LINE_FIELD)
        kind = (NUMERAL if is_text else NUMBER) | (LONG if long else 0)
        if takes == LINE_TIME and stop - start > 19:
            kind = ODD
    else:
        stop, plain = _token(token, data, start)
        after, kind, value = stop, TEXT if plain and token != _BARE else ODD, np.nan
        if quoted and stop == start:
            kind = NUMERAL
        elif token == _BARE and takes != LINE_TIME:
            true, false = _spells(data[start:stop], _TRUE), _spells(data[start:stop], _FALSE)
            if true or false or (takes == JSON_VALUE and _spells(data[start:stop], _NULL)):
                kind, value = NUMBER, 1.0 if true else 0.0 if false else np.nan
    if (data[_at(after)] != _QUOTE) if quoted else (after == start):
        return -1
    cells.kind[cell], cells.value[cell] = kind, value
    if kind == ODD:
        start, stop = at, after + quoted
    if kind != NUMBER:
        cells.span[cell, 0], cells.span[cell, 1] = start, stop
    return after + quoted


@_inner
def _read_avro(
    takes: int, null: int, data: Bytes, at: int, end: int, cells: Cells, cell: int
) -> int:
    """The same for Avro's binary encoding."""
    kind, value, size = NUMBER, np.nan, 0
    if null != NEVER_NULL:
        if at >= end or (data[at] != null and data[at] != 2 - null):
            return -1
        takes, at = -1 if data[at] == null else takes, at + 1
    if takes in (AVRO_DOUBLE, AVRO_FLOAT, AVRO_BOOLEAN):
        size, bits = 8 if takes == AVRO_DOUBLE else 4 if takes == AVRO_FLOAT else 1, 0
        if at + size > end:
            return -1
        for place in range(size):
            bits |= _int(data[_at(at + place)]) << 8 * place
        if takes == AVRO_DOUBLE:
            value = _int(bits).view(np.float64)
        elif takes == AVRO_FLOAT:
            value = float(np.uint32(bits).view(np.float32))
        else:
            value = 1.0 if bits else 0.0
    elif takes >= 0:
        bits, more = 0, True
        while more:
            if at >= end or size == 8:
                return -1
            bits, more = bits | _int(data[at] & 127) << 7 * size, data[at] > 127
            at, size = at + 1, size + 1
        whole, size = (bits >> 1) ^ -(bits & 1), 0
        value = whole * (1000.0 if takes == AVRO_MILLIS else 1.0)
        if abs(value) >= _EXACT or (takes == AVRO_STRING and not 0 <= whole <= end - at):
            return -1
        if takes == AVRO_STRING:
            kind, value, size = TEXT if whole else NUMERAL, np.nan, whole
            cells.span[cell, 0], cells.span[cell, 1] = at, at + size
            for byte in data[at : at + size]:
                kind = ODD if byte > _DELETE else kind
        elif takes != AVRO_LONG:
            kind = TIME
    cells.kind[cell], cells.value[cell] = kind, value
    return at + size


@_inner
def _number(data: Bytes, start: int) -> tuple[int, float, bool]:
    """The end of a number as JSON spells it, or `start`; its value, unless that is
    `LONG`; and whether it is whole."""
    negative = data[_at(start)] == _MINUS
    first = start + negative
    at, digits = _digits(data, first, 0)
    whole, decimals = at - first, 0
    if not whole or (whole > 1 and data[_at(first)] == _ZERO):
        return start, np.nan, False
    if data[_at(at)] == _POINT:
        end, digits = _digits(data, at + 1, digits)
        decimals = end - at - 1
        at = end if decimals else at
    end = at
    if data[_at(at)] | _LOWER_CASE == _E:
        power = at + 1 + (data[at + 1] in (_MINUS, _PLUS))
        end = _digits(data, power, 0)[0]
        end = end if 0 < end - power <= 2 else at
    if whole + decimals > MOST_DIGITS:
        return start, np.nan, False
    if end > at or whole + decimals > EXACT_DIGITS:
        return end, np.nan, end == first + whole
    return end, (-digits if negative else digits) / _TENS[_at(decimals)], not decimals


@_inner
def _digits(data: Bytes, at: int, number: int) -> tuple[int, int]:
    while True:
        digit = _int(data[_at(at)]) - _ZERO
        if _at(digit) > _at(9):
            break
        at, number = at + 1, 10 * number + digit
    return at, number


@_inner
def _token(token: int, data: Bytes, at: int) -> tuple[int, bool]:
    """Where it ends, and whether it is ASCII with no escape."""
    while _PLAIN[_at(token), data[_at(at)]]:
        at += 1
    start = at
    while not _ENDS[_at(token), data[_at(at)]]:
        at += 1 + (data[at] == _BACKSLASH and data[at + 1] >= _SPACE)
    return at, at == start


@_inner
def _spells(found: Bytes, word: Bytes) -> bool:
    same = len(found) == len(word)
    for i in range(len(word) * same):
        same &= found[i] == word[i]
    return same
