"""After training: measure what is usual for each view of a record, and set the thresholds.

Arrays here have a row for each channel, because NumPy reduces along rows much faster. `compress`
keeps that layout, where indexing by a mask would not.
"""

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.mmod.fit import MIN_ROWS, fit_packed
from oddwatch.models.mmod.score import table_parts
from oddwatch.models.stream.evidence import filter_part, residual_part, unrest
from oddwatch.models.stream.filters import FLAT_STEP
from oddwatch.models.stream.forward import rebuild
from oddwatch.models.stream.prepare import Sample, find_faults, quantiles
from oddwatch.models.stream.state import BLOCK, LIMITS, PAIR_REFERENCES, Floats, Model, network_for
from oddwatch.models.stream.tuning import Tuning

Mask = NDArray[np.bool_]

SETTLING = 5
"""The running filters remember a fault for about this many blocks."""
MEMORY_LAG, MEMORY_BLOCKS = 8, 128
"""A channel's time constant is read from its moves over this many of the latest so many blocks."""
LEAST_PAIR_UNIT = 1.5
"""MMOD's score is the largest of four robust z, so healthy pairs give at least about this."""


def model(sample: Sample, weights: Floats, count: int, split: int, tuning: Tuning) -> Model:
    """Complete the model around trained weights. `count` is how many records the series has had."""
    fit, rows, limits = sample.fit, sample.rows, np.zeros(1, LIMITS)
    rebuilt = rebuild(network_for(len(fit)), weights, rows)
    trust = tuning.trust * count / (count + tuning.trust_age)
    floor = np.where(fit["flat"], 1, tuning.ridge + sample.coarseness**2 / 8)
    kept = _healthy(sample, rows - np.float32(trust) * rebuilt, floor, tuning)
    blocks = _settled(kept)
    level, activity, doubt = _filters(sample, blocks, count, tuning)
    floor += tuning.residual_doubt * doubt
    healthy, rebuilt_healthy = rows.compress(kept, 1), rebuilt.compress(kept, 1)
    if tuning.trust and doubt.max() < tuning.bend_doubt and kept.sum() > 4 * BLOCK * len(fit):
        trust = _choose_trust(healthy, rebuilt_healthy, weights, trust, floor, tuning)

    errors = (rows - np.float32(trust) * rebuilt).compress(blocks.repeat(BLOCK), 1)
    usual = healthy - np.float32(trust) * rebuilt_healthy
    precision = _precision(usual, floor)
    latest = usual[:, -256:]
    fit["bias"] = latest.sum(axis=1) * tuning.bias_rate
    pulls = precision @ errors
    distance = (pulls * errors).sum(axis=0).clip(0) / max(fit["active"].sum(), 1)
    _residual_limits(sample, pulls / np.sqrt(precision.diagonal())[:, None], tuning)

    unit = max(distance.mean(), tuning.least_unit)
    strength = residual_part(distance / unit, vars(tuning)).reshape(-1, BLOCK).mean(axis=1)
    middle, high = quantiles(strength + filter_part(level, activity, vars(tuning)), 0.5, 0.97)
    limits["threshold"] = middle + tuning.spreads * (high - middle) + tuning.margin
    limits["trust"], limits["residual_unit"] = trust, unit

    pair = np.zeros(0, np.float32)
    if kept.sum() >= 2 * MIN_ROWS and fit["active"][:split].any() and fit["active"][split:].any():
        pair, limits["pair_unit"] = _pair(healthy, sample.order.repeat(BLOCK)[kept], split)
        limits["split"] = split
    linear = _precision(healthy, floor)
    fit["freedom"] = (1 / linear.diagonal() / tuning.free_share).clip(0, 1)
    return Model(limits, fit, weights, precision, linear, pair)


def _healthy(sample: Sample, errors: Floats, floor: Floats, tuning: Tuning) -> Mask:
    """The rows that the trainer's mask keeps, and all others but warm-up rows far from those."""
    suspect = sample.suspect.repeat(BLOCK)
    if not (tuning.trim and suspect.any()):
        return np.ones(len(suspect), bool)
    loss = np.square(errors).sum(axis=0)
    precision = _precision(errors.compress(loss <= quantiles(loss, 1 - tuning.trim)[0], 1), floor)
    pulls = precision @ errors
    distance = np.sqrt((pulls * errors).sum(axis=0).clip(0) + 0.1 * len(errors))
    cut = tuning.far * quantiles(distance, 1 - tuning.trim)[0]
    blame = np.square(pulls) / precision.diagonal()[:, None]
    return ~(sample.faults | find_faults(distance / cut, blame, suspect, tuning))


def _settled(kept: Mask) -> Mask:
    """The blocks whose running filters no fault has touched, or as near to that as leaves half."""
    by_block = kept.reshape(-1, BLOCK)
    if kept.all():
        return by_block[:, -1]
    whole = np.asarray(by_block.all(axis=1))
    settled = np.convolve(~whole, np.ones(SETTLING))[: len(whole)] == 0
    return next(m for m in (settled, whole, by_block[:, -1], ~whole) if m.mean() >= 0.5)


def _precision(vectors: Floats, floor: Floats, shrink: bool = True) -> Floats:
    """The inverse of the second moments, shrunk more the fewer rows there are for each channel."""
    width, count = vectors.shape
    moments = (vectors @ vectors.T).astype(np.float64) / count
    floor = floor + shrink * width / count * moments.diagonal()
    return np.linalg.inv(moments + np.diag(floor)).astype(np.float32)


def _choose_trust(
    rows: Floats, rebuilt: Floats, weights: Floats, modest: float, floor: Floats, tuning: Tuning
) -> float:
    """Trust the network fully only where that pays, which is where the channels' relations bend.

    Elsewhere it just adds errors at the edge of the data. The test is how well rows stand out once
    one channel's value is swapped for that of another row.
    """
    rows, rebuilt = rows[:, ::BLOCK].copy(), rebuilt[:, ::BLOCK].copy()
    width, count = rows.shape
    swapped, each = rows.copy(), np.arange(count)
    swapped[each % width, each] = rows[each % width, each - count // 2]
    swapped_rebuilt = rebuild(network_for(width), weights, swapped)

    def power(trust: float) -> float:
        precision = _precision(rows - trust * rebuilt, floor, shrink=False)
        usual, odd = rows - trust * rebuilt, swapped - trust * swapped_rebuilt
        usual, odd = ((precision @ e * e).sum(axis=0).clip(0) + 1 for e in (usual, odd))
        return float(np.log(odd).mean() - np.log(usual).mean())

    return tuning.full_trust if power(tuning.full_trust) > power(modest) + tuning.bend else modest


def _tail(values: Floats, tuning: Tuning) -> Floats:
    """How much further than a normal one each channel's values reach: 1 or more."""
    away = np.abs(values - quantiles(values, 0.5)[0][:, None])
    inner, outer = quantiles(away, 0.75, 0.97)
    # For a normal distribution, these quantiles are 1.15 and 2.17 deviations.
    widening = (outer / (inner + 1e-9) / 1.89).clip(0, 3) ** tuning.tail_power
    return np.maximum(outer / (2.17 * values.std(axis=1) + 1e-9) * widening / tuning.tail_slack, 1)


def _residual_limits(sample: Sample, own: NDArray[np.floating], tuning: Tuning) -> None:
    """`own` is each channel's standardised share of the residual, in whole blocks."""
    first, last = own[:, ::BLOCK].copy(), own[:, BLOCK - 1 :: BLOCK].copy()
    tail = _tail(last, tuning)
    # One record reaches further than a mean.
    sample.fit["spike_limit"] = tuning.spike_limit * tail**1.5
    # An error that changes slowly stays large for long by chance, so it needs a higher limit.
    lasting = 2 * (first * last).sum(axis=1) / ((first**2 + last**2).sum(axis=1) + 1e-9)
    sample.fit["strain_limit"] = tail * (
        tuning.strain_limit + tuning.strain_lasting * lasting.clip(0)
    )


def _filters(
    sample: Sample, blocks: Mask, count: int, tuning: Tuning
) -> tuple[Floats, Floats, Floats]:
    """Fill in the fit of the level and activity views, and return both for the `blocks`.

    Also returns each channel's doubt: how unsure its spread is, from 0 to 1. A channel that moves
    slowly has shown little of its range after few records.
    """
    fit = sample.fit
    smooth, activity = sample.smooth.compress(blocks, 1), sample.activity.compress(blocks, 1)
    variance = np.square(smooth).mean(axis=1)
    fit["wander"] = np.interp(variance, (tuning.wander_from, tuning.wander_to), (0, 1))
    seen = count * sample.present + 1
    doubt = (2 * _memory(smooth, variance) / seen).clip(0, 1) * variance.clip(0, 1)
    fit["tail"] = _tail(smooth, tuning)
    spread = np.sqrt(variance) * fit["tail"] * (1 + tuning.doubt * np.sqrt(doubt))
    least = np.maximum(tuning.level_floor, sample.coarseness / 2)
    fit["level_spread"] = np.where(fit["flat"], FLAT_STEP / 12, np.maximum(spread, least))
    level = np.square(smooth / fit["level_spread"][:, None]).max(axis=0)

    fit["activity_centre"] = activity.mean(axis=1)
    spread = activity.std(axis=1) + tuning.activity_floor
    fit["activity_spread"] = np.where(fit["flat"], 1, spread)
    change = (activity - fit["activity_centre"][:, None]) / fit["activity_spread"][:, None]
    return level, unrest(change, tuning.calming).sum(axis=0) / max(fit["active"].sum(), 1), doubt


def _memory(smooth: Floats, variance: Floats) -> Floats:
    """Each channel's time constant, in records, as if it were a first-order process."""
    smooth = smooth[:, -MEMORY_BLOCKS:]
    lag = max(min(MEMORY_LAG, smooth.shape[1] // 2), 1)
    moved = np.square(smooth[:, lag:] - smooth[:, :-lag]).sum(axis=1) / max(
        smooth.shape[1] - lag, 1
    )
    return -lag * BLOCK / np.log((1 - moved / (2 * variance + 1e-9)).clip(0.01, 0.999))


def _pair(rows: Floats, order: NDArray[np.int64], split: int) -> tuple[Floats, float]:
    """Fit MMOD, and find its usual score on the latest records, which it is not shown."""
    held_out = min(len(order) // 4, 128)
    x, y = np.ascontiguousarray(rows[:split].T), np.ascontiguousarray(rows[split:].T)
    packed = fit_packed(x[:-held_out], y[:-held_out], order[:-held_out], PAIR_REFERENCES)
    parts = table_parts(packed, x[-held_out:], y[-held_out:], np.zeros((held_out, 2), np.int64))
    usual = np.sqrt(np.square(parts.max(axis=1).clip(0)).mean())
    return packed, max(float(usual), LEAST_PAIR_UNIT)
