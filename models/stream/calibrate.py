"""After training: measure what is usual for each view of a record, and set the thresholds."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.mmod.fit import MIN_ROWS, fit_packed
from oddwatch.models.mmod.score import table_parts
from oddwatch.models.stream.evidence import FLAT_STEP, filter_part, residual_part, unrest
from oddwatch.models.stream.forward import residuals
from oddwatch.models.stream.prepare import Sample, find_faults
from oddwatch.models.stream.state import (
    BLOCK,
    LIMITS,
    PAIR_REFERENCES,
    Floats,
    Model,
    network_for,
)
from oddwatch.models.stream.tuning import Tuning

Mask = NDArray[np.bool_]

SETTLING = 5
"""The running filters remember a fault for about this many blocks."""


def model(
    sample: Sample,
    weights: Floats,
    count: int,
    split: int,
    tuning: Tuning,
) -> Model:
    """Complete the model around trained weights. `count` is how many records the series has had."""
    fit, rows = sample.fit, sample.rows
    width, network = len(fit), network_for(len(fit))
    suspect = sample.suspect.repeat(BLOCK)
    trust = tuning.trust * count / (count + tuning.trust_age)
    errors = residuals(network, weights, trust, rows)

    floor = np.where(fit["flat"], 1, tuning.ridge + sample.coarseness**2 / 8).astype(np.float32)
    kept = np.ones(len(rows), bool)
    if suspect.any() and tuning.trim:
        # Start from the rows that the trainer's mask keeps, then take back all that fit them.
        best = _near(np.square(errors).sum(axis=1), suspect, tuning.trim, 0)
        precision = _precision(errors[best], floor, tuning)
        pull = errors @ precision
        distance = np.sqrt((pull * errors).sum(axis=1).clip(0) + 0.1 * width)
        culprit = (np.square(pull) / precision.diagonal()).argmax(axis=1)
        cut = tuning.far * np.quantile(distance, 1 - tuning.trim)
        kept = ~find_faults(distance, culprit, cut, suspect, tuning)
    whole = kept.reshape(-1, BLOCK).all(axis=1)
    settled = np.convolve(~whole, np.ones(SETTLING), "full")[: len(whole)] == 0
    whole = next(m for m in (settled, whole, kept[BLOCK - 1 :: BLOCK], ~whole) if m.mean() >= 0.5)
    level, activity, doubt = _filters(sample, whole, count, tuning)

    if tuning.bias_rate:
        latest = errors[kept][-256:]
        fit["bias"] = latest.mean(axis=0) * min(len(latest) * tuning.bias_rate, 1)
    floor += tuning.residual_doubt * doubt
    residual_precision = _precision(errors[kept], floor, tuning)
    pull = errors[kept] @ residual_precision
    distance = np.zeros(len(rows), np.float32)
    distance[kept] = (pull * errors[kept]).sum(axis=1).clip(0) / max(fit["active"].sum(), 1)
    spike = (np.square(pull) / residual_precision.diagonal()).max(axis=1)

    limits = np.zeros(1, LIMITS)
    unit = limits["residual_unit"] = max(distance[kept].mean(), tuning.least_unit)
    limits["spike"] = max(np.sqrt(np.quantile(spike, tuning.tail)), 2.7)
    limits["trust"] = trust
    # An error that changes slowly stays large for long by chance, so it needs a higher limit.
    pulls = (errors @ residual_precision).reshape(-1, BLOCK, width)[whole]
    lasting = (pulls[:, 0] * pulls[:, -1]).sum(axis=0) / (
        np.square(pulls[:, [0, -1]]).sum(axis=(0, 1)) / 2 + 1e-9
    )
    fit["strain_limit"] = limits["spike"] * (
        tuning.strain_limit + tuning.strain_lasting * lasting.clip(0)
    )
    pair = np.zeros(0, np.float32)
    if (
        split
        and kept.sum() >= 2 * MIN_ROWS
        and fit["active"][:split].any()
        and fit["active"][split:].any()
    ):
        pair, limits["pair_unit"] = _pair(rows[kept], sample.order.repeat(BLOCK)[kept], split)
        limits["split"] = split
    constants = vars(tuning)
    strength = residual_part(distance.reshape(-1, BLOCK)[whole] / unit, constants).mean(axis=1)
    strength += filter_part(level, activity, constants)
    limits["threshold"] = strength.mean() + tuning.spreads * strength.std() + tuning.margin
    precision = _precision(rows[kept], floor, tuning)
    return Model(limits, fit, weights, residual_precision, precision, pair)


def _near(distance: Floats, suspect: Mask, trim: float, factor: float) -> Mask:
    """All but the suspects that are past `factor` times the distance that `trim` of rows exceed."""
    place = min(int((1 - trim) * len(distance)), len(distance) - 1)
    return ~suspect | (distance <= max(factor, 1) * np.partition(distance, place)[place])


def _precision(vectors: Floats, floor: Floats, tuning: Tuning) -> Floats:
    """The inverse of the second moments, shrunk more the fewer rows there are for each channel."""
    wide = vectors.astype(np.float64)
    moments = wide.T @ wide / len(wide)
    shrink = tuning.shrink * len(moments) / len(wide)
    return np.linalg.inv(moments + np.diag(floor + shrink * moments.diagonal())).astype(np.float32)


def _filters(
    sample: Sample, whole: Mask, count: int, tuning: Tuning
) -> tuple[Floats, Floats, Floats]:
    """Fill in the fit of the level and activity views, and return both for the `whole` blocks.

    Also returns each channel's doubt: how unsure its spread is, from 0 to 1. A channel that moves
    slowly has shown little of its range after few records.
    """
    fit = sample.fit
    smooth, activity = sample.smooth[whole], sample.activity[whole]
    known = ~np.isnan(smooth)
    size = np.maximum(known.sum(axis=0), 1)
    smooth, activity = np.nan_to_num(smooth), np.nan_to_num(activity)
    variance = np.square(smooth).sum(axis=0) / size
    share = (variance - tuning.wander_from) / (tuning.wander_to - tuning.wander_from)
    fit["wander"] = share.clip(0, 1)

    # For a first-order process, 1 - share of variance that smoothing keeps = 1 / (time constant * smoothing).
    total = np.square(sample.rows.reshape(len(whole), BLOCK, -1)[whole]).mean(axis=(0, 1))
    memory = _memory(smooth, known, variance)
    doubt = (2 * memory / (count * sample.present + 1)).clip(0, 1) * np.minimum(
        variance / (total + 1e-9), 1
    )
    reach = np.abs(smooth).max(axis=0) / 3.5 * sample.lesson.any()
    spread = np.maximum(np.sqrt(variance), reach) * (1 + tuning.doubt * np.sqrt(doubt))
    fit["level_spread"] = np.where(
        fit["flat"],
        FLAT_STEP / 12,
        np.maximum(spread, np.maximum(tuning.level_floor, sample.coarseness / 2)),
    )

    fit["activity_centre"] = activity.sum(axis=0) / size
    change = (activity - fit["activity_centre"]) * known
    spread = np.sqrt(np.square(change).sum(axis=0) / size) + tuning.activity_floor
    fit["activity_spread"] = np.where(fit["flat"], 1, spread)
    restless = unrest(change / fit["activity_spread"], tuning.calming)
    level = np.square(smooth / fit["level_spread"]).max(axis=1)
    return level, restless.sum(axis=1) / np.maximum(known.sum(axis=1), 1), doubt.astype(np.float32)


def _memory(smooth: Floats, known: Mask, variance: Floats) -> Floats:
    """Each channel's time constant, in records, from how far its running mean moves in 32."""
    lag = min(32 // BLOCK, len(smooth) // 2)
    recent = slice(-128, None)
    both = (known[lag:] & known[:-lag])[recent]
    moved = (np.square(smooth[lag:] - smooth[:-lag])[recent] * both).sum(axis=0) / np.maximum(
        both.sum(axis=0), 1
    )
    kept = (1 - moved / (2 * variance + 1e-9)).clip(0.01, 0.999)
    return (-lag * BLOCK / np.log(kept)).astype(np.float32)


def _pair(rows: Floats, order: NDArray[np.int64], split: int) -> tuple[Floats, float]:
    """Fit MMOD, and find its usual score on the latest records, which it is not shown."""
    cut = len(rows) - min(len(rows) // 4, 128)
    x, y = np.ascontiguousarray(rows[:, :split]), np.ascontiguousarray(rows[:, split:])
    packed = fit_packed(x[:cut], y[:cut], order[:cut], PAIR_REFERENCES)
    parts = table_parts(packed, x[cut:], y[cut:], np.zeros((len(rows) - cut, 2), np.int64))
    return packed, max(float(np.sqrt(np.square(parts.max(axis=1).clip(0)).mean())), 1.5)
