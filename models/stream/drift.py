"""Slow wear, which a model that keeps learning would follow. It is measured from the key's early
life: how far a channel's slow mean has moved, both in itself and given the other channels."""

import numpy as np

from oddwatch.models.stream.defaults import DAY, HOUR
from oddwatch.models.stream.errors import inverse
from oddwatch.models.stream.state import (
    ZERO,
    Floats,
    Integers,
    Struct,
    Structs,
    compiled,
    within,
)
from oddwatch.models.stream.tuning import BASELINE, MEDIUM

FEWEST_ROWS, FEWEST_RECORDS, STEADY = 128, 2000, 0.6
"""The reference needs so many rows, out of so many records unless it spans two weeks. Its halves
must lie within so many deviations of its centre."""


def fit(
    fits: Structs, values: Floats, time: Integers, since: int, records: int, ridge: float
) -> Floats:
    """A matrix from the channels' values to each one's residual, in the first third of the time."""
    first, last = int(time[0]), int(time[-1])
    since = max(since, first)
    span = (last - since) // 3
    early = values[:, slice(*time.searchsorted([since, since + span + 1]))]
    width, count = early.shape
    long = span > 14 * DAY or records * (span / (last - first + 1)) > FEWEST_RECORDS
    if count < FEWEST_ROWS or not long:
        return np.zeros((width, width), np.float32)
    away = early.astype(np.float64)
    centre = away.sum(axis=1) / count
    away -= centre[:, None]
    moments = away @ away.T / count
    scale = np.sqrt(moments.diagonal())
    scale = np.where(scale > 1e-30, np.maximum(scale, fits["step"]), np.inf)
    precision = inverse(moments / scale / scale[:, None], ridge + width / count)
    pull = precision / np.sqrt(precision.diagonal())[:, None]
    # A channel that was already on the move has no early normal to have left.
    half = away[:, : count // 2].sum(axis=1) / (count // 2) / scale
    unrest = np.maximum(np.abs(half), np.abs(pull @ half)) / STEADY
    matrix = (pull / scale).astype(np.float32)
    fits["drift_centre"], fits["drift_offset"] = centre, matrix @ centre
    fits["drift_scale"] = np.where(
        (unrest < 1) & np.isfinite(scale), scale * (1 + 3 * unrest**2), 0
    )
    return matrix


@compiled
def rate_at(period: int) -> np.float32:
    """Of the slow mean. It spans a week at most, unless that is only a few records."""
    return np.float32(max(2 / BASELINE, min(period / (7 * DAY), 1 / MEDIUM)))


@compiled
def follow(
    channel: Struct, fit: Struct, value: np.float32, rate: np.float32, tuning: Struct
) -> None:
    """A channel that is missing or at fault counts as `value`, so that it drags no other along."""
    if not (channel.absent or channel.watched):
        value = channel.value
    if abs(value - channel.drift_mean) > tuning.outlier * (fit.drift_scale or fit.scale):
        return  # a stop or a spike
    channel.drift_mean += rate * (value - channel.drift_mean)


@compiled
def measure(
    series: Struct, channels: Structs, fits: Structs, matrix: Floats, tuning: Struct
) -> bool:
    """At the end of a block, set each channel's `drift`. True if one has begun to drift.

    It rises over some hours, or a tenth of the key's age, and falls at once: a swing is no wear.
    """
    span = min(series.count / 10, tuning.drift_hours * HOUR / (series.period + 1))
    rate, found = min(series.block_rows / (span + 1), 1), False
    for j in range(len(channels)):
        channel, fit = channels[j], fits[j]
        if channel.watched or channel.absent:
            continue
        before, channel.drift = channel.drift, 0
        if fit.drift_scale and not channel.context:
            residual = -fit.drift_offset
            for i in range(len(channels)):
                residual += matrix[j, i] * channels[i].drift_mean
            moved = channel.drift_mean - fit.drift_centre
            moved = (moved - within(moved, ZERO, 1.25 * channel.accepted_step)) / fit.drift_scale
            size = np.sqrt(max(residual * moved, 0))
            channel.drift = min(size, before + rate * (size - before))
            large = channel.drift * series.sensitivity >= tuning.drift_size
            found |= large and series.warm and not channel.drifting
    return found
