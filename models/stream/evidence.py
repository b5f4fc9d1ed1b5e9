"""How odd one record is, from three views of it.

- Residual: what the autoencoder cannot rebuild, measured against its usual errors.
- Level: how far a channel's running mean is from its usual place.
- Activity: how far a channel's running step size is from its usual one.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from oddwatch.models.network import Network
from oddwatch.models.stream.forward import ABSENT, ERROR, INPUT, residual
from oddwatch.models.stream.state import Bank, Floats, Record, compiled

Numbers = Any  # one in the record loop, and an array in calibration

FARTHEST = 1e3
"""A standardised value is held to this size, which keeps scores finite."""
SMOOTHED_REACH = 30.0
"""One record moves the running filters as if it were at most this many deviations out."""
STRAIN_REACH = 3.0
"""One record adds to a channel's strain as if it were at most this many times the limit."""
FLAT_STEP = 4.0
"""A channel that never moved has no scale, so any change counts as this many deviations: too
little for one record to open an incident, and plenty if it lasts."""
JUMP_MEMORY = 20
"""For this many records after a jump, a channel that is out of range counts as having stepped."""
SWEEPS = 6
"""Gauss-Seidel sweeps that fill in missing channels."""


class Views(NamedTuple):
    """All squared. The first two are means over channels, and the rest the worst channel's."""

    residual: float
    activity: float
    level: float
    spike: float  # the residual of this record, over its limit
    strain: float  # the running mean of that, over its limit
    step: float  # the level of a channel that jumped, in its deviations


@compiled
def follow(channel: Record, fit: Record, tuning: Record) -> None:
    """Move the channel's filters on by its new value, and standardise it."""
    value = channel.value
    if fit.active:
        if fit.flat and value != fit.centre:
            reach = abs(value - fit.centre)
            fit.scale, channel.activity = reach / FLAT_STEP, min(channel.activity, reach)
            channel.smooth = _within(channel.smooth, fit.centre, reach)
            channel.last = _within(channel.last, fit.centre, reach)
        jump = abs(value - channel.smooth) > tuning.sudden * fit.tail * fit.scale
        channel.jumped = JUMP_MEMORY if jump else max(channel.jumped - 1, 0)
        value = _within(value, fit.centre + channel.offset, SMOOTHED_REACH * fit.scale)
    step = abs(value - channel.last)
    if fit.active and abs(value - fit.centre - channel.offset) < tuning.familiar * fit.scale:
        # A jump to a familiar place, such as a pump's start, is no unrest.
        step = min(
            step, (2 * fit.activity_centre + tuning.step_cap * fit.activity_spread) * fit.scale
        )
    channel.activity += tuning.activity_smoothing * (step - channel.activity)
    channel.smooth += tuning.smoothing * (value - channel.smooth)
    channel.last = value
    if not channel.held and not channel.jumped:
        wander = fit.wander if fit.active else 1
        rate = tuning.slow_rate + wander * tuning.creep_rate
        channel.creep += rate * (channel.smooth - channel.creep)
    if not fit.active:
        return

    # A channel may creep out of the range seen so far. Anywhere on the way there is normal.
    spread = fit.level_spread * fit.scale
    crept = channel.creep - _within(channel.creep, fit.centre, tuning.creep_band * spread)
    crept *= not fit.flat
    channel.offset = _within(channel.smooth - fit.centre, crept / 2, abs(crept) / 2)
    channel.level = (channel.smooth - fit.centre - channel.offset) / spread
    # Channels that follow each other leave the range together, and offsets would set them apart.
    centre = fit.centre + fit.freedom * channel.offset
    channel.standard = _within((channel.value - centre) / fit.scale, 0.0, FARTHEST)


@register_jitable
def _within(value: float, centre: float, reach: float) -> float:
    return min(max(value, centre - reach), centre + reach)


@register_jitable(fastmath={"contract", "reassoc"})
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
    bank: Bank, slot: int, network: Network, whole: bool, tuning: Record, scratch: Floats
) -> Views:
    """The views of the `whole` record, or of all but the channels known to be at fault.

    Channels that are left out, missing or stuck get their likeliest values. A channel's strain and
    blame come from the narrowest view that has it, so that one fault is not laid on the others.
    """
    channels, fit, limits = bank.channels[slot], bank.fit[slot], bank.limits[slot, 0]
    precision = bank.residual_precision[slot]
    absent = 0
    for j in range(len(channels)):
        channel = channels[j]
        out = (
            channel.gone > 0
            or not fit[j].active
            or (channel.stuck and not channel.held)
            or channel.idle
        )
        out |= channel.known and not whole
        scratch[ABSENT, j] = out
        scratch[INPUT, j] = channel.filled if out else channel.standard
        absent += out
    if absent:
        _complete(bank.precision[slot], scratch[INPUT], scratch[ABSENT])
    residual(network, bank.weights[slot], limits.trust, scratch)
    for j in range(len(channels)):
        scratch[ERROR, j] -= fit[j].bias
    if absent:
        _complete(precision, scratch[ERROR], scratch[ABSENT])

    distance = level = activity = spike = strain = step = 0.0
    for j in range(len(channels)):
        channel = channels[j]
        pull = _pull(precision, scratch[ERROR], j)
        distance += pull * scratch[ERROR, j]
        if scratch[ABSENT, j]:
            channel.filled = scratch[INPUT, j]
            continue
        own = pull * pull / precision[j, j]
        change = channel.activity / fit[j].scale - fit[j].activity_centre
        restless = unrest(change / fit[j].activity_spread, tuning.calming)
        if channel.known == whole:
            channel.strain += tuning.strain_rate * (
                min(own / fit[j].strain_limit ** 2, STRAIN_REACH**2) - channel.strain
            )
            blame = own + tuning.blame_standard * max((channel.standard / fit[j].tail) ** 2 - 4, 0)
            blame /= 1 + tuning.blame_habit * channel.habit**2  # it has cried wolf before
            channel.blame += tuning.blame_rate * (blame - channel.blame)
        activity += restless
        level, spike = max(level, channel.level**2), max(spike, own / fit[j].spike_limit ** 2)
        if channel.jumped or (channel.held and channel.stepped):
            step = max(step, (channel.level * fit[j].level_spread / fit[j].tail) ** 2)
        strain = max(strain, channel.strain)
    present = max(len(channels) - absent, 1)
    return Views(max(distance, 0.0) / present, activity / present, level, spike, strain, step)


@register_jitable
def unrest(change: Numbers, calming: float) -> Numbers:
    """The square of a standardised change of activity. A fall counts for less than a rise."""
    return (change * (calming + (1 - calming) * (change > 0))) ** 2


@register_jitable
def residual_part(residual: Numbers, tuning: Record) -> Numbers:
    """The residual view's term in the logarithm of the score."""
    return tuning["residual_weight"] / 2 * np.log(tuning["soft"] + residual)


@register_jitable
def filter_part(level: Numbers, activity: Numbers, tuning: Record) -> Numbers:
    """The other two views' terms. Activity is capped, or every start of a pump would alert."""
    activity = np.minimum(activity, tuning["activity_cap"] ** 2)
    level_part = tuning["level_weight"] / 2 * np.log(2 * tuning["soft"] + level)
    return level_part + tuning["activity_weight"] / 2 * np.log(tuning["soft"] + activity)
