"""Before training: scale a window so that faults in it do not set the scale, and fill its gaps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream.evidence import FARTHEST
from oddwatch.models.stream.state import ACTIVITY, BLOCK, FIT, SMOOTH, Floats, Records
from oddwatch.models.stream.tuning import Tuning

LESSON = -1
"""The order of a block that was declared normal. It is never trimmed."""
FEWEST_VALUES = 64
"""A channel joins the model once the window holds this many of its values."""
FEWEST_MOVES = 3
"""A channel with fewer values than this away from its usual one has no scale yet."""
OUTSIDE = 2.4
"""A value is suspect this many half-widths from the middle of the densest range of its channel:
about 3.5 deviations for a normal one."""


class Sample(NamedTuple):
    """A window, standardised. `rows` has `BLOCK` entries for each one of the other arrays."""

    rows: Floats
    smooth: Floats
    activity: Floats
    order: NDArray[np.int64]
    lesson: NDArray[np.bool_]
    suspect: NDArray[np.bool_]  # learned during warm-up, so possibly a fault
    present: Floats  # for each channel, the share of rows that have it
    coarseness: Floats  # and its smallest step, if it seldom takes one
    fit: Records


def sample(
    blocks: Floats, order: NDArray[np.int64], warm_until: int, steps: Floats, tuning: Tuning
) -> Sample:
    """Standardise the blocks, and start their `FIT`."""
    width = blocks.shape[2]
    rows = blocks[:, :BLOCK].reshape(-1, width).T.astype(np.float64, order="C")
    missing = np.isnan(rows)
    gaps = missing.any(axis=1).nonzero()[0]
    fit = np.zeros(width, FIT)
    fit["active"] = (~missing).sum(axis=1) >= min(FEWEST_VALUES, rows.shape[1] // 2)
    for j in gaps:
        # Its own values, repeated, leave a channel's distribution as it is.
        known = rows[j, ~missing[j]] if fit["active"][j] else np.zeros(1)
        rows[j, missing[j]] = np.resize(known, missing[j].sum())

    lesson = order == LESSON
    suspect = (order <= warm_until) & ~lesson
    usual = _without_outliers(rows, suspect.repeat(BLOCK), tuning)
    middle = np.partition(usual, usual.shape[1] // 2, axis=1)[:, usual.shape[1] // 2]
    flat = (usual != middle[:, None]).sum(axis=1) < FEWEST_MOVES
    flat &= steps == 0
    centre = np.where(flat, middle, usual.mean(axis=1))
    # A channel that seldom leaves one value must not be surprised by its own smallest step.
    away = np.abs(usual - middle[:, None])
    step = np.minimum(
        away.min(axis=1, where=away > 0, initial=np.inf), np.where(steps, steps, np.inf)
    )
    fit["step"] = np.where(flat, 0, step)
    scale = np.where(flat, 1, np.maximum(usual.std(axis=1), step / 2))
    fit["flat"], fit["centre"], fit["scale"] = flat, centre, scale

    gain = np.where(flat, 0, 1 / scale)
    standard = ((rows.T - centre) * gain).clip(-FARTHEST, FARTHEST).astype(np.float32, order="C")
    if len(gaps):
        _redraw(standard, missing.T & ~flat)
    smooth = ((blocks[:, SMOOTH] - centre) * gain).clip(-FARTHEST, FARTHEST).astype(np.float32)
    activity = (blocks[:, ACTIVITY] * gain).clip(0, FARTHEST).astype(np.float32)
    present = 1 - missing.mean(axis=1, dtype=np.float32)
    still = (rows[:, 1::BLOCK] == rows[:, ::BLOCK]).mean(axis=1) ** 4
    coarseness = (still * fit["step"] / scale).astype(np.float32)
    return Sample(standard, smooth, activity, order, lesson, suspect, present, coarseness, fit)


def _without_outliers(
    rows: NDArray[np.float64], suspect: NDArray[np.bool_], tuning: Tuning
) -> NDArray[np.float64]:
    """Drop the suspect records, at most `trim` of all, that lie far outside a channel's range."""
    count = rows.shape[1]
    spare = int(tuning.trim * count)
    if not spare or not suspect.any():
        return rows
    ranked = np.sort(rows, axis=1)
    widths = ranked[:, -spare - 1 :] - ranked[:, : spare + 1]
    first = widths.argmin(axis=1)[:, None]
    half = np.take_along_axis(widths, first, axis=1) / 2
    middle = np.take_along_axis(ranked, first, axis=1) + half
    # Where that range is a single value, the channel's whole spread stands in for it.
    half = np.where(half > 0, half, rows.std(axis=1, keepdims=True) + 1e-30)
    away = np.abs(rows - middle) / half
    faults = find_faults(away.max(axis=0), away.argmax(axis=0), tuning.outside, suspect, tuning)
    return rows[:, ~faults] if faults.any() else rows


def find_faults(
    distance: NDArray[np.floating],
    culprit: NDArray[np.intp],
    cut: float,
    suspect: NDArray[np.bool_],
    tuning: Tuning,
) -> NDArray[np.bool_]:
    """Which suspect rows past `cut` must not count as normal: at most `trim` of all rows.

    A rare excursion is in a channel's nature and hides nothing, so it is kept.
    """
    distance = distance * suspect
    spare = int(tuning.trim * len(distance))
    faults = distance > max(cut, np.partition(distance, -spare - 1)[-spare - 1])
    mild = faults & (distance < tuning.giant * cut)
    rare = np.bincount(culprit[mild], minlength=culprit.max() + 1) <= tuning.tolerated * len(
        distance
    )
    return faults & ~(mild & rare[culprit])


def _redraw(rows: Floats, missing: NDArray[np.bool_]) -> None:
    """Replace each gap by a draw from the normal distribution that the other channels imply."""
    known = (~missing).astype(np.float32)
    values = rows.clip(-4, 4) * known
    covariance = values.T @ values / np.maximum(known.T @ known, 1)
    spectrum, axes = np.linalg.eigh(covariance)
    precision = axes / spectrum.clip(0.01) @ axes.T
    random = np.random.default_rng(0)
    for _ in range(4):
        for j in missing.any(axis=0).nonzero()[0]:
            gap = missing[:, j]
            noise = random.standard_normal(gap.sum()) / np.sqrt(precision[j, j])
            pull = rows[gap].clip(-4, 4) @ precision[j] / precision[j, j]
            rows[gap, j] = rows[gap, j].clip(-4, 4) + noise - pull
