"""The window: a ring of the latest records, then a uniform sample of those that left the ring.

Both halves are made of blocks. The episode, which holds an incident's records, is a small window.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from oddwatch.models.stream.state import ACTIVITY, BLOCK, SMOOTH, Floats, Record, Records, compiled

PROBATION = 4
"""The newest blocks are taken back if an incident opens, since a fault starts before it shows."""
MEMORY = 1 << 18
"""The sample fades once this many blocks have passed: a million records, twelve days at 1 Hz."""


@compiled
def add(window: Floats, order: NDArray[np.int64], rows: int, count: int, channels: Records) -> None:
    """Write the channels' values as row number `rows`, noting `count` in `order` if it has room."""
    half = len(window) // 2
    block, row = divmod(rows, BLOCK)
    place = block % half
    for j in range(len(channels)):
        channel = channels[j]
        absent = channel.gone or channel.idle or (channel.stuck and not channel.held)
        window[place, row, j] = np.nan if absent else channel.value
        window[place, SMOOTH, j] = np.nan if absent else channel.smooth
        window[place, ACTIVITY, j] = np.nan if absent else channel.activity
    if row < BLOCK - 1:
        return
    if len(order):
        order[place] = count

    # The block that leaves is the one just past the room that a probation may need.
    leaving = block + PROBATION + 1 - half
    if leaving < 0:
        return
    target = leaving if leaving < half else _scramble(leaving) % min(leaving + 1, MEMORY)
    if target < half:
        for i in range(BLOCK + 2):
            for j in range(len(channels)):
                window[half + target, i, j] = window[leaving % half, i, j]
        if len(order):
            order[half + target] = order[leaving % half]


@register_jitable
def take_back(series: Record) -> None:
    """Unlearn the records that are still on probation."""
    series["learned"] -= series["probation"]
    series["probation"] = 0


@compiled
def _scramble(number: int) -> int:
    """A fixed stand-in for a random number, so that a replay samples the same blocks."""
    number = (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF
    number = (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return number ^ number >> 16


def filled(blocks: int, rows: int) -> NDArray[np.int64]:
    """The places of a window's whole blocks after `rows` rows: the sample, then the ring."""
    half, left = blocks // 2, _left(blocks, rows)
    return np.concatenate(
        [half + np.arange(min(left, half)), np.arange(left, rows // BLOCK) % half]
    )


def _left(blocks: int, rows: int) -> int:
    """How many blocks have left the ring."""
    return max(rows // BLOCK + PROBATION + 1 - blocks // 2, 0)


def touched(blocks: int, rows: int) -> NDArray[np.int64]:
    """Every place that may yet be read: `filled`, the block in progress, and any taken back."""
    half = blocks // 2
    ring, sample = min(rows // BLOCK + 1, half), min(_left(blocks, rows), half)
    return np.concatenate([np.arange(ring), half + np.arange(sample)])


def resize(blocks: int, rows: int, new_blocks: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Which places of a window to copy, and to where, to fill a window of another size."""
    old = filled(blocks, rows)
    kept = min(len(old), new_blocks - PROBATION - 1)
    return old[np.arange(kept) * len(old) // max(kept, 1)], filled(new_blocks, BLOCK * kept)
