"""How odd one record is, from three views of it.

- Residual: what the autoencoder cannot rebuild, measured against its usual errors.
- Level: how far a channel's running mean is from its usual place.
- Activity: how far a channel's running step size is from its usual one.
"""

import numpy as np
from numba import njit

from oddwatch.models.network import Network
from oddwatch.models.stream.state import Floats, Record, Records, compiled

FARTHEST = 1e3
"""A standardised value is held to this size, which keeps scores finite."""
SMOOTHED_REACH = 30.0
"""One record moves the running filters as if it were at most this many deviations out."""
FLAT_STEP = 3.0
"""A channel that never moved has no scale, so any change counts as this many deviations: too
little for one record to open an incident, and plenty if it lasts."""
SWEEPS = 6
"""Gauss-Seidel sweeps that fill in missing channels."""

INPUT, ERROR, ABSENT, LAYER, OTHER_LAYER, SCRATCH_ROWS = range(6)


@compiled
def follow(channel: Record, fit: Record, tuning: Record) -> None:
    """Move the channel's filters on by its new value, and standardise it."""
    value = channel.value
    if fit.active:
        if fit.flat and value != fit.centre:
            fit.scale = abs(value - fit.centre) / FLAT_STEP
            channel.activity = min(channel.activity, FLAT_STEP * fit.scale)
            channel.smooth = _within(channel.smooth, fit.centre, FLAT_STEP * fit.scale)
            channel.last = _within(channel.last, fit.centre, FLAT_STEP * fit.scale)
        value = _within(value, fit.centre + channel.offset, SMOOTHED_REACH * fit.scale)
    step = abs(value - channel.last)
    channel.jumped = max(channel.jumped - 1, 0)
    if fit.active:
        if step > tuning.jump * (fit.activity_centre + fit.activity_spread) * fit.scale:
            channel.jumped = 30
        step = min(step, (fit.activity_centre + tuning.step_cap * fit.activity_spread) * fit.scale)
    channel.activity += tuning.activity_smoothing * (step - channel.activity)
    channel.smooth += tuning.smoothing * (value - channel.smooth)
    channel.last = value
    if not channel.held:
        rate = (
            tuning.slow_rate + fit.wander * tuning.creep_rate if fit.active else tuning.creep_rate
        )
        channel.creep += rate * (channel.smooth - channel.creep)
    if not fit.active:
        return

    # A wandering channel may creep out of the range seen so far. That part is not judged.
    spread = fit.level_spread * fit.scale
    inside = _within(channel.creep, fit.centre, tuning.creep_band * spread)
    channel.offset = 0.0 if fit.flat else channel.creep - inside
    centre = fit.centre + channel.offset
    channel.level = (channel.smooth - centre) / spread
    channel.standard = _within((channel.value - centre) / fit.scale, 0.0, FARTHEST)


@compiled
def _within(value: float, centre: float, reach: float) -> float:
    return min(max(value, centre - reach), centre + reach)


@compiled
def residual(
    network: Network, weights: Floats, fit: Records, trust: float, scratch: Floats
) -> None:
    """Write the error of rebuilding `scratch[INPUT]` into `scratch[ERROR]`."""
    width, hidden, code = network
    for j in range(width):
        # The network saw nothing outside this range, and would extend any line for ever.
        scratch[OTHER_LAYER, j] = min(max(scratch[INPUT, j], fit[j].low), fit[j].high)
    start = _layer(weights, 0, scratch[OTHER_LAYER], width, scratch[LAYER], hidden, False)
    start = _layer(weights, start, scratch[LAYER], hidden, scratch[OTHER_LAYER], code, True)
    start = _layer(weights, start, scratch[OTHER_LAYER], code, scratch[LAYER], hidden, False)
    _layer(weights, start, scratch[LAYER], hidden, scratch[OTHER_LAYER], width, True)
    for j in range(width):
        scratch[ERROR, j] = scratch[INPUT, j] - trust * scratch[OTHER_LAYER, j] - fit[j].bias


@compiled
def _layer(
    weights: Floats, start: int, source: Floats, inputs: int, out: Floats, outputs: int, relu: bool
) -> int:
    """One dense layer, with ReLU on its inputs if asked. Returns where the next one starts."""
    bias = weights[start + inputs * outputs :]
    for o in range(outputs):
        out[o] = bias[o]
    for i in range(inputs):
        value = max(source[i], np.float32(0)) if relu else source[i]
        row = weights[start + i * outputs :]
        for o in range(outputs):
            out[o] += value * row[o]
    return start + (inputs + 1) * outputs


@compiled
def _pull(precision: Floats, vector: Floats, j: int) -> float:
    total = np.float32(0)
    for i in range(len(precision)):
        total += precision[j, i] * vector[i]
    return float(total)


@compiled
def likeliest(precision: Floats, vector: Floats, j: int) -> float:
    """The likeliest value of element `j`, given the others."""
    return float(vector[j] - _pull(precision, vector, j) / precision[j, j])


@compiled
def _complete(precision: Floats, vector: Floats, absent: Floats) -> None:
    for _ in range(SWEEPS):
        for j in range(len(precision)):
            if absent[j]:
                vector[j] = likeliest(precision, vector, j)


@compiled
def weigh(
    network: Network,
    weights: Floats,
    precisions: tuple[Floats, Floats],
    channels: Records,
    fit: Records,
    skip_named: bool,
    limits: Record,
    tuning: Record,
    scratch: Floats,
) -> tuple[float, float, float, float, float]:
    """The squared residual, level and activity views, and the worst channel's squared residual.

    Channels that are missing, stuck or, if asked, already named by an incident are left out: they
    get their likeliest values. The others get their share of the blame.
    """
    residual_precision, precision = precisions
    absent = 0
    for j in range(len(channels)):
        channel = channels[j]
        unusable = np.isnan(channel.value) or (channel.stuck and not channel.held)
        out = unusable or not fit[j].active or (skip_named and channel.named)
        scratch[ABSENT, j] = out
        scratch[INPUT, j] = channel.filled if out else channel.standard
        absent += out
    if absent:
        _complete(precision, scratch[INPUT], scratch[ABSENT])
    residual(network, weights, fit, limits.trust, scratch)
    if absent:
        _complete(residual_precision, scratch[ERROR], scratch[ABSENT])

    distance = level = activity = spike = strain = 0.0
    for j in range(len(channels)):
        channel = channels[j]
        pull = _pull(residual_precision, scratch[ERROR], j)
        distance += pull * scratch[ERROR, j]
        if scratch[ABSENT, j]:
            channel.filled = scratch[INPUT, j]
            continue
        own = pull * pull / residual_precision[j, j]
        unrest = (channel.activity / fit[j].scale - fit[j].activity_centre) / fit[j].activity_spread
        unrest = (unrest if unrest > 0 else tuning.calming * unrest) ** 2
        spike, level = max(spike, own), max(level, channel.level**2)
        activity += unrest
        if not skip_named:
            capped = min(own, (2 * tuning.strain_limit * limits.spike) ** 2)
            channel.strain += tuning.strain_rate * (capped - channel.strain)
        strain = max(strain, channel.strain)
        blame = (
            tuning.blame_residual * own
            + tuning.blame_level * channel.level**2
            + tuning.blame_activity * unrest
        )
        channel.blame += tuning.smoothing * (blame - channel.blame)
    present = max(len(channels) - absent, 1)
    return max(distance, 0.0) / present, level, activity / present, spike, strain


@compiled
def residual_part(distance: float, unit: float, tuning: Record) -> float:
    """The residual view's term in the logarithm of the score."""
    return float(
        tuning.residual_weight / 2 * np.log(tuning.soft + min(distance / unit, tuning.part_cap**2))
    )


@compiled
def filter_part(level: float, activity: float, tuning: Record) -> float:
    """The other two views' terms. Activity is capped, or every start of a pump would alert."""
    activity = min(activity, tuning.activity_cap**2)
    return float(
        tuning.level_weight / 2 * np.log(tuning.soft * 2 + level)
        + tuning.activity_weight / 2 * np.log(tuning.soft + activity)
    )


@njit(cache=True, nogil=True)
def residuals(
    network: Network, weights: Floats, fit: Records, trust: float, rows: Floats
) -> Floats:
    """`residual` for each row."""
    errors = np.empty_like(rows)
    scratch = np.empty((SCRATCH_ROWS, max(network)), np.float32)
    for i in range(len(rows)):
        for j in range(network.inputs):
            scratch[INPUT, j] = rows[i, j]
        residual(network, weights, fit, trust, scratch)
        for j in range(network.inputs):
            errors[i, j] = scratch[ERROR, j]
    return errors
