"""What one cell means as a number or as text, and the same for a whole column at once."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import count
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Column = list[Any] | pa.Array
"""Cells from messages come in a list, and those from a file in an Arrow array."""

WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(
    ("", "-", "--", "?", "bad", "na", "n/a", "null", "none", "#n/a", "#value!", "#div/0!"), nan
)
"""Text that stands for a number, or for a missing one."""

TRIAL_CELLS = 64
PLAIN_NUMBER = r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$"


def number(cell: Any) -> float | None:
    """The cell's value: NaN if it is missing, None if it is text. It may be infinite."""
    if type(cell) is float:
        return cell
    if cell is None:
        return nan
    if isinstance(cell, str):
        if "_" in cell:  # Python would read the id 12_3 as 123
            return None
    elif not isinstance(cell, (int, Decimal)):
        return None
    try:
        return float(cell)
    except ValueError:
        return WORDS.get(str(cell).strip().lower())
    except OverflowError:
        return nan


def text(cell: Any) -> str:
    """The cell as a name. Cells that compare equal, such as 7 and 7.0, give the same one."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bytes):
        spelled = cell.decode(errors="surrogateescape")
        return spelled.strip() if spelled.isprintable() else f"0x{cell.hex()}"
    if isinstance(cell, bool) or (isinstance(cell, float) and cell.is_integer()):
        return str(int(cell))
    return str(cell)


class Coded(NamedTuple):
    """A column as its distinct cells, so that work is done once for each of those."""

    distinct: list[Any]
    code: NDArray[np.int32]

    @classmethod
    def of(cls, column: Iterable[Any]) -> Coded:
        if isinstance(column, pa.Array):
            coded = column.dictionary_encode(null_encoding="encode")
            return cls(coded.dictionary.to_pylist(), coded.indices.to_numpy())
        if isinstance(column, list) and column and _all_equal(column):
            return cls.constant(column[0], len(column))
        codes: dict[Any, int] = defaultdict(count().__next__)
        code = np.fromiter(map(codes.__getitem__, column), np.int32)
        return cls(list(codes), code)

    @classmethod
    def constant(cls, cell: Any, rows: int) -> Coded:
        return cls([cell], np.zeros(rows, np.int32))

    def map(self, function: Callable[[Any], Any]) -> Coded:
        mapped = Coded.of(map(function, self.distinct))
        same = len(mapped.distinct) == len(self.distinct)
        return Coded(mapped.distinct, self.code if same else mapped.code.take(self.code))

    def convert(self, function: Callable[[Any], Any]) -> Coded:
        """As `map`, but quicker, for leaving cells that come out equal apart."""
        return Coded(list(map(function, self.distinct)), self.code)

    def test(self, predicate: Callable[[Any], bool]) -> NDArray[np.bool_]:
        return np.fromiter(map(predicate, self.distinct), bool).take(self.code)

    def zip(self, other: Coded, combine: Callable[[Any, Any], Any]) -> Coded:
        width = len(other.distinct)
        pairs, code = np.unique(
            self.code.astype(np.int64) * width + other.code, return_inverse=True
        )
        return Coded(pairs.tolist(), code.astype(np.int32)).map(
            lambda pair: combine(self.distinct[pair // width], other.distinct[pair % width])
        )


class Numbers(NamedTuple):
    values: NDArray[np.float64]  # NaN for text
    is_text: NDArray[np.bool_] | None  # None: no cell is


def cell_at(column: Column, row: int) -> Any:
    return column[row].as_py() if isinstance(column, pa.Array) else column[row]


def cast(column: pa.Array, kind: pa.DataType, safe: bool = True) -> pa.Array:
    """Arrow's cast. That words an error for every bad cell, so a few cells are tried first."""
    column[:TRIAL_CELLS].cast(kind, safe=safe)
    return column.cast(kind, safe=safe)


def plain_numbers(column: Column) -> NDArray[np.float64] | None:
    """The quick way, for a column with nothing odd in it."""
    if number(first := cell_at(column, 0)) is None:
        return None
    try:
        if isinstance(column, list):
            if not isinstance(first, str):
                return np.frombuffer(struct.Struct(f"{len(column)}d").pack(*column))
            column = pa.array(column, pa.string())
        return cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except struct.error, pa.ArrowException, TypeError, OverflowError:
        return None


def numbers(column: Column) -> Numbers:
    """`number` applied to a column that is not empty."""
    if (values := plain_numbers(column)) is not None:
        return Numbers(values, None)
    values = np.zeros(len(column))
    if isinstance(column, pa.StringArray):  # leave only the odd cells to Python
        plain = pc.match_substring_regex(column, PLAIN_NUMBER).fill_null(False)
        values = pc.if_else(plain, column, "0").cast(pa.float64()).to_numpy()
        column = pc.if_else(plain, "0", column)
    coded = Coded.of(column)
    found = list(map(number, coded.distinct))
    is_text = np.array([value is None for value in found])
    values = values + np.array(found, np.float64)[coded.code]
    return Numbers(values, is_text[coded.code] if is_text.any() else None)


def _all_equal(cells: list[Any]) -> bool:
    return cells[0] == cells[-1] and cells.count(cells[0]) == len(cells)
