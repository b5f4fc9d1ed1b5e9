"""Records as they travel: raw messages, and decoded rows held in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.numbering import Numbering

SECOND = 1_000_000
"""Every time is whole microseconds since the epoch, UTC."""

Layout = tuple[str, ...]
"""The channel names of a row, in the order of its values."""


MAX_CELLS, PADDING = 4_000_000, 4
"""Every row of a batch is as wide as its widest. Past the first size, padding may make a batch at
most the second times as large."""


def overpadded(rows: int, width: int, cells: int) -> bool:
    """Whether so many rows of that width are too much room for so many cells."""
    return rows * width > max(MAX_CELLS, PADDING * cells)


class Messages(NamedTuple):
    """Messages of one topic as parallel columns, in offset order within each partition."""

    topic: str
    keys: list[bytes | None]
    values: list[bytes | None]
    partition: NDArray[np.int32]
    offset: NDArray[np.int64]
    timestamp: NDArray[np.int64]  # the broker's time
    headers: Sequence[Any] = ()  # each one's pairs, or None

    def take(self, part: slice) -> Messages:
        """Some of them, without their headers."""
        keys, values = self.keys[part], self.values[part]
        columns = (self.partition[part], self.offset[part], self.timestamp[part])
        return Messages(self.topic, keys, values, *columns)


class Reject(NamedTuple):
    """A message, or a file's row, that gave no record."""

    position: int  # in the `Messages`, or the row number in a file
    reason: str  # from a short fixed list, because it labels a metric
    detail: str


@dataclass(frozen=True, slots=True)
class Batch:
    """Records of mixed keys, in arrival order, with no Python object per record.

    Row `i` belongs to `keys[key[i]]`, and `values[i, j]` is its reading of the channel
    `layouts[layout[i]][j]`. A missing reading, and every cell past the layout's end, is NaN.
    """

    keys: list[str]
    key: NDArray[np.int32]
    layouts: list[Layout]
    layout: NDArray[np.int32]
    values: NDArray[np.float64]
    time: NDArray[np.int64]
    partition: NDArray[np.int32]  # 0 in a file
    offset: NDArray[np.int64]  # of the message, or the row number in a file
    feed: NDArray[np.int8]  # 1 for the second feed of a pair, else 0
    states: list[str]  # operating states; just "" without a state field
    state: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.key)

    @classmethod
    def of(
        cls,
        keys: list[str],
        key: NDArray[np.integer],
        channels: Layout,
        values: NDArray[np.float64],
        time: NDArray[np.int64],
        first_offset: int = 0,
    ) -> Self:
        """Wrap a plain table: one layout, one feed and no operating state."""
        rows = len(key)
        return cls(
            keys=keys,
            key=key.astype(np.int32, copy=False),
            layouts=[channels],
            layout=np.zeros(rows, np.int32),
            values=values,
            time=time,
            partition=np.zeros(rows, np.int32),
            offset=np.arange(first_offset, first_offset + rows),
            feed=np.zeros(rows, np.int8),
            states=[""],
            state=np.zeros(rows, np.int32),
        )

    @classmethod
    def empty(cls) -> Self:
        """A batch of no rows."""
        none = np.zeros(0, np.int64)
        return cls.of([], none, (), np.zeros((0, 0)), none)

    @staticmethod
    def fit_together(batches: Sequence[Batch]) -> bool:
        """Whether they can be joined without one wide batch blowing up the others."""
        width = max((batch.values.shape[1] for batch in batches), default=0)
        return not overpadded(sum(map(len, batches)), width, sum(b.values.size for b in batches))

    @classmethod
    def join(cls, batches: Sequence[Batch]) -> Self:
        """The batches' rows end to end, under merged name lists."""
        fields: dict[str, Any] = {}
        for code, listed in NAME_LISTS.items():
            merged = Numbering[Any]()
            codes = [merged.number(getattr(b, listed)).take(getattr(b, code)) for b in batches]
            fields[code], fields[listed] = np.concatenate(codes), merged.names
        for name in "time", "partition", "offset", "feed":
            fields[name] = np.concatenate([getattr(batch, name) for batch in batches])
        width = max(batch.values.shape[1] for batch in batches)
        values, start = np.empty((len(fields["time"]), width)), 0
        for batch in batches:
            part, own = values[start : start + len(batch)], batch.values.shape[1]
            part[:, :own], part[:, own:], start = batch.values, np.nan, start + len(batch)
        return cls(values=values, **fields)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        """The chosen rows. The name lists are kept whole, so some names may go unused."""
        columns = {name: getattr(self, name) for name in ROW_FIELDS}
        if isinstance(rows, slice):
            return replace(self, **{name: column[rows] for name, column in columns.items()})
        chosen = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, **{name: column.take(chosen, 0) for name, column in columns.items()})


ROW_FIELDS = ("key", "layout", "values", "time", "partition", "offset", "feed", "state")
"""The fields of a `Batch` that hold one entry a row."""
NAME_LISTS = {"key": "keys", "layout": "layouts", "state": "states"}
"""Those that are places in a list of names, and that list."""
