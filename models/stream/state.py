"""Where a series' state lives: one slot in each of some arrays, which compiled code works on."""

import math
import mmap
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.models.compiling import cached
from oddwatch.models.mmod.packed import PARTS, packed_size
from oddwatch.models.network import Network

Struct = Any  # one element of a structured array
Structs = NDArray[Any]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

# Reference counting costs more than the arithmetic here, and these functions allocate nothing.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp"},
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

LIVE, FROZEN = range(2)
"""A series' two models: the latest, and one kept from before a fault that is still there."""
SPIKE, OFFSET, JITTER, SCATTER, PAIR, TIMING, JUMP, ACTIVITY, LEVEL, VIEWS = range(10)
"""The views of a channel; see `views`. Those from `JUMP` on are in the sensor's units."""
NEW, STANDING = range(2)
"""A channel's two watches: on a new fault, and on one that has stood for long; see `reference`."""
MEASURES = 4
PEAKS, TRACE, RECENT_SCORES, PAIR_REFERENCES = 64, 48, 24, 256
"""How many are kept: of a view's peaks, latest records, blocks' scores, and rows for MMOD."""
CALENDAR_HOURS = 24 + 168


def _struct(*lines: tuple[Any, str]) -> np.dtype[Any]:
    """From lines of a type and the names of the fields that have it."""
    return np.dtype([(name, kind) for kind, names in lines for name in names.split()], align=True)


SERIES = _struct(
    ("i8", "count learned scored"),  # records: all, offered to the window, with a model
    ("i8", "born latest period"),  # the first and last times, and the usual gap
    ("i8", "next_request request_by"),  # a retrain is due at this count, or at this time
    ("i8", "requested_rows next_switch"),  # `learned` when it was asked for; when it is used
    ("i8", "next_check check_by"),  # the same for the open incidents
    ("i8", "block_rows unpaired_run"),  # records: in this block, lately of one feed alone
    ("i8", "drift_from"),  # the time from which the window is a reference for drift
    ("f4", "score sensitivity threshold"),  # the threshold is on the evidence, and may be 0
    ("f4", "peak_score block_surprise"),  # of this block: the highest, and a sum
    ("f4", "experience surprise_factor"),  # see `score`
    ("f4", "surprise aftermath"),  # running measures of the evidence: over blocks, and lately
    (("f4", RECENT_SCORES), "recent_scores"),
    (("f4", PARTS), "pair_parts"),  # running means of MMOD's parts
    ("b1", "ready warm frozen"),  # it has a model; is past its warm-up; has a frozen model
    ("b1", "alert open watching"),  # an anomaly is open; any incident is; any watch is on
)
CHANNEL = _struct(
    # readings
    ("f8", "origin reading before"),
    ("i8", "reading_time seen restarted rises falls resets"),
    ("i8", "changes run longest_run gone longest_gone"),  # of equal values, and of none
    ("f4", "value"),  # less the origin, or NaN
    ("b1", "counter stuck idle missing"),  # idle: accepted as stuck or missing
    ("b1", "absent context"),  # nothing to go by in this record; never at fault
    # residuals, by model
    (("f4", 2), "expected residual"),
    # views
    ("f4", "age followed last last_residual"),  # records since a pause, and since it began
    ("b1", "rebase"),  # a leap in the next residual is no news of the channel, as after a retrain
    ("f4", "residual_age residual_fast residual_slow residual_baseline lag"),
    (("f4", 2), "moves"),
    ("f4", "scatter jitter usual_residual usual_move"),
    ("f4", "level_fast level_medium level_baseline stayed"),
    ("f4", "step activity activity_slow usual_step accepted_step"),
    ("f4", "on_run longest_on on_runs"),
    ("f4", "season"),  # how far it has been from the middle of its calendar bands, over a day
    (("f4", VIEWS), "views peak"),  # now, and the highest of this block; -1 for none
    # limits
    (("f4", VIEWS), "limit centre gain"),
    (("i4", VIEWS), "blocks"),
    # score
    ("f4", "smoothness model_smoothness youth"),
    ("f4", "surprise block_surprise damping"),  # as for the series, and what they make it count
    ("f4", "evidence release"),  # a surprise is over once its evidence stays under `release`
    ("i4", "surprise_calm"),
    ("b1", "surprised fresh"),  # fresh: the incidents have not yet heard of it
    # drift
    ("f4", "drift_mean drift"),
    ("b1", "drifting watched"),
)
WATCH = _struct(
    ("b1", "on away"),
    ("i4", "model rows calm longest_calm"),
    ("i4", "side turns"),  # the residual's sign, and how often that has changed
    ("f4", "youth base_level base_residual base_activity pair_unit"),
    ("f4", "activity offset level bias mean_level deviation"),
    ("f4", "latest size largest"),  # its leading measure: now, as a running mean, and at most
    (("f4", MEASURES), "unit typical"),
)
FIT = _struct(
    ("f4", "centre scale step low high"),  # less the origin; `step` is the smallest seen
    ("f4", "bias sharpness"),  # the mean error, and one over the deviation given the others
    ("f4", "accepted"),  # how far out the residuals of accepted rows still are
    ("f4", "on"),  # a channel of two states is on above this; otherwise NaN
    ("f4", "drift_centre drift_scale drift_offset"),
    ("f4", "pair_unit"),  # MMOD's usual score, the same for all channels; 0 without MMOD
    ("b1", "active flat timed"),  # the model knows it; it has never moved; has a calendar
    ("b1", "void"),  # the model knew it as a counter and it is none, or the reverse
)


class Model(NamedTuple):
    """All that a retrain produces."""

    fit: Structs
    weights: Floats
    pull: Floats  # from the network's errors to each channel's pull; see `residuals`
    precision: Floats
    calendar: Floats
    drift: Floats
    pair: Floats


FROZEN_PARTS = Model._fields[:5]


class Arrays(NamedTuple):
    """The state of many series of one shape. The first axis is the slot, and in the
    `FROZEN_PARTS` the second is the model."""

    series: Structs
    channels: Structs
    watches: Structs
    window: Floats
    window_time: Integers
    peaks: Floats
    trace: Floats  # the latest records, observed and expected
    trace_time: Integers
    fit: Structs
    weights: Floats
    pull: Floats
    precision: Floats
    calendar: Floats
    drift: Floats
    pair: Floats

    @classmethod
    def empty(cls, slots: int, width: int, split: int, window: int) -> Self:
        """For series of `width` channels, of which the first `split` are a pair's first feed."""
        pair = packed_size(split, width - split, PAIR_REFERENCES) if split else 0
        return cls(
            series=_zeros((slots, 1), SERIES),
            channels=_zeros((slots, width), CHANNEL),
            watches=_zeros((slots, width, 2), WATCH),
            window=_zeros((slots, window, width)),
            window_time=_zeros((slots, window), np.int64),
            peaks=_zeros((slots, width, VIEWS, PEAKS)),
            trace=_zeros((slots, TRACE, 2, width)),
            trace_time=_zeros((slots, TRACE), np.int64),
            fit=_zeros((slots, 2, width), FIT),
            weights=_zeros((slots, 2, network_for(width).size)),
            pull=_zeros((slots, 2, width, width)),
            precision=_zeros((slots, 2, width, width)),
            calendar=_zeros((slots, 2, CALENDAR_HOURS, 2, width)),
            drift=_zeros((slots, width, width)),
            pair=_zeros((slots, pair)),
        )


def network_for(width: int) -> Network:
    """Wide enough to bend, with a code too narrow to copy the input."""
    return Network(width, min(max(4 * width, 8), 32), math.isqrt(width))


@compiled
def within(value: np.float32, centre: np.float32, reach: np.float32) -> np.float32:
    return min(max(value, centre - reach), centre + reach)


def _zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    """Zeros that take memory only once written, unlike NumPy's, which asks for huge pages."""
    size = math.prod(shape)
    pages = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, size).reshape(shape)
