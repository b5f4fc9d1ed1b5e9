"""How accepted behaviour is kept: a steady offset as a second origin, and all else as rows."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream.memory import Memory, Stretch, blank, stretch_of
from oddwatch.models.stream.series import Series
from oddwatch.models.stream.state import FROZEN, FROZEN_PARTS, LIVE, TRACE, Floats, Struct
from oddwatch.models.stream.window import spread

ACCEPTED_ROWS, MOST_ACCEPTED_ROWS = 128, 1024
"""Kept for each part of an acceptance, and for all. Past that they are thinned, not forgotten."""
MOST_ORIGINS, OFFSET_TOLERANCE = 8, 4
"""The accepted offsets that a channel keeps, and how many deviations from one a reading may be."""


def calm(series: Series, j: int, watch: Struct | None) -> None:
    """Put the channel's running means back to where they were before its fault."""
    channel = series.channels[j]
    level = channel["level_baseline"] if watch is None else watch["base_level"]
    residual = channel["residual_baseline"] if watch is None else watch["base_residual"]
    for mean in "last", "level_fast", "level_medium", "level_baseline":
        channel[mean] = level
    for mean in "residual_fast", "residual_slow", "residual_baseline":
        channel[mean] = residual
    usual = channel["activity_slow"] if watch is None else watch["base_activity"]
    channel["activity"] = channel["activity_slow"] = usual
    channel["scatter"] = channel["jitter"] = channel["surprised"] = channel["fresh"] = 0
    channel["rebase"], channel["stayed"], channel["peak"] = True, 0, -1


def oldest_watch(series: Series, j: int) -> Struct | None:
    """The channel's oldest."""
    return next((watch for watch in series.watches[j][::-1] if watch["on"]), None)


def _offset(series: Series, j: int) -> tuple[float, float]:
    """How far the channel is from what a model from before its fault expects, and how far it
    usually is."""
    watch, channel = oldest_watch(series, j), series.channels[j]
    model = LIVE if watch is None else watch["model"]
    fit = series.arrays.fit[series.slot, model, j]
    deviation = 0 if fit["flat"] else fit["scale"] / fit["sharpness"]
    return float(channel["value"] - channel["expected"][model]), float(deviation)


def _latest(series: Series, faulty: NDArray[np.bool_]) -> Floats:
    """The fault's latest records, observed and expected."""
    watches, scored = series.watches[faulty], series.state["scored"]
    count = int(np.clip(watches["rows"][watches["on"]].min(), 1, TRACE))
    return series.arrays.trace[series.slot, (scored - 1 - spread(count, ACCEPTED_ROWS)) % TRACE]


def steady_offsets(series: Series, faulty: NDArray[np.bool_]) -> dict[int, float]:
    """By how much each faulty channel is off, if all do nothing worse than read high or low."""
    if series.watches["on"].any(axis=1).sum() > max(len(series.names) // 3, 1):
        return {}  # the others are then no guide
    latest, offsets = _latest(series, faulty), {}
    for j in np.flatnonzero(faulty).tolist():
        past, (now, deviation) = latest[:, 0, j] - latest[:, 1, j], _offset(series, j)
        offsets[j], tolerance = float(np.median(past)), OFFSET_TOLERANCE * deviation
        strays = np.abs(past - offsets[j])
        steady = 2 * np.quantile(strays, 0.8) < tolerance and abs(now - offsets[j]) < tolerance
        if not steady or abs(offsets[j]) < tolerance / 2:
            return {}
    return offsets


def _move_origin(series: Series, memory: Memory, j: int, step: float) -> None:
    """What the channel read since its step is of the old origin, and must not be learned."""
    name, channel, state = series.names[j], series.channels[j], series.state
    starts = [
        stretch_of(series, memory, e).start for e in series.incidents.open if name in e.watched
    ]
    stretch = Stretch(min(starts, default=int(state["latest"])), 0, real=[name])
    blank(series, stretch)
    state["aftermath"] = 0
    channel["origin"] += step
    channel["value"] -= step
    series.watches["level"][j] -= step
    series.arrays.trace[series.slot, :, :, j] -= step
    calm(series, j, oldest_watch(series, j))
    channel["last"] = channel["value"]


def _accepted_rows(
    series: Series, memory: Memory, faulty: NDArray[np.bool_], others: NDArray[np.bool_]
) -> Floats:
    """The old normal; the latest records; and, as those show little of the machine's range, the
    old normal again with the `faulty` channels moved by as much as they are off now."""
    arrays, slot, state = series.arrays, series.slot, series.state
    began = min(stretch_of(series, memory, each).start for each in series.incidents.open)
    filled = min(state["learned"], arrays.window.shape[1])
    window, time = arrays.window[slot, :filled], arrays.window_time[slot, :filled]
    old = window[time < began] if (time < began).any() else window
    old = old[spread(len(old), ACCEPTED_ROWS)]
    latest = _latest(series, faulty)
    observed, expected = latest[:, 0].copy(), latest[:, 1]
    moved = old + np.where(faulty, observed - expected, 0)
    observed[:, others & series.watches["on"].any(axis=1)] = np.nan  # those are not accepted
    return np.concatenate([old, observed, moved])


def add_origins(series: Series, memory: Memory, offsets: dict[int, float]) -> None:
    """The channels get a second origin. A model that had to learn both levels would no longer
    know how the channels follow the others, and would miss their next fault."""
    arrays, slot, channels = series.arrays, series.slot, series.channels
    if series.state["frozen"]:  # the live model has learned part of the offset
        for part in FROZEN_PARTS:
            getattr(arrays, part)[slot, LIVE] = getattr(arrays, part)[slot, FROZEN]
        channels["expected"][:, LIVE] = channels["expected"][:, FROZEN]
    for j, step in offsets.items():
        name, origin = series.names[j], float(channels["origin"][j])
        origins = [*memory.origins.get(name, [origin]), origin + step]
        memory.origins[name] = origins[:1] + origins[1:][1 - MOST_ORIGINS :]
        _move_origin(series, memory, j, step)


def add_levels(
    series: Series, memory: Memory, faulty: NDArray[np.bool_], others: NDArray[np.bool_]
) -> None:
    """Keep rows of the old normal and the new one, for every later model to learn."""
    channels, watches = series.channels, series.watches
    for j, which in np.argwhere(watches["on"] & faulty[:, None]).tolist():
        watch = watches[j, which]
        scale = series.arrays.fit[series.slot, watch["model"], j]["scale"]
        levels = watch["base_level"], watch["mean_level"]
        ends = [float(level + side * scale) for level in levels for side in (-1, 1)]
        ends += memory.spans.get(series.names[j], ())
        memory.spans[series.names[j]] = [min(ends), max(ends)]
    steps = (watches["deviation"] * watches["on"]).max(axis=1) * faulty
    channels["accepted_step"] = np.maximum(channels["accepted_step"], steps)
    rows = np.concatenate([series.accepted, _accepted_rows(series, memory, faulty, others)])
    series.accepted = rows[spread(len(rows), min(len(rows), MOST_ACCEPTED_ROWS))]


def follow_origins(series: Series, memory: Memory) -> None:
    """A step from one accepted offset of a channel to another is no surprise."""
    for name, j in series.places(memory.origins).items():
        channel = series.channels[j]
        if channel["fresh"] or series.watches["on"][j].any():
            off, deviation = _offset(series, j)
            steps = np.array(memory.origins[name]) - channel["origin"]
            step = steps[np.abs(steps - off).argmin()]
            if step and abs(step - off) < OFFSET_TOLERANCE * deviation:
                _move_origin(series, memory, j, step)
