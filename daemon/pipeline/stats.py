"""What the pipeline reports about itself, as plain values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oddwatch.daemon.alerts.schema import Alert, Channel, Kind, Severity, micros
lazy from oddwatch.daemon.alerts.incidents import Key
lazy from oddwatch.models.stream.detector import Detector, Progress

KeyState = Literal["warming", "healthy", "late", "incident", "muted", "stopped"]

SCORE_BUCKETS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 5.0, 10.0, float("inf"))

KEYS_A_SECOND = 500
"""A walk for every key's status holds up scoring, so a large fleet is walked less often."""


class OpenIncident(NamedTuple):
    key: str
    kind: Kind
    severity: Severity
    started: int
    score: float | None
    channel: str  # the one most at fault, or ""
    backlog: bool  # known only from old records so far, so it must not page
    whole_feed: bool = False
    observed: float | None = None  # of the channel, at the last alert
    expected: float | None = None

    @classmethod
    def of(cls, last: Alert) -> Self:
        first = last.channels[0] if last.channels else Channel("", None, None, 0)
        what = last.key, last.kind, last.severity, micros(last.started), last.score, first.name
        return cls(*what, last.backlog, last.whole_feed, first.observed, first.expected)


class KeyStatus(NamedTuple):
    key: str
    state: KeyState
    records: int
    warmed: float  # 0 to 1
    last_time: int
    generation: int
    score: float = 0.0  # the highest of its latest records
    trend: tuple[float, ...] = ()  # the same of earlier stretches, the oldest first
    learning: bool = False  # it is young, and so slower to alert and to page

    @classmethod
    def of(
        cls,
        key: Key,
        series: Mapping[int, Progress],
        records: int,
        last_time: int,
        late: bool,
        muted: bool,
        stopped: bool,
    ) -> Self:
        latest, warmed, generation = None, 0.0, 0
        for each in key.series.values():
            if own := series.get(each.number):
                latest = own if latest is None or own.latest > latest.latest else latest
                warmed, generation = max(warmed, own.warmed), max(generation, own.generation)
        trend, learning = (latest.trend, latest.learning) if latest else ((), True)
        state: KeyState = "healthy" if warmed == 1 or key.incidents else "warming"
        if late:
            state = "late"
        if key.incidents and not all(last.whole_feed for last in key.incidents.values()):
            state = "incident"
        if stopped and not late:
            state = "stopped"
        progress = records, warmed, last_time, generation
        score = max(trend[-2:], default=0)
        return cls(key.name, "muted" if muted else state, *progress, score, trend, learning)


@dataclass
class Stats:
    """Totals since the pipeline was made. Another thread may read them."""

    refused: Counter[str] = field(default_factory=Counter)  # records, by reason
    used_memory: int = 0  # by the keys' state now, in bytes
    memory_budget: float = float("inf")
    late: int = 0  # records set aside for their time
    score_counts: list[int] = field(default_factory=lambda: [0] * len(SCORE_BUCKETS))
    score_sum: float = 0.0
    retrains: int = 0
    retrain_failures: int = 0
    retrain_seconds: float = 0.0
    retrain_backlog: int = 0  # now, not a total
    trained_rows: int = 0
    trimmed_rows: int = 0

    def add(self, scores: NDArray[np.float32], late: NDArray[np.bool_]) -> None:
        scores = scores[~np.isnan(scores)]
        below = [0, *(int(np.count_nonzero(scores <= bound)) for bound in SCORE_BUCKETS)]
        self.score_counts = (self.score_counts + np.diff(below)).tolist()
        self.score_sum += float(scores.sum())
        self.late += int(late.sum())

    def follow(self, detector: Detector) -> None:
        self.used_memory, self.memory_budget = detector.used_memory, detector.memory
        retrainer = detector.retrainer
        totals, self.retrain_backlog = retrainer.totals, retrainer.backlog
        self.retrains, self.retrain_failures = totals.retrains, totals.failures
        self.retrain_seconds, self.trained_rows = totals.seconds, totals.rows
        self.trimmed_rows = totals.trimmed
