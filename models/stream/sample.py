"""Before training: put the window in order, mask its worst episodes, scale it and fill its gaps.

Arrays here have a row for each channel, because NumPy reduces along rows much faster.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from oddwatch.models.stream import errors, limits
from oddwatch.models.stream.state import (
    FIT,
    ZERO,
    Floats,
    Integers,
    Model,
    Structs,
    compiled,
    entry,
)
from oddwatch.models.stream.tuning import Tuning

STRETCHES = 48
CLIP = 8
"""Inputs are held to this many deviations, so that a kept outlier cannot wreck a step."""
FEWEST_VALUES = 32
"""A channel joins the model once the window holds this many of its values, or half its rows."""
SWEEPS = 4
"""Of Gibbs sampling."""


class Sample(NamedTuple):
    fit: Structs
    rows: Floats  # standardised: the window's kept rows in time order, then the accepted ones
    time: Integers  # of the window's
    gaps: NDArray[np.bool_]  # where those were filled in
    coarseness: Floats  # each channel's smallest step, in deviations, if it seldom takes one
    trimmed: int

    @property
    def values(self) -> Floats:
        """The window's kept rows, in the channels' own units."""
        return (
            self.rows[:, : len(self.time)] * self.fit["scale"][:, None]
            + self.fit["centre"][:, None]
        )


def prepare(
    window: Floats, time: Integers, accepted: Floats, last: Model, episodes: int, tuning: Tuning
) -> Sample:
    """`last` is the model in use, which may know none of the channels."""
    order = np.argsort(time, kind="stable")
    values, time = np.ascontiguousarray(window.take(order, 0).T), time[order]
    kept = _mask(values, last, episodes, tuning)
    chosen = values.compress(kept, 1)
    if len(accepted):
        chosen = np.ascontiguousarray(np.hstack([chosen, accepted.T]))
    fit, coarseness = _scales(chosen, values, last.fit)
    time = time[kept]
    gaps = np.isnan(chosen[:, : len(time)])
    return Sample(fit, _filled(chosen, fit, CLIP), time, gaps, coarseness, len(kept) - len(time))


def _mask(values: Floats, last: Model, episodes: int, tuning: Tuning) -> NDArray[np.bool_]:
    """The top-k mask of equation 21, taken over stretches of time and not over single rows.

    A fault is one episode, where a rare but normal mode is scattered over many.
    """
    count = values.shape[1]
    stretches = min(STRETCHES, count // 8)
    if stretches < limits.LONGEST_EPISODE or not episodes:
        return np.ones(count, bool)
    if last.fit["active"].any():
        found = errors.measure(last.weights, _filled(values, last.fit, 10 * CLIP), tuning.trust)
        residuals = errors.residuals(found.values, last.fit, last.pull)
    else:
        residuals = np.empty_like(values)
        _standardise(values, _scales(values, values, last.fit)[0], CLIP, residuals)
        residuals[np.isnan(residuals)] = 0
    bounds = -(np.arange(stretches + 1) * -count // stretches)
    lengths, squares = bounds[1:] - bounds[:-1], np.einsum("ij,ij->j", residuals, residuals)
    loss = np.sqrt(np.add.reduceat(squares, bounds[:-1], dtype=np.float64) / lengths)
    excess = np.maximum(loss - np.sort(loss)[stretches // 2], 0).astype(np.float32)
    trimmed = excess.copy()
    limits.trim(trimmed, episodes)
    return np.repeat(trimmed == excess, lengths)


def _scales(chosen: Floats, timeline: Floats, last: Structs) -> tuple[Structs, Floats]:
    """Start each channel's `FIT`. `last` is the one before, and `timeline` the whole window."""
    fits, coarseness = np.zeros(len(chosen), FIT), np.zeros(len(chosen), np.float32)
    _describe(np.sort(chosen, axis=1), timeline, last, fits, coarseness)
    return fits, coarseness


@entry
def _describe(
    ranked: Floats, timeline: Floats, last: Structs, fits: Structs, coarseness: Floats
) -> None:
    """`ranked` has each channel's values in order, with the gaps last."""
    for j in range(len(fits)):
        fit, values, present = fits[j], ranked[j], ranked.shape[1]
        while present and np.isnan(values[present - 1]):
            present -= 1
        fit.active = present >= max(min(FEWEST_VALUES, len(values) // 2), 1)
        spare = present // 200
        low, high = (values[spare], values[present - 1 - spare]) if present else (0.0, 0.0)
        share, centre = 1 / max(present, 1), 0.0
        for i in range(present):
            centre += min(max(values[i], low), high)
        centre /= max(present, 1)
        second = third = fourth = 0.0
        for i in range(present):
            away = min(max(values[i], low), high) - centre
            second, third, fourth = second + away**2, third + away**3, fourth + away**4
        deviation = np.sqrt(second * share)

        step, still = last[j].step if last[j].step > 0 else np.inf, 0
        for i in range(present - 1):
            rise = np.float64(values[i + 1]) - values[i]
            if 0 < rise < step:
                step = rise
            still += rise == 0
        fit.flat, step = fit.active and step == np.inf, 0 if step == np.inf else step
        # A channel that seldom leaves one value must not be surprised by its own smallest step.
        scale = max(deviation, step / 2, 1e-30) if fit.active and not fit.flat else 1
        fit.centre, fit.scale, fit.step, fit.low, fit.high = centre, scale, step, low, high
        coarseness[j] = (still * share) ** 4 * step / scale

        skew, kurtosis = third * share / deviation**3, fourth * share / deviation**4
        middle, shape = centre + deviation * skew / 2, kurtosis - skew**2
        fit.on = _on_above(timeline[j], middle, shape, last[j].on) if high > low else np.nan


@compiled
def _on_above(timeline: Floats, middle: float, shape: float, last: np.float32) -> float:
    """`middle`, if the channel has two states and goes to and fro between them, and else NaN.

    `shape` is the kurtosis less the squared skew: 1 for two values, 1.5 for a sine and 3 for noise.
    """
    if shape < (1.3 if np.isnan(last) else 1.6):  # so that it does not change its mind
        runs, state = 0, -1
        for value in timeline:
            if not np.isnan(value) and (value > middle) != state:
                runs, state = runs + 1, int(value > middle)
        if runs > 3:
            return middle
    return np.nan


def _filled(values: Floats, fit: Structs, reach: int) -> Floats:
    """The values, standardised and without gaps."""
    rows = np.empty_like(values)
    if _standardise(values, fit, reach, rows):
        partial = np.flatnonzero(np.isnan(rows).any(axis=0))
        rows[:, partial] = _redrawn(rows, partial)
    return rows


@entry
def _standardise(values: Floats, fits: Structs, reach: int, rows: Floats) -> bool:
    """Write them to `rows`, held to `reach` deviations. True if there is a gap."""
    gaps, most = False, np.float32(reach)
    for j in range(len(fits)):
        centre, scale, used = fits[j].centre, fits[j].scale, fits[j].active and not fits[j].flat
        for i in range(values.shape[1]):
            value = (values[j, i] - centre) / scale if used else ZERO
            rows[j, i] = most if value > most else -most if value < -most else value
            gaps |= np.isnan(value)
    return gaps


def _redrawn(rows: Floats, partial: Integers) -> Floats:
    """The `partial` rows, with each gap drawn from the normal distribution that the rest imply."""
    near, given = rows.clip(-CLIP, CLIP), rows.take(partial, 1)
    missing, drawn = np.isnan(given), near.take(partial, 1)
    near[:, partial] = drawn[missing] = 0
    sums, whole = near @ near.T, near.shape[1] - len(partial)
    # Moments from different rows do not fit together, so whole rows are better if there are enough.
    if whole >= FEWEST_VALUES + 2 * len(rows):
        moments = sums / whole
    else:
        known = (~missing).astype(np.float32)
        moments = (sums + drawn @ drawn.T) / np.maximum(whole + known @ known.T, 1)
    spectrum, axes, _ = lapack.ssyevd(moments, lower=True)
    axes /= np.sqrt(np.maximum(spectrum, 0.003))
    noise = np.random.default_rng(0).standard_normal(SWEEPS * np.count_nonzero(missing))
    records = np.ascontiguousarray(drawn.T)
    _gibbs(records, missing, axes @ axes.T, noise)
    return np.where(missing, records.T, given)


@entry
def _gibbs(
    records: Floats, missing: NDArray[np.bool_], precision: Floats, noise: NDArray[np.float64]
) -> None:
    """Draw each gap anew, given the rest of its record. Here a record is a row of the array."""
    used = 0
    for _ in range(SWEEPS):
        for j in range(len(precision)):
            for i in range(len(records)):
                if missing[j, i]:
                    pull = ZERO
                    for k in range(len(precision)):
                        pull += precision[j, k] * records[i, k]
                    own = precision[j, j]
                    records[i, j] += noise[used] / np.sqrt(own) - pull / own
                    used += 1
