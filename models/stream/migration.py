"""Reads a series as version 1 stored it, so that it goes on with no new warm-up.

Version 1 kept its window in blocks of four records and two running means: a ring of the latest,
then a sample of those before. It learned nothing during an incident.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream import reference
from oddwatch.models.stream.incidents import Incident, Kind, Severity
from oddwatch.models.stream.loop import CURSOR, END, SLOT, TASK_COLUMNS, Records
from oddwatch.models.stream.sample import FEWEST_VALUES, prepare
from oddwatch.models.stream.series import Series
from oddwatch.models.stream.state import LIVE, NEVER, NEW, Floats, Integers, Structs, network_for
from oddwatch.models.stream.training import complete
from oddwatch.models.stream.window import spread

BLOCK, PROBATION = 4, 4
PART = 64
"""Accepted rows came in parts of a multiple of this, each of the old normal or of a new one."""
_READINGS = "origin reading before reading_time seen restarted rises changes run longest_run"
_READINGS += " gone value counter stuck idle"


def from_version_1(series: Series, meta: dict[str, Any], stored: dict[str, NDArray[Any]]) -> None:
    """Fill the series' blank slot."""
    assert series.bank
    old, channels, state = stored["series"][0], stored["channels"], series.state
    rows, counts, recent = _window(meta["window"], int(old["learned"]), stored)
    period = int(old["latest"] - meta["born"]) // max(int(old["count"]), 1)
    time = meta["born"] + counts * period
    series.accepted = stored["lessons"][:, :BLOCK].reshape(-1, len(channels)).copy()
    series.configure()
    series.begin(meta["born"], series.bank.options.warmup)
    _take_accepted_levels(series)
    if len(series.accepted) or _was_given_new_baseline(channels, rows, counts):
        state["drift_from"] = old["latest"]
    if old["ready"] or len(rows) >= FEWEST_VALUES:
        _fill_window(series, rows, time, old["count"])
        _take_model(series, rows, time)
        _learn_limits(series, rows[-recent:], time[-recent:])
        # An old key is not shown as learning, but its limits are as young as the rows they saw.
        age = min(old["count"] - meta["warmup"], series.tuning.young)
        state["experience"] = max(state["experience"], age)
    _fill_window(series, rows, time, old["count"])
    state["count"], state["latest"], state["period"] = old["count"], old["latest"], period
    state["warm"], series.generation = old["ready"], meta["generation"]
    for name in _READINGS.split():
        series.channels[name] = channels[name]
    series.channels["falls"] = channels["fell"] * (1 + channels["rises"])
    if old["ready"]:
        _take_incidents(series, old, channels)
    series.request(soon=True)


def _window(blocks: int, learned: int, stored: dict[str, Any]) -> tuple[Floats, Integers, int]:
    """The rows in order, each one's record count, and how many at the end are from the ring."""
    half, whole = blocks // 2, learned // BLOCK
    left, ring = max(whole + PROBATION + 1 - half, 0), min(whole + 1, half)
    sample = ring + np.argsort(stored["window_order"][ring:], kind="stable")
    places = np.r_[sample, np.arange(left, whole) % half]
    rows = stored["window"][places, :BLOCK].reshape(-1, stored["window"].shape[2])
    counts = stored["window_order"][places, None] + np.arange(1 - BLOCK, 1)
    return rows, counts.ravel(), BLOCK * (whole - left)


def _take_accepted_levels(series: Series) -> None:
    """A step between the levels that were accepted, in either direction, stays no news."""
    rows = np.ma.masked_invalid(series.accepted[: len(series.accepted) // PART * PART])
    if not len(rows):
        return
    parts = rows.reshape(-1, PART, rows.shape[1])
    levels, scale = parts.mean(axis=1), np.ma.median(parts.std(axis=1), axis=0)
    step = levels.max(axis=0) - levels.min(axis=0)
    series.channels["accepted_step"] = np.ma.filled(step * (step > 2 * scale), 0)


def _was_given_new_baseline(channels: Structs, rows: Floats, counts: Integers) -> bool:
    """The only trace of an accepted drift is a baseline that the early rows do not bear out."""
    early = np.ma.masked_invalid(rows[counts <= counts.max(initial=0) // 3])
    if not len(early):
        return False
    # Until its next model, such a channel had no spread, and its slow mean tells where it is.
    baseline = np.where(channels["baseline_spread"], channels["baseline"], channels["slow"])
    moved = abs(baseline - early.mean(axis=0)) > early.std(axis=0)
    return bool(np.ma.filled(moved & (channels["baseline"] != 0), False).any())


def _fill_window(series: Series, rows: Floats, time: Integers, count: int) -> None:
    arrays, size = series.arrays, series.arrays.window.shape[1]
    chosen = spread(len(rows), size) if len(rows) and count >= size else slice(size)
    filled = len(time[chosen])
    arrays.window[series.slot, :filled] = rows[chosen]
    arrays.window_time[series.slot, :filled] = time[chosen]
    series.state["learned"] = count if filled == size else filled


def _take_model(series: Series, rows: Floats, time: Integers) -> None:
    """The channels' linear relations serve until the first retrain, a few records on."""
    job = series.job(int(series.state["learned"]))
    sample = prepare(rows, time, series.accepted, job.last, 0, series.tuning)
    weights = np.zeros(network_for(rows.shape[1]).size, np.float32)
    series.install(complete(sample, weights, job, series.tuning))
    series.fresh = True


def _learn_limits(series: Series, rows: Floats, time: Integers) -> None:
    """Run the latest rows through the record loop, as plain readings with an origin of 0."""
    assert series.bank
    count = len(rows)
    series.state["next_request"] = series.state["request_by"] = NEVER
    series.channels["seen"] = series.channels["falls"] = 3
    table = Records.plain(rows.astype(float), time)
    task = np.zeros((1, TASK_COLUMNS), np.int64)
    task[0, SLOT], task[0, END] = series.slot, count
    while task[0, CURSOR] < count:
        series.bank.advance(table, np.arange(count), task)
    for name in "fresh", "surprised", "missing":
        series.channels[name] = False


def _take_incidents(series: Series, old: Any, channels: Structs) -> None:
    def add(kind: Kind, severity: Severity, chosen: NDArray[np.bool_]) -> Incident:
        names = [series.names[j] for j in np.flatnonzero(chosen)]
        when = int(old["anomaly_since"] if kind == "anomaly" else old["latest"])
        count = int(old["count"] - old["age"] * (kind == "anomaly"))
        series.incidents.open.append(
            Incident(kind, kind, severity, names, list(names), when, count)
        )
        return series.incidents.open[-1]

    if old["open"] and not ("withheld" in old.dtype.names and old["withheld"]):
        named = channels["named"] if channels["named"].any() else np.ones(len(channels), bool)
        incident = add("anomaly", "critical" if old["critical"] else "warning", named)
        incident.paged = -1.0 * bool(old["critical"])  # its size then is not known
        for j in np.flatnonzero(named):
            reference.start(series.watches[j, NEW], series.channels[j], series.tuning.record()[0])
    if channels["stuck"].any():
        add("stuck", "warning", channels["stuck"])
    # Drift goes on from the old baselines for the channels that have drifted.
    fit, matrix = series.arrays.fit[series.slot, LIVE], series.arrays.drift[series.slot]
    for j in np.flatnonzero(drifted := channels["drifted"]):
        centre, scale = channels["baseline"][j], channels["baseline_spread"][j]
        fit[["drift_centre", "drift_scale", "drift_offset"]][j] = centre, scale, centre / scale
        matrix[j] = (np.arange(len(fit)) == j) / scale
        series.channels["drift_mean"][j] = channels["slow"][j]
        series.channels["drift"][j] = abs(channels["slow"][j] - centre) / scale
    if drifted.any():
        add("drift", "info", drifted)
    series.apply([])
