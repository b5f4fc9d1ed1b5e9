"""Where a batch holds each channel of its series, which may have others, or in another order."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream.state import Integers

Names = tuple[str, ...]


class Table(NamedTuple):
    """Row `i` belongs to series `series[i]`, and has the channels `layouts[layout[i]]`.

    A row of series -1 is passed over.
    """

    series: NDArray[Any]
    layouts: Sequence[Names]
    layout: NDArray[Any]
    values: NDArray[np.float64]
    time: Integers
    mode: NDArray[np.int8]  # see `loop`

    def present(self, row: int) -> list[str]:
        """The channels that the row has a reading of."""
        finite = np.isfinite(self.values[row]).tolist()
        return [
            name for name, has in zip(self.layouts[self.layout[row]], finite, strict=False) if has
        ]


class Columns(NamedTuple):
    columns: Integers  # as in `Records`
    mapping: Integers
    novel: NDArray[np.bool_]  # the rows that have a reading of a channel new to their series


def locate(table: Table, rows: Integers, schemas: Sequence[Names], schema: Integers) -> Columns:
    """For some `rows` of a table. The series of `rows[i]` has the channels `schemas[schema[i]]`."""
    code = schema * len(table.layouts) + table.layout[rows]
    mapping, novel = np.zeros(len(table.values), np.int64), np.zeros(len(table.values), bool)
    kinds = code[:1]
    if (code != code[0]).any():
        kinds, mapping[rows] = np.unique(code, return_inverse=True)
    pairs = (divmod(kind, len(table.layouts)) for kind in kinds.tolist())
    matches = [_match(schemas[own], table.layouts[layout]) for own, layout in pairs]
    columns = np.full((len(kinds), max(len(found) for found, _ in matches)), -1)
    unknown = np.zeros((len(kinds), table.values.shape[1]), bool)
    for i, (found, extra) in enumerate(matches):
        columns[i, : len(found)] = found
        if extra:
            unknown[i, extra] = True
    if unknown.any():
        novel[rows] = (np.isfinite(table.values[rows]) & unknown[mapping[rows]]).any(axis=1)
    return Columns(columns, mapping, novel)


@lru_cache(1 << 14)
def _match(names: Names, layout: Names) -> tuple[Integers, list[int]]:
    """Each name's column, and the columns that have no name."""
    column = {name: j for j, name in enumerate(layout)}
    return np.array([column.pop(name, -1) for name in names], np.int64), list(column.values())
