"""Fitting MMOD to a window of pairs, with the worst of them trimmed."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.mmod.hull import MAX_REFERENCES
from oddwatch.models.mmod.packed import DIRECTIONS, HEADER, Floats, packed_size, unpack
from oddwatch.models.mmod.score import Values, table_parts
from oddwatch.models.mmod.solver import Matrix, Moments, Solution, iterate

MIN_ROWS = 32
"""With fewer, a row could be left without ten neighbours once half are trimmed."""

TRIM = 0.25
MAX_TRIM = 0.5

READMIT = 4.0
"""Trimmed rows under this score return. It is generous: the fit that judges them lacks them."""

ITERATIONS = 0
"""Rounds of the paper's solver after the closed form. More were measured to detect no better."""

SHRINKAGE = 0.03
"""Whitening stops short, so that duplicate channels do not magnify rounding."""

METRIC_RIDGE = 1e-3
MIN_WEIGHT = 1e-3

APART = 0.1
"""A row's neighbours must be this share of the window away, or a lasting fault explains itself."""

SAMPLE = 2
"""Rows that are judged for each reference row kept. Scoring them is nearly all of a fit's cost."""

MIN_OWN_SPREAD = 0.1
MIN_SHARED_SPREAD = 0.01
"""A lone channel, or rows that repeat, leave most residuals at 0. The first floor is
for one channel, and falls with the root of their number, as a real spread does."""

NORMAL_QUARTILE = 0.6745
TINY = 1e-6


def fit_packed(
    x: Values,
    y: Values,
    order: NDArray[np.integer],
    rows: int,
    *,
    trim: float = TRIM,
    iterations: int = ITERATIONS,
    still_step: float = np.inf,
) -> Floats:
    """Fit a model of at most `rows` reference rows to the finite pairs `x[i]`, `y[i]`.

    `order` is each row's place in time. A long window is thinned evenly to `SAMPLE * rows` rows.
    `still_step` is the resolution assumed for a channel that never moved; by default such a
    channel is ignored. The same arguments give the same bits.
    """
    if len(x) < MIN_ROWS:
        raise ValueError(f"MMOD needs at least {MIN_ROWS} pairs, but n_samples = {len(x)}.")
    if not MIN_ROWS <= rows <= MAX_REFERENCES:
        raise ValueError(f"MMOD keeps {MIN_ROWS} to {MAX_REFERENCES} reference rows, not {rows}.")
    if not 0 <= trim <= MAX_TRIM:
        raise ValueError(f"trim must be between 0 and {MAX_TRIM}, not {trim}.")
    sample = _thin(np.argsort(order, kind="stable"), SAMPLE * rows)
    x, y = (np.ascontiguousarray(feed[sample], np.float64) for feed in (x, y))
    step = _resolution(np.hstack([x, y]), still_step)
    everything = np.arange(len(x))
    reach = int(APART * len(x))

    def fit(kept: NDArray[np.intp]) -> tuple[Floats, Floats]:
        references = _thin(kept, rows)
        packed = _pack(x, y, step, kept, references, rows, iterations)
        skip = np.searchsorted(references, everything[:, None] + [1 - reach, reach])
        return packed, _calibrate(packed, table_parts(packed, x, y, skip), kept)

    packed, scores = fit(everything)
    if trim:
        count = len(x) - int(trim * len(x))
        packed, scores = fit(np.sort(np.argsort(scores, kind="stable")[:count]))
        # The second fit lacks the healthy tails as well as the outliers. Let the tails back in.
        packed, _ = fit(np.flatnonzero(scores <= max(np.sort(scores)[count - 1], READMIT)))
    return packed


def shared_space(a: Matrix, b: Matrix, iterations: int) -> Solution:
    """A, B and M for whitened feeds: the closed form, then rounds of the paper's solver."""
    n, k = len(a), min(DIRECTIONS, a.shape[1], b.shape[1])
    cross = a.T @ b / n
    left, _, right = np.linalg.svd(cross, full_matrices=False)
    A, B = left[:, :k], right[:k].T
    u, v = a @ A, b @ B
    apart = u / _deviation(u) - v / _deviation(v)
    M = np.linalg.inv(apart.T @ apart / n + METRIC_RIDGE * np.eye(k))
    solution = Solution(A, B, M / np.trace(M))
    for _ in range(iterations):
        solution = iterate(Moments(a.T @ a / n, b.T @ b / n, cross), solution)
    return solution


def whitener(z: Matrix) -> Matrix:
    """The map that whitens standardised rows."""
    correlation = (1 - SHRINKAGE) * (z.T @ z) / len(z)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    return (vectors / np.sqrt(values)) @ vectors.T


def _pack(
    x: Matrix,
    y: Matrix,
    step: Matrix,
    kept: NDArray[np.intp],
    references: NDArray[np.intp],
    rows: int,
    iterations: int,
) -> Floats:
    """The model of the kept rows. Until it is calibrated, its parts come out raw."""
    dx, dy = x.shape[1], y.shape[1]
    both = np.hstack([x[kept], y[kept]])
    mean = both.mean(axis=0)
    # No channel is known more finely than its rounding, whose variance is step^2 / 12.
    gain = 1 / np.maximum(both.std(axis=0), step / np.sqrt(12))
    z = (both - mean) * gain
    white_x, white_y = whitener(z[:, :dx]), whitener(z[:, dx:])
    a, b = z[:, :dx] @ white_x, z[:, dx:] @ white_y

    A, B, M = shared_space(a, b, iterations)
    A, B = A / _deviation(a @ A), B / _deviation(b @ B)
    # A direction counts by the share of its variance that the other feed explains.
    weight = np.maximum(np.mean((a @ A) * (b @ B), axis=0) ** 2, MIN_WEIGHT)
    A, B = A * weight, B * weight
    table = np.hstack([a, a @ A, b, b @ B])[np.searchsorted(kept, references)]

    packed = np.zeros(packed_size(dx, dy, rows), np.float32)
    packed[:HEADER] = dx, dy, len(M), len(references)
    model = unpack(packed)
    coarse = mean.astype(np.float32)
    model.spread[:] = 1
    model.scaler[:] = np.column_stack([coarse, mean - coarse, gain]).ravel()
    model.map_x[:] = np.hstack([white_x, white_x @ A]).ravel()
    model.map_y[:] = np.hstack([white_y, white_y @ B]).ravel()
    model.metric[:] = (M / np.sum(M * M) / np.outer(weight, weight)).ravel()
    model.table[:] = table.T.ravel()
    return packed


def _calibrate(packed: Floats, raw: Floats, kept: NDArray[np.intp]) -> Floats:
    """Store the median and spread of the kept rows' parts, and give every row's score."""
    model = unpack(packed)
    # Not the MAD, which is 0 for a machine that stands still half of the time.
    model.median[:], upper = np.sort(raw[kept], axis=0)[[len(kept) // 2, len(kept) * 3 // 4]]
    floor = [*MIN_OWN_SPREAD / np.sqrt([model.dx, model.dy]), MIN_SHARED_SPREAD, MIN_SHARED_SPREAD]
    model.spread[:] = np.maximum((upper - model.median) / NORMAL_QUARTILE, floor)
    return np.max((raw - model.median) / model.spread, axis=1)


def _resolution(values: Matrix, still_step: float) -> Matrix:
    """The smallest difference between two readings of each channel."""
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    step = np.min(gaps, axis=0, where=gaps > 0, initial=np.inf)
    return np.where(np.isfinite(step), step, still_step)


def _deviation(centred: Matrix) -> Matrix:
    return np.sqrt(np.mean(centred * centred, axis=0)) + TINY


def _thin(indices: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    count = min(most, len(indices))
    return indices[np.arange(count) * len(indices) // count]
