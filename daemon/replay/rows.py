"""Gives each row of the input file its score, in the file's order."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import IO, Protocol

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch
from oddwatch.connectors.codecs.rows import Chunk
from oddwatch.connectors.numbering import Numbering
from oddwatch.daemon.pipeline.pipeline import Outcome

ROW = np.dtype(
    [("time", "i8"), ("key", "i4"), ("score", "f4"), ("read", "?"), ("alert", "?"), ("label", "?")]
)
"""`read` is false for a row that gave no record."""

BLOCK_ROWS = 1 << 17

Rows = NDArray[np.void]
Sink = Callable[[Rows], None]


class ScoredRows(Protocol):
    def add_input(self, chunk: Chunk) -> None:
        """Note rows of the first file as they are read."""

    def add_outcome(self, batch: Batch | None, outcome: Outcome) -> None:
        """Note what went into the pipeline, if anything did, and what came out."""

    def finish(self, rows: int) -> None:
        """Give out whatever is left of a file of so many rows."""


class StreamedRows:
    """For a file that is read in its own order, and whose every chunk is scored whole."""

    def __init__(self, keys: Numbering[str], sinks: Sequence[Sink]) -> None:
        self._keys, self._sinks = keys, sinks
        self._length = 0
        self._unscored: deque[tuple[int, Rows]] = deque()  # each with its first row's number

    def add_input(self, chunk: Chunk) -> None:
        rows = _blank(max(0, _end(chunk) - self._length))
        _enter(rows, chunk.batch.offset - self._length, chunk, self._keys)
        self._unscored.append((self._length, rows))
        self._length += len(rows)

    def add_outcome(self, batch: Batch | None, outcome: Outcome) -> None:
        if batch is not None:
            first, rows = self._unscored.popleft()
            places = outcome.batch.offset - first
            rows["score"][places], rows["alert"][places] = outcome.score, outcome.alert
            for sink in self._sinks:
                sink(rows)

    def finish(self, rows: int) -> None:
        for sink in self._sinks:
            sink(_blank(max(0, rows - self._length)))


class SpooledRows:
    """For when any row may be scored last, after a stage or a sort. So rows wait on disk.

    `step` is that of `Assemble`, or 0 without it. Each reading takes the score of the row that
    it went into, which for a late one is the next row of its key.
    """

    def __init__(
        self, keys: Numbering[str], sinks: Sequence[Sink], spool: IO[bytes], step: int
    ) -> None:
        self._keys, self._sinks, self._spool, self._step = keys, sinks, spool, step
        self._length = 0
        self._places, self._offsets = np.zeros(0, complex), np.zeros(0, np.int64)

    def add_input(self, chunk: Chunk) -> None:
        if len(chunk.batch):
            _enter(self._table(_end(chunk)), chunk.batch.offset, chunk, self._keys)

    def add_outcome(self, batch: Batch | None, outcome: Outcome) -> None:
        source = np.flatnonzero(outcome.batch.feed == 0)
        offsets = outcome.batch.offset[source]
        if self._step:
            if batch is not None:
                self._await(batch, [row for row, _ in outcome.refused])
            offsets, found = self._claim(self._place(outcome.batch)[source])
            source = source[found]
        if len(offsets):
            table = self._table(0)
            table["score"][offsets] = outcome.score[source]
            table["alert"][offsets] = outcome.alert[source]

    def finish(self, rows: int) -> None:
        for start in range(0, max(rows, self._length), BLOCK_ROWS):
            block = np.array(self._table(rows)[start : start + BLOCK_ROWS])
            for sink in self._sinks:
                sink(block)

    def _table(self, rows: int) -> Rows:
        """At least so many rows. Mapped afresh each time, so that the pages do not pile up."""
        self._spool.seek(0, 2)
        for start in range(self._length, rows, BLOCK_ROWS):
            self._spool.write(_blank(min(BLOCK_ROWS, rows - start)).tobytes())
        self._spool.flush()
        self._length = max(self._length, rows)
        return np.memmap(self._spool, ROW, "r+")

    def _place(self, batch: Batch) -> NDArray[np.complex128]:
        """Key and step in one number: complex numbers sort by one part, then by the other."""
        return self._keys.number(batch.keys)[batch.key] + 1j * (batch.time // self._step)

    def _await(self, batch: Batch, refused: list[int]) -> None:
        waits = batch.feed == 0
        waits[refused] = False
        self._places = np.concatenate([self._places, self._place(batch)[waits]])
        self._offsets = np.concatenate([self._offsets, batch.offset[waits]])

    def _claim(self, places: NDArray[np.complex128]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        """The offsets of the waiting readings that went into these rows, and the row of each."""
        order = np.argsort(places)
        after = np.searchsorted(places[order], self._places)
        found = np.append(places[order].real, -1)[after] == self._places.real
        offsets = self._offsets[found]
        self._places, self._offsets = self._places[~found], self._offsets[~found]
        return offsets, order[after[found]]


def _blank(count: int) -> Rows:
    rows = np.zeros(count, ROW)
    rows["score"] = np.nan
    return rows


def _end(chunk: Chunk) -> int:
    last = int(chunk.batch.offset.max(initial=-1))
    return 1 + max([last, *(reject.position for reject in chunk.rejects)])


def _enter(table: Rows, rows: NDArray[np.int64], chunk: Chunk, keys: Numbering[str]) -> None:
    batch = chunk.batch
    table["key"][rows], table["time"][rows] = keys.number(batch.keys).take(batch.key), batch.time
    table["read"][rows] = True
    if chunk.labels is not None:
        table["label"][rows] = chunk.labels
