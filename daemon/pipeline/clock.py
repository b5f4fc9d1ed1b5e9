"""The one rule for event time. Each key has a clock for each feed, set by its own records alone.

1. A record from before the clock, by more than the lateness allowed, is `LATE`.
2. One that is so far past it that the gap would be a silence is `AHEAD`. The clock follows only if
   the next record goes on from there, so a stray time moves nothing.
3. A run of late records that keep time among themselves asks for the clock to be set back. A
   backfill looks just the same, so `set_back.py` decides, knowing the key's incidents.

Records that are `LATE` or `AHEAD` are set aside: they are neither learned nor judged.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.connectors.batch import SECOND
from oddwatch.models.stream.state import Structs

ON_TIME, LATE, AHEAD, DEFERRED = range(4)
"""A record's timing. One that is `DEFERRED` must be read again, after the answer in rule 3."""

SHORTEST_SILENCE, USUAL_GAPS, LONGEST_GAPS = 30 * SECOND, 10, 3
"""A gap is a pause if it is longer than this, and than so many usual gaps and longest gaps."""
ENOUGH = 16
"""Gaps that show a key's pace, and late records that make a run."""
SHORTEST_RUN = 120 * SECOND
"""A fast feed must not be set back by a few seconds of records that were sent twice."""
USUAL_MEMORY, PAUSE_MEMORY, LONGEST_MEMORY = 64, 256, 4096
"""In gaps. A pause joins the pace only if it follows another within `PAUSE_MEMORY`."""
SET_ASIDE_WEIGHT, SET_ASIDE_MOST = 4, 32
"""A key shows as late until four records have come on time for each one set aside, or 32 in all."""

_STORED = [
    ("records", "i8"),
    ("last", "i8"),  # the clock itself: the newest time that is believed
    ("highest", "i8"),  # that it showed before it was set back
    ("gaps", "i8"),  # how many there have been
    ("usual", "f8"),
    ("longest", "f8"),
    ("accepted", "i8"),  # the longest gap that a person called normal
    ("pause", "i8"),  # the last one's length,
    ("pause_at", "i8"),  # and `gaps` at its end
    ("jump", "i8"),  # how far ahead the record is that waits to be believed, or 0
    ("run", "i8"),  # late records that agree with the run, less those that do not
    ("run_start", "i8"),
    ("run_last", "i8"),
    ("refusals", "i8"),  # to set the clock back for this run
    ("faulty", "i8"),  # readings since the first refusal that show the key's fault
    ("set_aside", "i8"),
    ("silent", "?"),  # an incident says so
    ("excused", "?"),  # the present gap is to be `accepted`
]
_SILENCE = [
    ("heard", "i8"),  # the feed's clock at the last record
    ("heard_at", "i8"),  # live, the time of the tick after that record
    ("fresh", "?"),  # a record has come since the last tick
    ("announced", "?"),  # the present gap has had its incident
]
CLOCK = np.dtype(_STORED + _SILENCE, align=True)

STEP = np.dtype([("timing", "i1"), ("since", "i8"), ("now", "i8"), ("limit", "i8")], align=True)
"""What a record did to its clock, and the key's limit for a gap, or 0 if it is not yet watched."""


@njit(cache=True, nogil=True)
def read(
    clocks: Structs,
    key: NDArray[np.int64],
    feed: NDArray[np.int8],
    time: NDArray[np.int64],
    grain: int,
    lateness: int,
    warmup: int,
) -> tuple[Structs, NDArray[np.int8]]:
    """Each record's `STEP`, and for each key the feed that asks to be set back, or -1.

    Times in one `grain` count as one moment: the tags of a poll are no proof of each other's time.
    """
    steps, asking = np.empty(len(key), STEP), np.full(len(clocks), -1, np.int8)
    for i in range(len(key)):
        clock, step, now = clocks[key[i], feed[i]], steps[i], time[i]
        if asking[key[i]] >= 0:
            step.timing = DEFERRED
            continue
        if not clock.records:
            clock.last = now
        limit = _limit(clock)
        step.since = step.now = clock.last
        step.limit = int(limit) if is_known(clock, warmup) else 0
        clock.records += 1

        resumed = clock.jump and now >= clock.last + clock.jump + grain
        if resumed:
            step.since, step.now = _since(clock, clock.last + clock.jump), clock.last + clock.jump
            _move(clock, step.now, grain)
            limit, clock.set_aside = _limit(clock), 0
        if now // grain < (clock.last - lateness) // grain:
            step.timing = LATE
            if _extend_run(clock, now, lateness + grain):
                asking[key[i]] = feed[i]
        elif clock.gaps >= ENOUGH and now - _since(clock, now) > limit:
            step.timing = AHEAD
            clock.jump = min(clock.jump or now - clock.last, now - clock.last)
        else:
            step.timing = ON_TIME
            if now > clock.last:
                if not resumed:
                    step.since, step.now = _since(clock, now), now
                _move(clock, now, grain)
        change = -1 if step.timing == ON_TIME else SET_ASIDE_WEIGHT
        clock.set_aside = min(max(clock.set_aside + change, 0), SET_ASIDE_MOST)
    return steps, asking


def set_back(clock: Any) -> None:
    """Follow the run of late records."""
    clock["highest"], clock["last"] = max(clock["highest"], clock["last"]), clock["run_last"]
    clock["run"] = clock["refusals"] = clock["jump"] = 0


def limits(clocks: Structs) -> NDArray[np.float64]:
    """How long each may be quiet. A record that is ahead may be the first of a slower pace."""
    return np.asarray(np.maximum(_limit.py_func(clocks), LONGEST_GAPS * clocks["jump"]))


def dump(clock: Any) -> dict[str, Any]:
    return {name: value for (name, _), value in zip(_STORED, clock.item(), strict=False)}


def load(clock: Any, stored: dict[str, Any]) -> None:
    """Into a blank clock."""
    if "gaps" not in stored:
        # Version 1 kept accepted gaps in `longest`, and also the one after a record from 1970.
        longest = stored["longest"] * (stored["longest"] < 366 * 86_400 * SECOND)
        stored = stored | {"gaps": stored["records"], "longest": longest, "accepted": longest}
    for name, value in stored.items():
        clock[name] = value


@njit(cache=True, nogil=True)
def is_known(clock: Any, warmup: int) -> Any:
    """Whether the key's pace is known well enough for a silence to be news."""
    return (clock["records"] >= warmup) & (clock["gaps"] >= ENOUGH) & ~clock["excused"]


@njit(inline="always")
def _limit(clock: Any) -> Any:
    # Straight after a pause, nobody knows yet whether it was the first gap of a slower pace.
    pause = clock["pause"] * (clock["pause_at"] == clock["gaps"])
    longest = np.maximum(clock["longest"], np.maximum(clock["accepted"], pause))
    usual = np.maximum(USUAL_GAPS * clock["usual"], SHORTEST_SILENCE)
    return np.maximum(usual, LONGEST_GAPS * longest)


@njit(inline="always")
def _since(clock: Any, now: int) -> int:
    """The start of the gap that ends `now`. Coming back from a backfill is no gap."""
    return clock.highest if clock.last < clock.highest <= now else clock.last


@njit(inline="always")
def _move(clock: Any, now: int, grain: int) -> None:
    if now // grain > clock.last // grain:
        gap = learned = now - _since(clock, now)
        clock.gaps += 1
        limit = _limit(clock)
        if gap > limit:
            learned = min(gap, clock.pause) if clock.gaps - clock.pause_at <= PAUSE_MEMORY else 0
            clock.pause, clock.pause_at = gap, clock.gaps
        clock.usual += (min(gap, limit) - clock.usual) / min(clock.gaps, USUAL_MEMORY)
        clock.longest = max(clock.longest * (1 - 1 / LONGEST_MEMORY), learned)
        if clock.excused:
            clock.accepted, clock.excused = max(clock.accepted, gap), False
    clock.last = now
    clock.jump = clock.run = clock.refusals = 0


@njit(inline="always")
def _extend_run(clock: Any, now: int, slack: int) -> bool:
    """Whether to ask now. The majority decides, so a few tags with frozen times end no run."""
    if not clock.run:
        clock.run_start = clock.run_last = now
    if -slack < now - clock.run_last < clock.last - now:
        clock.run, clock.run_last = clock.run + 1, max(clock.run_last, now)
    else:
        clock.run -= 1
    # Each question costs the caller a pass, so a long backfill asks ever less often.
    enough = clock.run >= ENOUGH << clock.refusals
    return bool(enough and clock.run_last - clock.run_start >= SHORTEST_RUN)
