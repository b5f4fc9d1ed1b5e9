"""Lines a batch up with the channels of its series, which may be others or in another order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Names = tuple[str, ...]
Indices = NDArray[Any]
Values = NDArray[np.float64]


class Table(NamedTuple):
    """Row `i` belongs to series `series[i]`, and has the channels `layouts[layout[i]]`.

    A row of series -1 is passed over.
    """

    series: Indices
    layouts: Sequence[Names]
    layout: Indices
    values: Values
    time: NDArray[np.int64]
    muted: NDArray[np.bool_]

    def present(self, row: int) -> list[str]:
        """The channels that the row has a reading of."""
        finite = np.isfinite(self.values[row])
        return [name for j, name in enumerate(self.layouts[self.layout[row]]) if finite[j]]


class _Group(NamedTuple):
    """Rows of one layout, whose series have the same channels."""

    rows: Indices  # as a column, to pair with the columns below
    source: list[int]  # columns of the table
    target: list[int]  # and their places among the series' channels
    extra: list[int]  # columns that have no place


class Lineup:
    """For some `rows` of a table. The series of `rows[i]` has the channels `schemas[schema[i]]`."""

    def __init__(
        self, table: Table, rows: Indices, schemas: Sequence[Names], schema: Indices
    ) -> None:
        code = schema * len(table.layouts) + table.layout[rows]
        ranked = np.argsort(code, kind="stable")
        parts = np.split(ranked, np.diff(code[ranked]).nonzero()[0] + 1)
        kinds = [divmod(code[part[0]], len(table.layouts)) for part in parts]
        pairs = [(schemas[own], table.layouts[layout]) for own, layout in kinds]
        self._values, self._groups = table.values, []
        self._width = max(len(names) for names, _ in pairs)
        if any(names != layout for names, layout in pairs):
            self._groups = [_group(rows[p], *pair) for p, pair in zip(parts, pairs, strict=True)]

    def novel(self) -> NDArray[np.bool_]:
        """The table's rows that have a reading of a channel that is new to their series."""
        found = np.zeros(len(self._values), bool)
        for rows, _, _, extra in self._groups:
            if extra:
                found[rows] = np.isfinite(self._values[rows, extra]).any(axis=1, keepdims=True)
        return found

    def values(self) -> Values:
        """The table's values, with each row's in the order of its series' channels."""
        if not self._groups:
            return np.ascontiguousarray(self._values)
        lined = np.full((len(self._values), self._width), np.nan)
        for rows, source, target, _ in self._groups:
            lined[rows, target] = self._values[rows, source]
        return lined

    def put_back(self, lined: Values, out: Values, chosen: Indices) -> None:
        """The reverse, for the chosen rows of something shaped like `values()`."""
        if not self._groups:
            out[chosen] = lined[chosen]
        wanted = np.zeros(len(out), bool)
        wanted[chosen] = True
        for rows, source, target, _ in self._groups:
            own = rows[wanted[rows], None]
            out[own, source] = lined[own, target]


def _group(rows: Indices, names: Names, layout: Names) -> _Group:
    place = {name: j for j, name in enumerate(names)}
    source = [j for j, name in enumerate(layout) if name in place]
    extra = [j for j, name in enumerate(layout) if name not in place]
    return _Group(rows[:, None], source, [place[layout[j]] for j in source], extra)
