"""Scoring pairs against a packed model."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.compiling import cached
from oddwatch.models.mmod.hull import (
    NO_ALLOCATION,
    find_nearest,
    gather,
    kernel,
    residual,
    solve_weights,
    write_keys,
)
from oddwatch.models.mmod.packed import (
    CROSS,
    DIRECTIONS,
    EX,
    EY,
    GAP,
    NEIGHBOURS,
    PARTS,
    Floats,
    unpack,
)

Values = NDArray[np.floating]
Span = tuple[int, int]

ODD = 3.5
"""The robust z past which a part counts as abnormal (Iglewicz and Hoaglin's rule)."""

FAR = 1e6
"""Coordinates are held to this many standard deviations, so that their squares stay finite."""

SAME = 1e-3
"""Coordinates this close differ only by rounding."""

NONE: Any = np.int64(0)  # for a plain 0, numba would compile another copy of what is called

SYSTEM = NEIGHBOURS * (NEIGHBOURS + 3)


class Verdict(IntEnum):
    """What is wrong with an odd pair."""

    BOTH = 0  # the paper's type A
    FIRST = 1  # type D, in the first feed
    SECOND = 2  # type D, in the second feed
    MISMATCH = 3  # types B and C: each feed is plausible alone


def verdict(parts: Values, threshold: float = ODD) -> Verdict:
    """Name the type of an odd pair from its four parts, which may be averages over an incident."""
    lesser, greater = sorted((parts[EX], parts[EY]))
    if greater <= threshold:
        return Verdict.MISMATCH
    # Near the threshold, one feed is not cleared for falling just short of the other.
    if lesser > min(threshold, greater / 2):
        return Verdict.BOTH
    return Verdict.FIRST if parts[EX] > parts[EY] else Verdict.SECOND


@cached()
def scratch_size(dx: int, dy: int, rows: int) -> int:
    """The length of the float32 array that `pair_parts` works in. A longer one will do."""
    return dx + dy + 2 * DIRECTIONS + SYSTEM + NEIGHBOURS * max(dx, dy) + 2 * rows


@kernel
def pair_parts(packed: Floats, x: Values, y: Values, scratch: Floats, out: Values) -> None:
    """Write the robust z of ex, ey, c and g for one finite pair into `out`. Allocates nothing."""
    _locate(packed, x, y, scratch)
    _measure(packed, (NONE, NONE), scratch, out)


@cached()
def table_parts(packed: Floats, x: Values, y: Values, skip: NDArray[np.int64]) -> Floats:
    """The parts of many pairs. Row `i` may not use the references in the range `skip[i]`."""
    model = unpack(packed)
    scratch = np.empty(scratch_size(model.dx, model.dy, model.references), np.float32)
    parts = np.empty((len(x), PARTS), np.float32)
    for i in range(len(x)):
        _locate(packed, x[i], y[i], scratch)
        _measure(packed, (skip[i, 0], skip[i, 1]), scratch, parts[i])
    return parts


@cached()
def own_references(packed: Floats, x: Values, y: Values) -> NDArray[np.int64]:
    """For each pair, the range that holds one reference equal to it, or an empty range."""
    model = unpack(packed)
    table = model.table.reshape(-1, model.references)
    point = np.empty(len(table), np.float32)
    skip = np.zeros((len(x), 2), np.int64)
    for i in range(len(x)):
        _locate(packed, x[i], y[i], point)
        for j in range(model.references):
            axis = 0
            while axis < len(point) and abs(table[axis, j] - point[axis]) < SAME:
                axis += 1
            if axis == len(point):
                skip[i, 0], skip[i, 1] = j, j + 1
                break
    return skip


@kernel
def _locate(packed: Floats, x: Values, y: Values, scratch: Floats) -> None:
    """Write the pair's coordinates at the start of `scratch`."""
    model = unpack(packed)
    dx, dy, k = model.dx, model.dy, model.k
    _project(x, model.scaler[: 3 * dx], model.map_x, scratch[: dx + k])
    _project(y, model.scaler[3 * dx :], model.map_y, scratch[dx + k : dx + dy + 2 * k])


# Without fastmath, which would add the two halves of a mean in float32.
@cached(**NO_ALLOCATION)
def _project(values: Values, scaler: Floats, linear: Floats, point: Floats) -> None:
    point[:] = 0
    for channel in range(len(scaler) // 3):
        origin = np.float64(scaler[3 * channel]) + np.float64(scaler[3 * channel + 1])
        z = np.float32(min(max((values[channel] - origin) * scaler[3 * channel + 2], -FAR), FAR))
        row = linear[channel * len(point) :]
        for axis in range(len(point)):
            point[axis] += z * row[axis]


@kernel
def _measure(packed: Floats, skip: Span, scratch: Floats, out: Values) -> None:
    """The parts of the pair whose coordinates are at the start of `scratch`."""
    model = unpack(packed)
    dx, dy, k = model.dx, model.dy, model.k
    a, u, b, v = (NONE, dx), (dx, dx + k), (dx + k, dx + k + dy), (dx + k + dy, dx + dy + 2 * k)
    point, work = scratch[: v[1]], scratch[v[1] :]
    ex, ey = _rebuild(model.table, point, (a, b), (a, b), skip, work)
    there, back = _rebuild(model.table, point, (u, v), (v, u), skip, work)
    out[EX], out[EY] = np.sqrt(ex), np.sqrt(ey)
    out[CROSS], out[GAP] = _disagreement(
        there * back, point[u[0] :], point[v[0] :], model.metric, k
    )
    for part in range(PARTS):
        out[part] = (out[part] - model.median[part]) / model.spread[part]


@kernel
def _rebuild(
    table: Floats,
    point: Floats,
    sources: tuple[Span, Span],
    targets: tuple[Span, Span],
    skip: Span,
    work: Floats,
) -> tuple[float, float]:
    """For each feed, find weights in its source coordinates, and their residual in its target."""
    n, m = len(table) // len(point), NEIGHBOURS
    nearest, weights, gram = (
        work[: 2 * m].view(np.uint32),
        work[2 * m : 3 * m],
        work[3 * m : SYSTEM],
    )
    keys, first, second = work[SYSTEM : SYSTEM + 2 * n].view(np.uint32), 0.0, 0.0
    for feed, (start, end) in enumerate(sources):
        write_keys(table[start * n : end * n], point[start:end], skip, keys[feed * n :][:n])
    find_nearest(keys[:n], keys[n:], nearest)
    for feed, (start, end) in enumerate(sources):
        own, edges = nearest[feed * m :], work[SYSTEM : SYSTEM + m * (end - start)]
        gather(table[start * n : end * n], point[start:end], own, edges)
        solve_weights(edges, gram, weights)
        if targets[feed][0] != start:
            start, end = targets[feed]
            gather(table[start * n : end * n], point[start:end], own, edges)
        first, second = second, residual(edges, weights)
    return first, second


@kernel
def _disagreement(
    cross: float, u: Floats, v: Floats, metric: Floats, k: int
) -> tuple[float, float]:
    """c and g: the squared cross residual and `|U - V|_M^2`, each over the pair's squared size.

    Sizes start at one direction's variance, or noise would pass for disagreement near the mean.
    """
    apart, size, metric_size = 0.0, 1.0, 1.0
    for i in range(k):
        size += u[i] * u[i] + v[i] * v[i]
        for j in range(k):
            weight = np.float64(metric[i * k + j])
            apart += weight * (u[i] - v[i]) * (u[j] - v[j])
            metric_size += weight * (u[i] * u[j] + v[i] * v[j])
    return np.sqrt(cross / size), np.sqrt(max(apart, 0.0) / max(metric_size, 1.0))
