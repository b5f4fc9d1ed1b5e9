"""Turns the detector's reports into alerts."""

import math
from typing import Any

from oddwatch.daemon.alerts.incidents import Incidents, Key
from oddwatch.daemon.alerts.schema import Channel, Evidence, Trace, moment
from oddwatch.models.mmod.score import Verdict
from oddwatch.models.stream import explain
from oddwatch.models.stream.reports import Report

MOST_CHANNELS = 20
"""An alert names at most this many."""


def announce(
    incidents: Incidents,
    key: Key,
    state: str,
    report: Report,
    time: int,
    offset: int | None,
    feeds: tuple[str, ...],
) -> None:
    """The report is of the key's series in `state`, and of its record at `time` and `offset`."""
    status, incident, page, reason = report.event
    subject = incident.name, state
    last = key.incidents.get(subject)
    details: dict[str, Any] = {
        "mark": report.mark,
        "state": state or None,
        "offset": offset,
        "generation": report.generation,
        "score": round(report.score, 3),
    }
    if reason:
        incidents.resolve(key, subject, time, reason, **details)
        return

    channels = [channel_of(finding, feeds) for finding in report.findings[:MOST_CHANNELS]]
    details |= {"kind": incident.kind, "severity": incident.severity, "channels": channels}
    if len(feeds) == 2 and incident.kind == "anomaly":
        verdict = _verdict(report.verdict, feeds, channels)
        if verdict["pair_type"] != "BC":
            details |= verdict
        elif not last or last.pair_type == "BC":  # a fault that is ebbing is no mismatch
            details |= verdict | {"kind": "mismatch"}
    if report.trace:
        details["evidence"] = _evidence(report.trace, last.evidence if last else None, feeds)
    if status == "open":
        incidents.open(key, subject, details["kind"], incident.severity, time, time, **details)
    else:
        incidents.update(key, subject, time, page=page, **details)


def channel_of(finding: explain.Finding, feeds: tuple[str, ...]) -> Channel:
    name, observed, expected, share, symptom = finding
    name, feed = _split(name, feeds)
    return Channel(name, _finite(observed, 12), _finite(expected), round(share, 3), feed, symptom)


def _split(name: str, feeds: tuple[str, ...]) -> tuple[str, str | None]:
    """A pair's channels are named "0/..." and "1/..."."""
    return (name[2:], feeds[int(name[0])]) if len(feeds) == 2 else (name, None)


def _evidence(trace: explain.Trace, earlier: Evidence | None, feeds: tuple[str, ...]) -> Evidence:
    """The latest records, after those that showed the incident's start."""
    times, before = list(map(moment, trace.time)), earlier or Evidence([], [])
    kept = sum(time < times[0] for time in before.times[: len(times)])
    old = {(each.name, each.feed): each for each in before.channels}
    channels = []
    for full_name, observed in trace.observed.items():
        name, feed = _split(full_name, feeds)
        first = old.get((name, feed), Trace(name, [None] * kept, [None] * kept))
        observed_all = [*first.observed[:kept], *map(_finite, observed)]
        expected_all = [*first.expected[:kept], *map(_finite, trace.expected[full_name])]
        channels.append(Trace(name, observed_all, expected_all, feed))
    return Evidence(before.times[:kept] + times, channels)


def _verdict(
    verdict: Verdict | None, feeds: tuple[str, ...], channels: list[Channel]
) -> dict[str, Any]:
    match verdict:
        case Verdict.BOTH:
            return {"pair_type": "A", "feed": None}
        case Verdict.MISMATCH:
            return {"pair_type": "BC", "feed": None}
        case None:  # only one feed is reporting
            return {"pair_type": "D", "feed": channels[0].feed if channels else None}
        case _:
            return {"pair_type": "D", "feed": feeds[verdict == Verdict.SECOND]}


def _finite(value: float, digits: int = 8) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
