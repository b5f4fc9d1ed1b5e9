"""Before training: scale a window so that faults in it do not set the scale, and fill its gaps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream.filters import FARTHEST
from oddwatch.models.stream.state import ACTIVITY, BLOCK, FIT, SMOOTH, Floats, Records
from oddwatch.models.stream.tuning import Tuning

LESSON = -1
"""The order of a block that was declared normal. It is never trimmed."""
FEWEST_VALUES = 64
"""A channel joins the model once the window holds this many of its values."""
FEWEST_MOVES = 3
"""A channel with fewer values than this away from its usual one has no scale yet."""
GIANT = 30.0
"""A row this many times too far out is a fault, however rare."""


class Sample(NamedTuple):
    """A window, standardised, with a row for each channel."""

    rows: Floats  # a column for each record
    smooth: Floats  # a column for each block
    activity: Floats
    order: NDArray[np.int64]  # for each block
    suspect: NDArray[np.bool_]  # it was learned during warm-up, so it may hold a fault
    faults: NDArray[np.bool_]  # for each record: suspect, and far out of range
    present: Floats  # for each channel, the share of records that have it
    coarseness: Floats  # and its smallest step, if it seldom takes one
    fit: Records


def sample(
    blocks: Floats, order: NDArray[np.int64], warm_until: int, steps: Floats, tuning: Tuning
) -> Sample:
    """Standardise the blocks, and start their `FIT`. `steps` are the smallest seen before, or 0."""
    width = blocks.shape[2]
    by_channel = blocks.transpose(2, 0, 1)
    rows = by_channel[:, :, :BLOCK].astype(np.float64, order="C").reshape(width, -1)
    smooth, activity = (
        by_channel[:, :, i].astype(np.float64, order="C") for i in (SMOOTH, ACTIVITY)
    )
    missing = np.isnan(rows)
    present = 1 - missing.mean(axis=1, dtype=np.float32)
    fit = np.zeros(width, FIT)
    fit["active"] = present >= min(FEWEST_VALUES / rows.shape[1], 0.5)
    for j in (present < 1).nonzero()[0]:
        for values in rows[j], smooth[j], activity[j]:
            # Its own values, repeated, leave a channel's distribution as it is.
            gaps = np.isnan(values)
            values[:] = np.where(fit["active"][j], values, 0)
            values[gaps] = np.resize(values[~gaps], gaps.sum())

    suspect = (order <= warm_until) & (order != LESSON)
    ranked = np.sort(rows, axis=1)
    if (faults := _outliers(rows, ranked, suspect.repeat(BLOCK), tuning)).any():
        ranked = np.sort(rows.compress(~faults, 1), axis=1)
    middle = ranked[:, ranked.shape[1] // 2]
    away = np.abs(ranked - middle[:, None])
    flat = (np.count_nonzero(away, axis=1) < FEWEST_MOVES) & (steps == 0)
    step = np.where(away > 0, away, np.where(steps, steps, np.inf)[:, None]).min(axis=1)
    step = np.where(flat, 0, step)
    # A channel that seldom leaves one value must not be surprised by its own smallest step.
    scale = np.where(flat, 1, np.maximum(ranked.std(axis=1), step / 2))
    centre = np.where(flat, middle, ranked.mean(axis=1))
    fit["flat"], fit["centre"], fit["scale"], fit["step"] = flat, centre, scale, step
    still = (rows[:, 1::BLOCK] == rows[:, ::BLOCK]).mean(axis=1) ** 4

    def standard(values: NDArray[np.float64]) -> Floats:
        return (values * (~flat / scale)[:, None]).clip(-FARTHEST, FARTHEST).astype(np.float32)

    scaled = standard(rows - centre[:, None])
    if (missing := missing & (fit["active"] & ~flat)[:, None]).any():
        _redraw(scaled, missing)
    filters = standard(smooth - centre[:, None]), standard(activity)
    return Sample(scaled, *filters, order, suspect, faults, present, still * step / scale, fit)


def quantiles(values: NDArray[Any], *shares: float) -> list[Any]:
    """Along the last axis. Several times faster than `np.quantile`, for not interpolating."""
    ranked = np.sort(values, axis=-1)
    return [ranked[..., int(share * (ranked.shape[-1] - 1))] for share in shares]


def _outliers(
    rows: NDArray[np.float64],
    ranked: NDArray[np.float64],
    suspect: NDArray[np.bool_],
    tuning: Tuning,
) -> NDArray[np.bool_]:
    """The suspect records that lie far outside the densest range of some channel."""
    spare = int(tuning.trim * rows.shape[1])
    if not spare or not suspect.any():
        return np.zeros_like(suspect)
    widths = ranked[:, -spare - 1 :] - ranked[:, : spare + 1]
    first = np.arange(len(rows)), widths.argmin(axis=1)
    middle = ranked[first] + widths[first] / 2
    # Where that range is a single value, the channel's whole spread stands in for it.
    half = widths[first] / 2
    if (single := half == 0).any():
        half[single] = rows[single].std(axis=1) + 1e-30
    reach = tuning.outside * half
    away = np.abs(rows - middle[:, None]) / reach[:, None]
    return find_faults(away.max(axis=0), away, suspect, tuning)


def find_faults(
    distance: NDArray[Any], blame: NDArray[Any], suspect: NDArray[np.bool_], tuning: Tuning
) -> NDArray[np.bool_]:
    """Which suspect records, at a `distance` above 1, must not count as normal.

    At most `trim` of all records. Excursions that are rare, or are just the far end of a long tail,
    are in their channel's nature and hide little, so they are kept.
    """
    distance = distance * suspect
    far = distance > 1
    if not far.any():
        return far
    near = (distance > tuning.tail_from) & ~far
    culprit = blame[:, far].argmax(axis=0)
    outside = np.bincount(culprit, minlength=len(blame))
    inside = np.bincount(blame[:, near].argmax(axis=0), minlength=len(blame))
    natural = outside <= np.maximum(inside, tuning.tolerated * suspect.sum())
    far[far] = ~natural[culprit] | (distance[far] > GIANT)
    return far & (distance > quantiles(distance * far, 1 - tuning.trim)[0])


def _redraw(rows: Floats, missing: NDArray[np.bool_]) -> None:
    """Replace each gap by a draw from the normal distribution that the other channels imply."""
    known = (~missing).astype(np.float32)
    near = rows.clip(-4, 4)
    spectrum, axes = np.linalg.eigh((near * known) @ (near * known).T / (known @ known.T).clip(1))
    precision = axes / spectrum.clip(0.01) @ axes.T
    random = np.random.default_rng(0)
    for _ in range(4):  # sweeps of Gibbs sampling
        for j in np.flatnonzero(missing.any(axis=1)):
            gap = missing[j]
            noise = random.standard_normal(gap.sum()) / np.sqrt(precision[j, j])
            near[j, gap] += noise - (precision[j] @ near)[gap] / precision[j, j]
    rows[missing] = near[missing]
