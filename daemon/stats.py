"""What the pipeline reports about itself, as plain values."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from oddwatch.daemon.alerts import Kind, Severity

KeyState = Literal["warming", "healthy", "incident", "muted"]

SCORE_BUCKETS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 5.0, 10.0, float("inf"))


class OpenIncident(NamedTuple):
    key: str
    kind: Kind
    severity: Severity
    started: int
    score: float | None
    channel: str  # the one most at fault, or ""
    backlog: bool  # known only from old records so far, so it must not page


class KeyStatus(NamedTuple):
    key: str
    state: KeyState
    records: int
    warmed: float  # 0 to 1
    last_time: int
    generation: int


@dataclass
class Stats:
    """Totals since the pipeline was made. Another thread may read them."""

    refused: Counter[str] = field(default_factory=Counter)  # records, by reason
    late: int = 0  # records scored but not learned
    score_counts: list[int] = field(default_factory=lambda: [0] * len(SCORE_BUCKETS))
    score_sum: float = 0.0
    retrains: int = 0
    retrain_failures: int = 0
    retrain_seconds: float = 0.0
    retrain_backlog: int = 0  # now, not a total
    trained_rows: int = 0
    trimmed_rows: int = 0
