"""How odd one record is, from three views of it.

- Residual: what the autoencoder cannot rebuild, measured against its usual errors.
- Level: how far a channel's running mean is from its usual place.
- Activity: how far a channel's running step size is from its usual one.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from oddwatch.models.network import Network
from oddwatch.models.stream.forward import ABSENT, ERROR, INPUT, OWN, PULL, multiply, residual
from oddwatch.models.stream.state import ONE, ZERO, Bank, Floats, Record, compiled

Numbers = Any  # one in the record loop, and an array in calibration

STRAIN_REACH = np.float32(3)
"""One record adds to a channel's strain as if it were at most this many times the limit."""
EXTREME = np.float32(4)
"""A channel takes blame for its standardised value, squared, past this."""
SWEEPS = 6
"""Gauss-Seidel sweeps that fill in missing channels."""


class Views(NamedTuple):
    """All squared. The first two are means over channels, and the rest the worst channel's."""

    residual: Numbers
    activity: Numbers
    level: Numbers
    spike: Numbers  # the residual of this record, over its limit
    strain: Numbers  # the running mean of that, over its limit
    step: Numbers  # the level of a channel that jumped, in its deviations


@compiled
def likeliest(precision: Floats, vector: Floats, j: int) -> float:
    """The likeliest value of element `j`, given the others."""
    pull = ZERO
    for i in range(len(precision)):
        pull += precision[j, i] * vector[i]
    return float(vector[j] - pull / precision[j, j])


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

    # Short loops again, as in `filters`.
    pulls, own, distance = scratch[PULL, : len(fit)], scratch[OWN, : len(fit)], ZERO
    pulls.fill(0)
    multiply(precision.reshape(precision.size), scratch[ERROR], len(own), pulls, len(own), False)
    for j in range(len(channels)):
        distance += pulls[j] * scratch[ERROR, j]
        own[j] = pulls[j] * pulls[j] / precision[j, j]
    level = activity = step = ZERO
    for j in range(len(channels)):
        channel = channels[j]
        if scratch[ABSENT, j]:
            channel.filled = scratch[INPUT, j]
            continue
        change = channel.activity - fit[j].activity_centre * fit[j].scale
        activity += unrest(change / (fit[j].activity_spread * fit[j].scale), tuning.calming)
        level = max(level, channel.level * channel.level)
        if channel.jumped or (channel.held and channel.stepped):
            step = max(step, np.square(channel.level * fit[j].level_spread / fit[j].tail))
    spike = strain = ZERO
    for j in range(len(channels)):
        if not scratch[ABSENT, j]:
            if channels[j].known == whole:
                _blame(channels[j], fit[j], own[j], tuning)
            spike = max(spike, own[j] / np.square(fit[j].spike_limit))
            strain = max(strain, channels[j].strain)
    present = max(len(channels) - absent, 1)
    return Views(max(distance, ZERO) / present, activity / present, level, spike, strain, step)


@compiled
def _blame(channel: Record, fit: Record, own: np.float32, tuning: Record) -> None:
    """Move the channel's strain and blame on. `own` is its part of the residual, squared."""
    strain = min(own / np.square(fit.strain_limit), np.square(STRAIN_REACH))
    channel.strain += tuning.strain_rate * (strain - channel.strain)
    blame = own + tuning.blame_standard * max(
        np.square(channel.standard / fit.tail) - EXTREME, ZERO
    )
    if channel.habit:  # it has cried wolf before
        blame /= ONE + tuning.blame_habit * np.square(channel.habit)
    channel.blame += tuning.blame_rate * (blame - channel.blame)


@register_jitable(fastmath=True)
def unrest(change: Numbers, calming: float) -> Numbers:
    """The square of a standardised change of activity. A fall counts for less than a rise."""
    return np.square(np.maximum(change, -calming * change))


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
