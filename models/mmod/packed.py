"""A fitted MMOD as one flat float32 array, so that thousands fit in one matrix.

In order: the header; each part's median and spread; each channel's scaler; the two maps from a
standardised feed to its coordinates; the metric; the reference rows, one coordinate after another.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]

PARTS = 4
"""ex, ey, c and g: each feed's own residual, the cross residual, and the disagreement."""
EX, EY, CROSS, GAP = range(PARTS)

DIRECTIONS = 16
"""The most directions that the shared space has: the paper's k."""

NEIGHBOURS = 10
"""The reference rows that a pair is rebuilt from."""

HEADER = 4


class Model(NamedTuple):
    """Flat views of a packed model. A pair's coordinates are a, U, b and V, end to end."""

    dx: int
    dy: int
    k: int
    references: int
    median: Floats  # [PARTS]
    spread: Floats  # [PARTS]
    scaler: Floats  # [dx + dy, 3]: two floats that sum to the mean, and 1 / deviation
    map_x: Floats  # [dx, dx + k]: from x to a and U
    map_y: Floats  # [dy, dy + k]: from y to b and V
    metric: Floats  # [k, k]: M, as it applies to U and V
    table: Floats  # [dx + dy + 2k, references]


def packed_size(dx: int, dy: int, rows: int) -> int:
    """The length of a model of `dx` and `dy` channels with at most `rows` reference rows."""
    k = min(DIRECTIONS, dx, dy)
    maps = dx * (dx + k) + dy * (dy + k)
    return HEADER + 2 * PARTS + 3 * (dx + dy) + maps + k * k + (dx + dy + 2 * k) * rows


def check_packed(packed: Floats, dx: int, dy: int) -> None:
    """Refuse a damaged model, because the kernels trust the header and check no index."""
    shape, references = packed[: HEADER - 1].tolist(), packed[HEADER - 1]
    whole = references >= NEIGHBOURS and packed_size(dx, dy, int(references)) <= len(packed)
    if shape != [dx, dy, min(DIRECTIONS, dx, dy)] or not whole:
        raise ValueError(f"This is not a whole MMOD model of {dx} and {dy} channels.")


@njit(cache=True, nogil=True, inline="always")
def unpack(packed: Floats) -> Model:
    """Name the pieces of a packed model, without copying."""
    dx, dy, k, references = int(packed[0]), int(packed[1]), int(packed[2]), int(packed[3])
    spread = HEADER + PARTS
    scaler = spread + PARTS
    map_x = scaler + 3 * (dx + dy)
    map_y = map_x + dx * (dx + k)
    metric = map_y + dy * (dy + k)
    table = metric + k * k
    return Model(
        dx,
        dy,
        k,
        references,
        packed[HEADER:spread],
        packed[spread:scaler],
        packed[scaler:map_x],
        packed[map_x:map_y],
        packed[map_y:metric],
        packed[metric:table],
        packed[table : table + (dx + dy + 2 * k) * references],
    )
