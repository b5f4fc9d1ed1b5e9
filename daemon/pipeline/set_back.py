"""Answers the clocks that ask to be set back, by rule 3 of `clock.py`.

The late records may be a backfill, which must never resolve an incident. So a key with incidents
follows them only if they cannot: if they come after a steady incident's last alert, or if they go
on showing the fault.
"""

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch
from oddwatch.daemon.alerts.incidents import Key
from oddwatch.daemon.alerts.schema import Alert, micros
from oddwatch.daemon.pipeline import clock
from oddwatch.daemon.pipeline.keys import Keys
from oddwatch.daemon.pipeline.stages.stage import SetBack

STEADY = ("shift", "drift", "stuck", "missing", "limit")
"""These incidents show in every record since their last alert, and so in a backfill of those."""

DISPROVED = -(1 << 62)
"""A clock's `faulty`, once one of its run's readings has looked healthy."""


def weigh(keys: Keys, feeds: tuple[str, ...], batch: Batch, key: NDArray[np.int64]) -> None:
    """Count the readings that show the fault, for the keys whose every clock has been refused.

    Nothing of such a key is being judged, so its alerts are the same however records are batched.
    """
    for number in np.flatnonzero(keys.clocks["refusals"].all(1)).tolist():
        own, rows = keys.clocks[number], np.flatnonzero(key == number)
        for alert in _open(keys.by_number[number]) if len(rows) else ():
            if (boundary := _boundary(alert)) is not None:
                lead = alert.channels[0]
                feed = feeds.index(lead.feed) if lead.feed in feeds else 0
                values = _readings(batch, rows[batch.feed[rows] == feed], lead.name)
                shown = values > boundary if lead.symptom == "high" else values < boundary
                disproved = not shown.all() or own["faulty"].min() < 0
                own["faulty"] = DISPROVED if disproved else own["faulty"] + len(values)


def answer(keys: Keys, asking: NDArray[np.int8]) -> list[SetBack]:
    """Gives the clocks that were set back."""
    done = []
    for number in np.flatnonzero(asking >= 0).tolist():
        key, own, asker = keys.by_number[number], keys.clocks[number], int(asking[number])
        at_risk = [
            alert
            for alert in _open(key)
            if alert.kind not in STEADY or micros(alert.time) > own[asker]["run_last"]
        ]
        goes_on = own["refusals"].all() and own["faulty"].min() >= clock.ENOUGH
        if not at_risk or (goes_on and None not in map(_boundary, at_risk)):
            for feed in range(len(own)) if at_risk else [asker]:
                clock.set_back(own[feed])
                done.append(SetBack(key.name, feed, int(own[feed]["last"])))
        else:
            if not own["refusals"].all():  # a new run
                own["faulty"] = 0
            own[asker]["refusals"] += 1
    return done


def _open(key: Key) -> list[Alert]:
    return [alert for alert in key.incidents.values() if alert.kind != "silent"]


def _boundary(alert: Alert) -> float | None:
    """Half way from the leading channel's reading to the nearest that was lately expected of it.

    None if a reading cannot show the fault by itself, as of a channel that is noisy.
    """
    lead = alert.channels[0] if alert.channels else None
    if not lead or lead.symptom not in ("high", "low") or lead.observed is None:
        return None
    traces = alert.evidence.channels if alert.evidence else []
    lately = (each.expected for each in traces if (each.name, each.feed) == (lead.name, lead.feed))
    normal = [value for value in (lead.expected, *next(lately, ())) if value is not None]
    if not normal or min(normal) <= lead.observed <= max(normal):
        return None
    return (lead.observed + (max if lead.symptom == "high" else min)(normal)) / 2


def _readings(batch: Batch, rows: NDArray[np.intp], channel: str) -> NDArray[np.float64]:
    columns = np.array([each.index(channel) if channel in each else -1 for each in batch.layouts])
    column = columns[batch.layout[rows]]
    values = batch.values[rows[column >= 0], column[column >= 0]]
    return np.asarray(values[~np.isnan(values)])
