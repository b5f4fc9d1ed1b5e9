"""Put rows from several partitions in order of time, so that a backlog reads as it did live."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from oddwatch.connectors.batch import MAX_CELLS, Batch, overpadded
from oddwatch.connectors.log import Partition
from oddwatch.daemon.live.packing import trimmed

HELD_VALUES = 2_000_000
"""Readings held over all partitions, before those that are furthest ahead are paused."""

_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Merge:
    """A partition's clock is the latest time that it has shown.

    A row is let out once every partition with more to read has passed the row's clock. Each
    partition keeps its own order, and a message's rows leave together, so that what has been let
    out is an offset. Nothing here is durable: what is held is read again after a restart.
    """

    def __init__(self, feeds: Sequence[str]) -> None:
        self._feeds = feeds
        self._clocks: dict[Partition, int] = {}
        self._held: dict[Partition, list[tuple[Batch, np.ndarray]]] = {}
        self._seen = _EARLIEST  # the latest clock at the last release
        self.overflowed = False
        """Whether the last release kept rows back only because a wide one would pad them."""

    def add(self, batch: Batch) -> None:
        """Rows of one feed."""
        for number in np.unique(batch.partition).tolist():
            at = Partition(self._feeds[batch.feed[0]], number)
            rows = trimmed(batch.take(batch.partition == number))
            clock = np.maximum(np.maximum.accumulate(rows.time), self._clocks.get(at, _EARLIEST))
            clock = clock[np.searchsorted(rows.offset, rows.offset, side="right") - 1]
            self._clocks[at] = int(clock[-1])
            self._held.setdefault(at, []).append((rows, clock))

    def release(
        self, lagging: Collection[Partition], lagged: Collection[Partition]
    ) -> Batch | None:
        """`lagging` have more to read now. `lagged` have not reached their end at the last release.

        The times seen by then wait only for the `lagged`, as a busy partition is always lagging.
        """
        limit = max(self._slowest(lagging), min(self._slowest(lagged), self._seen))
        self._seen = max(self._clocks.values(), default=_EARLIEST)
        ready = [
            (held, rows, clock[: np.searchsorted(clock, limit, side="right")])
            for _, held in sorted(self._held.items())
            for rows, clock in held
            if clock[0] <= limit
        ]
        cuts = [len(clock) for *_, clock in ready]
        width = max((rows.values.shape[1] for _, rows, _ in ready), default=0)
        cells = sum(len(clock) * rows.values.shape[1] for _, rows, clock in ready)
        self.overflowed = overpadded(sum(cuts), width, cells)
        if self.overflowed:
            order = np.argsort(np.concatenate([clock for *_, clock in ready]), kind="stable")
            owner = np.repeat(np.arange(len(cuts)), cuts)[order[: MAX_CELLS // width]]
            cuts = np.bincount(owner, minlength=len(cuts)).tolist()
        batches, clocks = [], []
        for (held, rows, _), cut in zip(ready, cuts, strict=True):
            if cut:
                cut = int(np.searchsorted(rows.offset, rows.offset[cut - 1], side="right"))
                clock = held.pop(0)[1]
                batches.append(rows.take(slice(cut)))
                clocks.append(clock[:cut])
                if cut < len(rows):
                    held.insert(0, (rows.take(slice(cut, None)), clock[cut:]))
        if not batches:
            return None
        return Batch.join(batches).take(np.argsort(np.concatenate(clocks), kind="stable"))

    def offsets(self, positions: Mapping[Partition, int]) -> dict[Partition, int]:
        """The reader's positions, less what is held."""
        waiting = {at: int(held[0][0].offset[0]) for at, held in self._held.items() if held}
        return {**positions, **waiting}

    def ahead(self) -> set[Partition]:
        """The partitions to pause. The one that holds the others up has nothing held."""
        sizes = {at: sum(rows.values.size for rows, _ in held) for at, held in self._held.items()}
        if sum(sizes.values()) <= HELD_VALUES:
            return set()
        return {at for at, size in sizes.items() if size * len(sizes) > HELD_VALUES}

    def _slowest(self, partitions: Collection[Partition]) -> int:
        return min((self._clocks.get(at, _EARLIEST) for at in partitions), default=_LATEST)
