"""Maintenance intervals, during which a key, or one of its channels, neither alerts nor learns."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch

MOST_UNDONE = 16
"""A key remembers so many mutes that were taken back for it."""


class Mute(NamedTuple):
    """Compared with event time."""

    pattern: str  # as in fnmatch, case-sensitive
    start: int
    end: int
    channel: str | None = None
    number: int = -1  # by which a verdict takes it back


class Muted(NamedTuple):
    rows: NDArray[np.bool_]  # of muted keys
    cells: NDArray[np.bool_] | None  # of muted channels, shaped like the values
    channels: list[frozenset[str]]  # row `i` has the channels `channels[which[i]]` muted
    which: NDArray[np.intp]


class Mutes:
    def __init__(self, paired: bool = False) -> None:
        self.listed: Sequence[Mute] = ()
        self.undone: dict[str, list[int]] = {}  # by key
        self._prefix = 2 * paired  # a pair's channels are named "0/..." and "1/..."

    def undo(self, key: str, number: int) -> None:
        self.undone[key] = [*self.undone.get(key, ()), number][-MOST_UNDONE:]

    def covers(self, key: str, start: int, end: int) -> bool:
        """Whether the whole key is muted at any time from `start` to `end`."""
        return any(not m.channel and self._holds(m, key) for m in self._during(start, end))

    def of(self, batch: Batch) -> Muted:
        by_channel: dict[str | None, NDArray[np.bool_]] = {None: np.zeros(len(batch), bool)}
        if self.listed and len(batch):
            for mute in self._during(int(batch.time.min()), int(batch.time.max())):
                rows = np.array([self._holds(mute, key) for key in batch.keys])[batch.key]
                rows &= (batch.time >= mute.start) & (batch.time < mute.end)
                if rows.any():
                    by_channel[mute.channel] = by_channel.get(mute.channel, False) | rows
        whole = by_channel.pop(None)
        if not by_channel:
            return Muted(whole, None, [frozenset()], np.zeros(len(batch), np.intp))
        width, which = batch.values.shape[1], np.zeros(len(batch), np.intp)
        cells = np.zeros((len(batch), width), np.bool_)
        for channel, rows in by_channel.items():
            columns = np.zeros((len(batch.layouts), width), np.bool_)
            for own, layout in zip(columns, batch.layouts, strict=True):
                named = [name[self._prefix :] == channel for name in layout[:width]]
                own[: len(named)] = named
            cells |= columns[batch.layout] & rows[:, None]
            _, firsts, which = np.unique(2 * which + rows, return_index=True, return_inverse=True)
        channels = [frozenset(c for c, rows in by_channel.items() if c and rows[i]) for i in firsts]
        return Muted(whole, cells, channels, which)

    def _during(self, start: int, end: int) -> Iterator[Mute]:
        return (mute for mute in self.listed if mute.start <= end and start < mute.end)

    def _holds(self, mute: Mute, key: str) -> bool:
        return fnmatchcase(key, mute.pattern) and mute.number not in self.undone.get(key, ())
