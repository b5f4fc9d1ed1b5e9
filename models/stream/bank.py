"""Series of one shape, which one call of the record loop can serve."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np
from numba import typeof

from oddwatch.models.mmod.packed import PARTS
from oddwatch.models.mmod.score import scratch_size
from oddwatch.models.slots import Slots
from oddwatch.models.stream.loop import Options, Records, Scratch, advance
from oddwatch.models.stream.residuals import WORK_ROWS
from oddwatch.models.stream.state import (
    CHANNEL,
    FIT,
    FROZEN,
    LIVE,
    NEVER,
    PAIR_REFERENCES,
    PEAKS,
    SERIES,
    Arrays,
    Floats,
    Integers,
    Structs,
    network_for,
)
from oddwatch.models.stream.tuning import BASELINE

BANK_VALUES = 1 << 24
"""Banks never grow, so nothing is copied. Each has slots for about this many window values."""

BLANK_CHANNEL, BLANK_FIT, _BLANK_SERIES = (np.zeros(1, kind) for kind in (CHANNEL, FIT, SERIES))
BLANK_CHANNEL["peak"], BLANK_CHANNEL["limit"], BLANK_CHANNEL["value"] = -1, np.inf, np.nan
BLANK_CHANNEL["residual_age"], BLANK_CHANNEL["damping"] = BASELINE, 1
BLANK_FIT["scale"], BLANK_FIT["sharpness"], BLANK_FIT["on"] = 1, 1, np.nan
_BLANK_SERIES[["next_switch", "next_check", "check_by"]] = NEVER


@cache
def slot_bytes(width: int, window: int) -> int:
    """The memory that a series of this shape can come to take."""
    return sum(array.nbytes for array in Arrays.empty(1, width, 0, window))


class Bank:
    def __init__(self, options: Options, window: int, tuning: Structs) -> None:
        width, split = options.network.inputs, options.split
        self.capacity, self.slots = max(BANK_VALUES // (width * window), 1), Slots()
        self.options, self.arrays = options, Arrays.empty(self.capacity, width, split, window)
        work = np.zeros((WORK_ROWS, max(*options.network, PEAKS)), np.float32)
        pair = PARTS + scratch_size(split, width - split, PAIR_REFERENCES) if split else 0
        self._fixed = (
            self.arrays,
            options,
            tuning,
            Scratch(np.zeros(1, SERIES), np.zeros(width, CHANNEL), work),
            np.zeros(pair, np.float32) if split else None,
        )
        self._advance: Callable[..., None] | None = None

    def take(self) -> int:
        """A free slot, blank but for the arrays that are read only where they were written."""
        slot, arrays = self.slots.take_one(), self.arrays
        arrays.series[slot], arrays.channels[slot] = _BLANK_SERIES, BLANK_CHANNEL
        arrays.fit[slot], arrays.watches[slot]["on"] = BLANK_FIT, False
        return slot

    def advance(self, rows: Records, order: Integers, tasks: Integers) -> None:
        """The arrays must be contiguous: their types are looked at only once, as that is slow."""
        if not self._advance:
            types = tuple(map(typeof, (*self._fixed, rows, order, tasks)))
            run, fixed = cast(Any, advance).compile(types), self._fixed
            # In a function, where river's measure of a model's memory does not follow it.
            self._advance = lambda *given: run(*fixed, *given)
        self._advance(rows, order, tasks)


def widen(old: Arrays, source: int, new: Arrays, target: int, places: Integers) -> None:
    """Copy a series so that its channels land in `places`. It scores as it did before."""
    state, width = old.series[source, 0], new.channels.shape[1]
    new.series[target], new.channels[target, places] = state, old.channels[source]
    new.watches[target, places] = old.watches[source]
    rows = min(state["learned"], old.window.shape[1])
    new.window[target, :rows] = widened(old.window[source, :rows], places, width)
    new.window_time[target, :rows] = old.window_time[source, :rows]
    if not state["ready"]:
        return
    new.peaks[target, places], new.trace_time[target] = old.peaks[source], old.trace_time[source]
    new.trace[target], square = widened(old.trace[source], places, width), np.ix_(places, places)
    new.drift[target] = 0
    new.drift[target][square] = old.drift[source]
    for model in (LIVE, FROZEN) if state["frozen"] else (LIVE,):
        here, there = (source, model), (target, model)
        new.fit[there][places] = old.fit[here]
        new.fit[there]["pair_unit"] = 0  # MMOD comes back with the next model
        new.pull[there], new.precision[there] = 0, np.eye(width)
        new.pull[there][square], new.precision[there][square] = old.pull[here], old.precision[here]
        new.weights[there] = network_for(width).embed(
            network_for(len(places)), old.weights[here], places
        )
        if old.fit[here]["timed"].any():
            new.calendar[there] = widened(old.calendar[here], places, width)


def widened(values: Floats, places: Integers, width: int) -> Floats:
    """The values with their channels in `places`, and the other channels missing."""
    wide = np.full((*values.shape[:-1], width), np.nan, np.float32)
    wide[..., places] = values
    return wide
