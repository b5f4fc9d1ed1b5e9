"""A bank with its free slots, and the move of a series to a wider one."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.mmod.score import scratch_size
from oddwatch.models.stream.forward import SCRATCH_ROWS
from oddwatch.models.stream.loop import SLOT, Options, Rows, advance
from oddwatch.models.stream.state import NEVER, PAIR_REFERENCES, Bank, Floats, Records, network_for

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
        changing = self.bank.series, self.bank.channels, self.bank.fit, self.bank.pair_parts
        self._changing = [
            array.view(np.uint8) for array in changing
        ]  # bytes copy faster than records
        self._scratch = np.zeros((SCRATCH_ROWS, max(options.network)), np.float32)
        pair = 4 + scratch_size(split, width - split, PAIR_REFERENCES) if split else 0
        self._pair_scratch = np.zeros(pair, np.float32)

    def take(self) -> int:
        """A free slot, blank but for its windows, which are read only where they were written."""
        slot = self.free.pop()
        for array in (*self._changing, self.bank.limits):
            array[slot] = 0
        return slot

    def advance(self, rows: Rows, order: NDArray[np.int64], tasks: NDArray[np.int64]) -> None:
        advance(
            self.bank,
            self.options,
            self._tuning,
            rows,
            order,
            tasks,
            self._scratch,
            self._pair_scratch,
        )

    def try_out(self, rows: Rows, order: NDArray[np.int64], task: NDArray[np.int64]) -> None:
        """Like `advance` for one row, but leaving the series as it was."""
        slot = task[0, SLOT]
        saved = [array[slot].copy() for array in self._changing]
        # A series that waits for a model writes nothing to its windows.
        state = self.bank.series[slot, 0]
        state["next_switch"], state["hushed"] = min(state["next_switch"], NEVER - 1), True
        self.advance(rows, order, task)
        for array, before in zip(self._changing, saved, strict=True):
            array[slot] = before


def widen(old: Bank, source: int, new: Bank, target: int, places: NDArray[np.int64]) -> None:
    """Copy a series so that its channels land in `places`. It scores as it did before."""
    new.series[target], new.limits[target] = old.series[source], old.limits[source]
    new.limits[target]["split"] = 0  # MMOD comes back with the next model
    new.channels[target, places], new.fit[target, places] = old.channels[source], old.fit[source]
    new.window_order[target] = old.window_order[source]
    for wide, narrow in (new.window, old.window), (new.episode, old.episode):
        wide[target] = widen_blocks(narrow[source], places, wide.shape[-1])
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
        wide[np.ix_([*inputs, -1], outputs)] = narrow


def widen_blocks(blocks: Floats, places: NDArray[np.int64], width: int) -> Floats:
    """The blocks with their channels in `places`, and the other channels missing."""
    wide = np.full((*blocks.shape[:2], width), np.nan, np.float32)
    wide[:, :, places] = blocks
    return wide


def _layers(bank: Bank, slot: int) -> list[Floats]:
    """Views of each layer's matrix, with its biases as the last row."""
    layers = network_for(bank.fit.shape[1]).layers
    parts = np.split(bank.weights[slot], np.cumsum([(i + 1) * o for i, o in layers[:-1]]))
    return [part.reshape(-1, outputs) for part, (_, outputs) in zip(parts, layers, strict=True)]
