"""Scored rows, kept on disk until it is known which stretches the report will draw."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Layout
from oddwatch.connectors.numbering import Numbering
from oddwatch.daemon.pipeline.pipeline import Outcome

POINTS = 160
MOST_CHANNELS = 64


@dataclass
class Excerpt:
    """One key's stretch of time in `POINTS` slots. Each keeps its highest-scoring record."""

    key: str
    start: int
    end: int
    wanted: Collection[str] | None = None  # by default, the first `MOST_CHANNELS`
    time: NDArray[np.float64] = field(init=False)  # 0 to 1, or NaN for an empty slot
    score: NDArray[np.float64] = field(init=False)
    channels: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # observed, expected

    def __post_init__(self) -> None:
        self.time, self.score = np.full((2, POINTS), np.nan)

    def columns(self, layout: Layout) -> list[tuple[int, str]]:
        """Those to keep."""
        if self.wanted is None:
            return list(enumerate(layout[:MOST_CHANNELS]))
        return [(layout.index(name), name) for name in self.wanted if name in layout]


class Recording:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._batches = 0
        self._keys: Numbering[str] = Numbering()
        self._layouts: Numbering[Layout] = Numbering()

    def add(self, outcome: Outcome) -> None:
        batch = outcome.batch
        if not len(batch) or outcome.expected is None:
            return
        key = self._keys.number(batch.keys)[batch.key]
        layout = self._layouts.number(batch.layouts)[batch.layout]
        for array in (key, layout, batch.time, outcome.score, batch.values, outcome.expected):
            np.save(self._spool, array)
        self._batches += 1

    def fill(self, excerpts: Sequence[Excerpt]) -> None:
        """Read the recording once, for all of the excerpts."""
        self._spool.seek(0)
        for _ in range(self._batches):
            key, layout, time, score, values, expected = (np.load(self._spool) for _ in range(6))
            first, last = time.min(), time.max()
            for excerpt in excerpts:
                if excerpt.start > last or excerpt.end < first:
                    continue
                rows = np.flatnonzero(key == self._keys[excerpt.key])
                rows = rows[(time[rows] >= excerpt.start) & (time[rows] <= excerpt.end)]
                place = (time[rows] - excerpt.start) / (excerpt.end - excerpt.start)
                best, slots = _highest(excerpt, place, score[rows])
                rows = rows[best]
                excerpt.time[slots], excerpt.score[slots] = place[best], score[rows]
                for kept in excerpt.channels.values():
                    kept[:, slots] = np.nan
                for number in np.unique(layout[rows]).tolist():
                    same = layout[rows] == number
                    for column, name in excerpt.columns(self._layouts.names[number]):
                        kept = excerpt.channels.setdefault(name, np.full((2, POINTS), np.nan))
                        cells = rows[same], column
                        kept[:, slots[same]] = values[cells], expected[cells]


def _highest(
    excerpt: Excerpt, place: NDArray[np.float64], score: NDArray[np.float32]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The records that beat what their slots hold, and those slots."""
    rank = np.nan_to_num(score, nan=-1)
    order = np.argsort(-rank, kind="stable")
    slots, first = np.unique((place[order] * (POINTS - 1)).astype(int), return_index=True)
    best = order[first]
    better = np.isnan(excerpt.score[slots]) | (rank[best] > excerpt.score[slots])
    return best[better], slots[better]
