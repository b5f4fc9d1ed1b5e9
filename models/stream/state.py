"""Where a series' state lives: one slot in each array of a bank."""

import math
import mmap
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.models.mmod.packed import packed_size
from oddwatch.models.network import Network

Record = Any  # one element of a structured array
Records = NDArray[Any]
Floats = NDArray[np.float32]

# Reference counting costs more than the arithmetic here, and these functions allocate nothing.
_jit = partial(njit, error_model="numpy", fastmath={"contract", "reassoc"}, _nrt=False)
compiled = _jit(cache=True, nogil=True)
inlined = _jit(inline="always")

NEVER = np.iinfo(np.int64).max
BLOCK = 4
"""The window is kept in blocks of this many consecutive records, followed by two more rows."""
SMOOTH, ACTIVITY = BLOCK, BLOCK + 1
"""Those rows: each channel's running mean and running step size at the block's end."""
EPISODE_BLOCKS = 64
"""How much of an open incident is set aside, in case it turns out to be normal."""
PAIR_REFERENCES = 256
"""The rows that MMOD searches for neighbours."""


def _record(**names: str) -> np.dtype[Any]:
    return np.dtype([(name, kind) for kind, text in names.items() for name in text.split()], True)


SERIES = _record(
    # Counts of records: in time order, late in a row, and from one feed alone in a row.
    i8="count late_run unpaired_run "
    # Counts at which a retrain is asked for, was asked for, and is switched in.
    "next_request requested_at next_switch "
    # Rows in the window, those of them on probation, and rows in the episode.
    "learned probation set_aside "
    # Records of the open incident: all, calm in a row, large, and since its last update.
    "age calm over strong since_update "
    "latest anomaly_since drift_since",  # times
    # The last record's score, and what `judge` reads beside it; then running means.
    f4="score size spike strain rest pair trend lingering pair_strain",
    # It has a model; has rows that the model has not seen; waits for a lesson to be learned.
    b1="ready untrained hushed alerting drifting open firm critical displaced strained",
)
CHANNEL = _record(
    f8="origin reading before",
    i8="reading_time seen restarted rises changes run longest_run stuck_run gone jumped calm step_records",
    # Less the origin: the record's value, the same within reach, and its running means.
    f4="value last activity smooth creep slow offset baseline baseline_spread "
    # In deviations.
    "standard filled level step strain blame",
    # An incident names a channel; once it is also known, the others are judged without it.
    b1="fell counter held stepped named known stuck drifted",
)
LIMITS = _record(f4="threshold trust spike residual_unit pair_unit", i4="split")
FIT = _record(
    f4="centre scale step strain_limit level_spread wander bias activity_centre activity_spread",
    b1="active flat",
)


class Model(NamedTuple):
    """All that a retrain produces."""

    limits: Records
    fit: Records
    weights: Floats
    residual_precision: Floats
    precision: Floats
    pair: Floats


class Bank(NamedTuple):
    """The state of many series of one shape. The first axis of each array is the slot."""

    series: Records
    channels: Records
    window: Floats
    window_order: NDArray[np.int64]  # each block's record count
    episode: Floats
    pair_parts: Floats
    limits: Records
    fit: Records
    weights: Floats
    residual_precision: Floats
    precision: Floats
    pair: Floats

    @classmethod
    def empty(cls, slots: int, width: int, split: int, window: int) -> Self:
        """For series of `width` channels, of which the first `split` are a pair's first feed."""
        pair = packed_size(split, width - split, PAIR_REFERENCES) if split else 0
        blocks = window // (2 * BLOCK) * 2
        return cls(
            series=_zeros((slots, 1), SERIES),
            channels=_zeros((slots, width), CHANNEL),
            window=_zeros((slots, blocks, BLOCK + 2, width)),
            window_order=_zeros((slots, blocks), np.int64),
            episode=_zeros((slots, EPISODE_BLOCKS, BLOCK + 2, width)),
            pair_parts=_zeros((slots, 4)),
            limits=_zeros((slots, 1), LIMITS),
            fit=_zeros((slots, width), FIT),
            weights=_zeros((slots, network_for(width).size)),
            residual_precision=_zeros((slots, width, width)),
            precision=_zeros((slots, width, width)),
            pair=_zeros((slots, pair)),
        )


def network_for(width: int) -> Network:
    """Wide enough to bend, with a code too narrow to copy the input."""
    return Network(width, min(max(2 * width, 8), 32), max(round(math.sqrt(width)), 1))


def _zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    """Zeros that take memory only once written, unlike NumPy's, which asks for huge pages."""
    size = math.prod(shape)
    pages = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, size).reshape(shape)
