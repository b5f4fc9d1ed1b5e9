"""A bank with its free slots, and the move of a series to a wider one."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from oddwatch.models.mmod.packed import PARTS
from oddwatch.models.mmod.score import scratch_size
from oddwatch.models.stream.forward import SCRATCH_ROWS
from oddwatch.models.stream.loop import Options, Rows, advance
from oddwatch.models.stream.state import PAIR_REFERENCES, Bank, Floats, Records, network_for
from oddwatch.models.stream.window import touched

BANK_VALUES = 1 << 24
"""Banks never grow, so nothing is copied. Each has slots for about this many window values."""


class Shelf:
    """Series of one shape, which one call of the record loop can serve."""

    def __init__(self, options: Options, window: int, tuning: Records) -> None:
        width, split = options.network.inputs, options.split
        slots = max(BANK_VALUES // (width * window), 1)
        self.options, self.bank = options, Bank.empty(slots, width, split, window)
        self.free = list(range(slots))[::-1]
        self._tuning = tuning
        self._scratch = np.zeros((SCRATCH_ROWS, max(options.network)), np.float32)
        pair = PARTS + scratch_size(split, width - split, PAIR_REFERENCES)
        self._pair_scratch = np.zeros(pair, np.float32) if split else None

    def take(self) -> int:
        """A free slot, blank but for its windows, which are read only where they were written."""
        slot = self.free.pop()
        for name in "series", "channels", "limits", "fit", "pair_parts":
            getattr(self.bank, name)[slot].view(np.uint8)[:] = 0
        return slot

    def advance(self, rows: Rows, order: NDArray[np.int64], tasks: NDArray[np.int64]) -> None:
        advance(*self._arguments(rows, order, tasks))

    def bind(
        self, rows: Rows, order: NDArray[np.int64], tasks: NDArray[np.int64]
    ) -> Callable[[], None]:
        """`advance` on these very arrays, without checking their types again at every call."""
        arguments = self._arguments(rows, order, tasks)
        return partial(cast(Any, advance).compile(tuple(map(typeof, arguments))), *arguments)

    def _arguments(self, *given: Any) -> tuple[Any, ...]:
        return self.bank, self.options, self._tuning, *given, self._scratch, self._pair_scratch

    def changing(self, slot: int) -> list[memoryview]:
        """All that a record can change of a series that is not learning."""
        bank = self.bank
        arrays = bank.series, bank.channels, bank.fit, bank.pair_parts
        return [array[slot].view(np.uint8).data for array in arrays]


def widen(old: Bank, source: int, new: Bank, target: int, places: NDArray[np.int64]) -> None:
    """Copy a series so that its channels land in `places`. It scores as it did before."""
    new.series[target], new.limits[target] = old.series[source], old.limits[source]
    new.limits[target]["split"] = 0  # MMOD comes back with the next model
    new.channels[target, places], new.fit[target, places] = old.channels[source], old.fit[source]
    new.window_order[target] = old.window_order[source]
    for name, rows in ("window", "learned"), ("episode", "set_aside"):
        wide, narrow = getattr(new, name)[target], getattr(old, name)[source]
        used = touched(len(wide), old.series[source, 0][rows])
        wide[used] = widen_blocks(narrow[used], places, wide.shape[-1])
    if not old.series[source, 0]["ready"]:
        return
    for wide, narrow in (
        (new.precision, old.precision),
        (new.residual_precision, old.residual_precision),
    ):
        wide[target] = np.eye(wide.shape[-1])
        wide[target][np.ix_(places, places)] = narrow[source]

    new.weights[target] = 0
    layers = zip(_layers(old, source), _layers(new, target), strict=True)
    for depth, (narrow, wide) in enumerate(layers):
        inputs = places if depth == 0 else np.arange(len(narrow) - 1)
        outputs = places if depth == 3 else np.arange(narrow.shape[1])
        wide[np.ix_(np.append(inputs, -1), outputs)] = narrow


def widen_blocks(blocks: Floats, places: NDArray[np.int64], width: int) -> Floats:
    """The blocks with their channels in `places`, and the other channels missing."""
    wide = np.full((*blocks.shape[:2], width), np.nan, np.float32)
    wide[:, :, places] = blocks
    return wide


def _layers(bank: Bank, slot: int) -> list[Floats]:
    return network_for(bank.fit.shape[1]).split(bank.weights[slot])
