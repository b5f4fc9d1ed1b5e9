"""Where a series' state lives: one slot in each array of a bank."""

import math
import mmap
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.models.compiling import cached
from oddwatch.models.mmod.packed import packed_size
from oddwatch.models.network import Network

Record = Any  # one element of a structured array
Records = NDArray[Any]
Floats = NDArray[np.float32]

# Reference counting costs more than the arithmetic here, and these functions allocate nothing.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "_nrt": False,
}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
entry = cached(**_OPTIONS)
"""For a function that Python calls."""
compiled = njit(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)
"""For one that only compiled code calls."""

ZERO, ONE = np.float32(0), np.float32(1)
"""In compiled code a plain 0 or 1 would turn the sum around it into float64, which is slower."""
NEVER = np.iinfo(np.int64).max
BLOCK = 4
"""The window is kept in blocks of this many consecutive records, followed by two more rows."""
SMOOTH, ACTIVITY = BLOCK, BLOCK + 1
"""Those rows: each channel's running mean and running step size at the block's end."""
EPISODE_BLOCKS = 64
"""How much of an open incident is set aside, in case it turns out to be normal."""
PAIR_REFERENCES = 256
"""The rows that MMOD searches for neighbours."""


def _record(**names: list[str]) -> np.dtype[Any]:
    """A record type from lines of field names, by type."""
    fields = [(name, kind) for kind, lines in names.items() for name in " ".join(lines).split()]
    return np.dtype(fields, align=True)


SERIES = _record(
    i8=[
        "count",  # records in time order
        "odd_run late_run unpaired_run",  # recent ones: past the threshold, late, of one feed
        "next_request requested_at next_switch",  # counts that time a retrain
        "learned probation set_aside",  # rows: in the window, its newest, in the episode
        "age calm over strong since_update",  # the open incident's: all, calm, odd, large
        "latest anomaly_since drift_since",  # times
    ],
    f4=[
        "score size level spike strain rest pair",  # of the last record; see `score`
        "trend lingering pair_strain",  # running means
    ],
    b1=[
        "ready untrained hushed",  # it has a model; rows new to it; waits for a lesson's model
        "alerting drifting open",  # any incident is open; a drift is; an anomaly is
        "firm critical displaced strained",  # what the open anomaly has been
        "withheld",  # it has not been announced, and may never be; see `habit`
    ],
)
CHANNEL = _record(
    f8=["origin reading before"],
    i8=[
        "reading_time seen restarted rises",  # for counters, and for the origin
        "changes run longest_run stuck_run",  # for equal values in a row
        "gone jumped flaring",  # records: since a value, left of a jump, left of a flare
        "calm step_records",  # records of a held channel: back, away
    ],
    f4=[
        "value last",  # less the origin: the record's value, and the same within reach
        "activity smooth creep slow",  # running means of its step, and ever slower ones of it
        "offset baseline baseline_spread",
        "standard filled level step strain blame habit flares",  # free of units
    ],
    b1=[
        "fell counter held stepped stuck idle drifted",  # idle: accepted as stuck
        "named known",  # by the open incident; once known, the others are judged without it
        "news",  # it has a fault of its own that no alert has told of
    ],
)
LIMITS = _record(f4=["threshold trust residual_unit pair_unit"], i4=["split"])
FIT = _record(
    f4=[
        "centre scale step",  # less the origin; `step` is the smallest seen
        "tail spike_limit strain_limit level_spread wander freedom bias",
        "activity_centre activity_spread",
    ],
    b1=["active flat"],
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
