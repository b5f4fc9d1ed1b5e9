"""The paper's W, made local and convex: a row as a mixture of its nearest reference rows.

A table is flat, `[coordinate, reference]`, so that a distance is a few vector instructions.
Nothing here allocates.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.compiling import cached
from oddwatch.models.mmod.packed import NEIGHBOURS, Floats

Keys = NDArray[np.uint32]

RIDGE = np.float32(0.1)
"""Added to the neighbours' Gram matrix, once that has a mean diagonal of 1."""

INDEX_BITS = 13
MAX_REFERENCES = 1 << INDEX_BITS
INDEX = np.uint32(MAX_REFERENCES - 1)
FARTHEST = np.uint32(np.iinfo(np.int32).max)
TINY = np.float32(1e-20)

NO_ALLOCATION: dict[str, Any] = {"_nrt": False}
"""Without numba's runtime a slice costs no reference count, and allocating fails to compile."""

kernel = cached(fastmath=True, error_model="numpy", **NO_ALLOCATION)


@kernel
def write_keys(table: Floats, query: Floats, skip: tuple[int, int], keys: Keys) -> None:
    """Write a key for each reference, which orders them by distance. Those in `skip` come last."""
    n, distance = len(keys), keys.view(np.float32)
    for axis in range(len(query)):
        column, at = table[axis * n : (axis + 1) * n], query[axis]
        for i in range(n):
            so_far = distance[i] if axis else np.float32(0)
            distance[i] = so_far + (column[i] - at) * (column[i] - at)
    # Non-negative floats order as their bits do. The lowest bits give way to the index.
    for i in range(n):
        keys[i] = (keys[i] & ~INDEX) | np.uint32(i)
    keys[skip[0] : skip[1]] = FARTHEST


@kernel
def find_nearest(first: Keys, second: Keys, nearest: Keys) -> None:
    """Write the indices of the nearest references by the first keys, and then by the second.

    A heap would mispredict a branch at most steps, so each is found by a pass over all keys, in
    which those below a floor wrap around to the top. One search alone would mostly wait.
    """
    floor = other_floor = np.uint32(0)
    for j in range(NEIGHBOURS):
        low = other_low = FARTHEST
        for i in range(len(first)):
            low = min(low, np.uint32(first[i] - floor))
            other_low = min(other_low, np.uint32(second[i] - other_floor))
        nearest[j], nearest[NEIGHBOURS + j] = (
            (floor + low) & INDEX,
            (other_floor + other_low) & INDEX,
        )
        floor, other_floor = np.uint32(floor + low + 1), np.uint32(other_floor + other_low + 1)


@kernel
def gather(table: Floats, query: Floats, nearest: Keys, edges: Floats) -> None:
    """Write E, the neighbours less the query, as `[coordinate, neighbour]`."""
    n = len(table) // len(query)
    for axis in range(len(query)):
        column, edge = table[axis * n : (axis + 1) * n], edges[axis * NEIGHBOURS :]
        for j in range(NEIGHBOURS):
            edge[j] = column[nearest[j]] - query[axis]


@kernel
def solve_weights(edges: Floats, gram: Floats, weights: Floats) -> None:
    """Solve `(G / mean(diag G) + RIDGE I) w = 1` for `G = EE'`, clip at 0 and normalise."""
    m = NEIGHBOURS
    for i in range(m * m):
        gram[i] = 0
    for axis in range(len(edges) // m):
        edge = edges[axis * m :]
        for i in range(m):
            at = edge[i]
            for j in range(m):
                if j <= i:
                    gram[i * m + j] += at * edge[j]
    trace = TINY
    for i in range(m):
        trace += gram[i * m + i]
    for i in range(m):
        gram[i * m + i] += RIDGE * trace / np.float32(m)
        weights[i] = trace

    # The matrix is positive definite, so elimination needs no pivoting. Every loop has a fixed
    # length and a test inside, so that the compiler unrolls them all.
    for i in range(m):
        inverse = gram[i * m + i] = np.float32(1) / gram[i * m + i]
        for row in range(m):
            if row > i:
                factor = gram[row * m + i] * inverse
                weights[row] -= factor * weights[i]
                for j in range(m):
                    if i < j <= row:
                        gram[row * m + j] -= factor * gram[j * m + i]
    for back in range(m):
        i = m - 1 - back
        weight = weights[i] = weights[i] * gram[i * m + i]
        for j in range(m):
            if j < i:
                weights[j] -= gram[i * m + j] * weight

    total = np.float32(0)
    for i in range(m):
        weights[i] = max(weights[i], np.float32(0))
        total += weights[i]
    for i in range(m):
        weights[i] /= total


@kernel
def residual(edges: Floats, weights: Floats) -> float:
    """The distance from the query to the mixture of its neighbours."""
    total = 0.0
    for start in range(0, len(edges), NEIGHBOURS):
        edge, miss = edges[start:], np.float32(0)
        for j in range(NEIGHBOURS):
            miss += edge[j] * weights[j]
        total += float(miss * miss)
    return np.sqrt(total)
