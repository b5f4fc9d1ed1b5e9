"""Notices and pages held against labelled faults. docs/backtest.md gives the rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.numbering import Numbering
from oddwatch.daemon.alerts.schema import Alert, micros
from oddwatch.daemon.replay.results import Figure, Results, percent
from oddwatch.daemon.settings.durations import format_duration

SLACK_ROWS = 10
"""People label a fault's ends roughly, so a notice this near still catches it."""


class Fault(NamedTuple):
    """A run of labelled rows."""

    key: str
    start: int
    end: int
    delay: int | None  # to its first notice; None if it was missed


class Evaluation(NamedTuple):
    faults: list[Fault]
    figures: list[Figure]


class Labels:
    """Gathers rows of `rows.ROW`, in any order."""

    def __init__(self, keys: Numbering[str]) -> None:
        self._keys = keys
        self._rows: list[NDArray[np.void]] = []

    def add(self, rows: NDArray[np.void]) -> None:
        self._rows.append(rows[rows["read"]])

    def evaluate(self, results: Results) -> Evaluation:
        notices, pages = _times_by_key(results.notices), _times_by_key(results.pages)
        rows, self._rows = np.concatenate(self._rows), []
        order = np.lexsort((rows["time"], rows["key"]))
        faults: list[Fault] = []
        counts: Counter[str] = Counter()
        for own in np.split(order, np.flatnonzero(np.diff(rows["key"][order])) + 1):
            key = self._keys.names[rows["key"][own[0]]]
            faults += count_key(key, rows[own], notices[key], pages[key], counts)
        return Evaluation(faults, _figures(faults, counts))


def _times_by_key(alerts: Iterable[Alert]) -> dict[str, list[int]]:
    times = defaultdict(list)
    for alert in alerts:
        times[alert.key].append(micros(alert.time))
    return times


def count_key(
    key: str, rows: NDArray[np.void], notices: list[int], pages: list[int], counts: Counter[str]
) -> list[Fault]:
    # Readings of one moment, as in a file with one tag a line, are one row.
    time, firsts = np.unique(rows["time"], return_index=True)
    label, alert = (np.logical_or.reduceat(rows[name], firsts) for name in ("label", "alert"))
    noticed, paged = (
        np.sort(time.searchsorted(t)).clip(0, len(time) - 1) for t in (notices, pages)
    )
    healthy, faults = np.ones(len(time), bool), []
    for start, end in np.flatnonzero(np.diff(label, prepend=0, append=0)).reshape(-1, 2).tolist():
        near = start - SLACK_ROWS, end + SLACK_ROWS
        healthy[max(near[0], 0) : max(near[1], end + (end - start) // 2)] = False
        hits = noticed[slice(*noticed.searchsorted(near))]
        delay = max(int(time[hits[0]] - time[start]), 0) if len(hits) else None
        faults.append(Fault(key, int(time[start]), int(time[end - 1]), delay))
        counts["paged"] += bool(np.diff(paged.searchsorted(near))[0])
    counts["healthy"] += int(healthy.sum())
    counts["in alert"] += int((healthy & alert).sum())
    counts["false notices"] += int(healthy[noticed].sum())
    counts["false pages"] += int(healthy[paged].sum())
    return faults


def _figures(faults: list[Fault], counts: Counter[str]) -> list[Figure]:
    delays = [fault.delay for fault in faults if fault.delay is not None]
    caught, false = len(delays), counts["false notices"]
    calm = 1 - counts["in alert"] / max(counts["healthy"], 1)
    precision, recall = calm * caught / max(caught + false, 1), caught / max(len(faults), 1)
    f_score = 2 * precision * recall / (precision + recall) if caught else 0
    delay = format_duration(timedelta(microseconds=median(delays))) if delays else "n/a"
    return [
        Figure(
            "faults caught",
            f"{caught:,} of {len(faults):,}",
            f"by a new notice, and {counts['paged']:,} by a page",
        ),
        Figure("delay", delay, "from a fault's start to its notice (median)"),
        Figure(
            "false notices",
            f"{false:,}",
            f"in healthy rows, and {counts['false pages']:,} false pages",
        ),
        Figure(
            "false alarms",
            percent(counts["in alert"], counts["healthy"]),
            "of the healthy rows are in alert",
        ),
        Figure(
            "F score",
            f"{f_score:.2f}" if faults else "n/a",
            f"from precision {precision:.1%} and recall {recall:.1%}",
        ),
    ]
