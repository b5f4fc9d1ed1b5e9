"""The join's per-record work: two queues a key, each sorted by event time, merged from the front.

A step is taken only when no record that may yet arrive could change it. That is why the pairs do
not depend on how the feeds interleave, until a queue overflows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.daemon.pipeline.stages.stage import NO_TIME
from oddwatch.models.stream.state import Structs

Indices = NDArray[np.intp]

NONE = -1
END_OF_TIME = -NO_TIME

REACH = 0.75
"""The default tolerance, in intervals of the slower feed: past the half interval that feeds out of
phase need, and short of the whole one that would hide a missing record."""

PACE_MEMORY = 8
PACE_JUMP = 4
"""A feed's interval is a moving average, in which an outage counts as only this many intervals."""

ROW = np.dtype(
    [
        ("time", "i8"),
        ("offset", "i8"),
        ("next", "i8"),  # in its queue
        ("partition", "i4"),
        ("layout", "i4"),
        ("state", "i4"),
        ("feed", "i1"),
        ("timing", "i1"),  # 0 is on time
        ("used", "u1"),  # a second-feed record that is in some pair
    ],
    align=True,
)

CURSOR = np.dtype(
    [
        ("head", "i8", 2),
        ("tail", "i8", 2),
        ("count", "i8", 2),
        ("latest", "i8", 2),  # the time of the last arrival
        ("popped", "i8", 2),  # the time of the last record to leave the queue
        ("period", "i8", 2),  # 0 until it is known
        ("stopped", "i8", 2),  # not waited for until it speaks again
    ]
)
NEW_CURSOR = np.array((NONE, NONE, 0, NO_TIME, NO_TIME, 0, 0), CURSOR)

KEY, RECORD, PARTNER = range(3)
"""The columns of an event, in which a record leaves its queue."""
SPENT = -2
"""In place of a partner: the record has been out in pairs already, and gives no row of its own."""


class Rules(NamedTuple):
    tolerance: int  # NONE for REACH
    lateness: int
    buffer: int


@njit(cache=True, nogil=True)
def push(
    cursors: Structs, rows: Structs, rules: Rules, slots: Indices, keys: Indices, new: Indices
) -> Indices:
    """Queue the `new` rows, one at a time, and give the events that follow."""
    events, count = np.empty((len(rows), 3), np.intp), 0
    for i in range(len(new)):
        key, row = keys[i], rows[new[i]]
        cursor = cursors[slots[key]]
        if row.timing or row.time < max(cursor.popped[0], cursor.popped[1]):
            count = _note(events, count, key, new[i], NONE)
            continue
        cursor.stopped[row.feed] = 0
        cursor.latest[row.feed] = row.time
        _insert(cursor, rows, new[i])
        if cursor.count[row.feed] > rules.buffer:
            other = 1 - row.feed
            cursor.stopped[other] |= cursor.latest[other] < _time(rows, cursor.head[row.feed])
        count = _drain(cursor, rows, rules, False, key, events, count)
    return events[:count]


@njit(cache=True, nogil=True)
def flush(cursors: Structs, rows: Structs, rules: Rules, slots: Indices) -> Indices:
    """Empty the queues, as if no record will follow. Any that do may have any time."""
    events, count = np.empty((len(rows), 3), np.intp), 0
    for key in range(len(slots)):
        cursor = cursors[slots[key]]
        count = _drain(cursor, rows, rules, True, key, events, count)
        cursor.latest[:], cursor.popped[:], cursor.stopped[:] = NO_TIME, NO_TIME, 0
    return events[:count]


@njit(cache=True, nogil=True)
def _drain(
    cursor: Any, rows: Structs, rules: Rules, ended: bool, key: int, events: Indices, count: int
) -> int:
    """Take every step that is settled, and those that an overflow forces."""
    while cursor.count[0] or cursor.count[1]:
        forced = ended or max(cursor.count[0], cursor.count[1]) > rules.buffer
        # Each feed is complete up to this time.
        known0 = END_OF_TIME if forced or cursor.stopped[0] else cursor.latest[0] - rules.lateness
        known1 = END_OF_TIME if forced or cursor.stopped[1] else cursor.latest[1] - rules.lateness
        tolerance = rules.tolerance
        if tolerance == NONE:
            periods = _period(cursor, rows, 0, known0), _period(cursor, rows, 1, known1)
            if min(periods) == NONE:
                break
            tolerance = int(REACH * max(periods))

        first, second = cursor.head[0], cursor.head[1]
        t, s = _time(rows, first), _time(rows, second)
        due = min(t, s + tolerance) + min(abs(t - s), tolerance)
        if not forced and min(known0, known1) <= due:
            break

        if second != NONE and _is_passed(rows, second, t, tolerance):
            count = _note(events, count, key, second, SPENT if rows[second].used else NONE)
            _pop(cursor, rows, 1)
        else:
            partner = second if second != NONE and s - t <= tolerance else NONE
            if partner != NONE:
                rows[partner].used = True
            count = _note(events, count, key, first, partner)
            _pop(cursor, rows, 0)
    return count


@njit(inline="always")
def _is_passed(rows: Structs, second: int, t: int, tolerance: int) -> bool:
    """Whether a second-feed record is of no use to the first-feed records from time `t` on."""
    s, after = rows[second].time, _time(rows, rows[second].next)
    if s + tolerance < t or after < t:
        return True
    # On a tie, an unused record goes first, so feeds in step pair one to one.
    return after - t < abs(s - t) + rows[second].used


@njit(inline="always")
def _period(cursor: Any, rows: Structs, feed: int, known: int) -> int:
    """The feed's interval. At first it is read from the queue; NONE if that must wait."""
    if cursor.period[feed]:
        return cursor.period[feed]
    row = cursor.head[feed]
    start = _time(rows, row)
    while row != NONE and rows[row].time == start:
        row = rows[row].next
    if row == NONE:
        return 0 if known == END_OF_TIME else NONE
    return rows[row].time - start if rows[row].time < known else NONE


@njit(inline="always")
def _pop(cursor: Any, rows: Structs, feed: int) -> None:
    row = rows[cursor.head[feed]]
    cursor.head[feed] = row.next
    cursor.count[feed] -= 1
    gap, period = row.time - cursor.popped[feed], cursor.period[feed]
    if gap > 0 and cursor.popped[feed] != NO_TIME:
        step = (min(gap, PACE_JUMP * period) - period) // PACE_MEMORY
        cursor.period[feed] = period + step if period else gap
    cursor.popped[feed] = row.time


@njit(cache=True, nogil=True)
def _insert(cursor: Any, rows: Structs, new: int) -> None:
    """Put a row into its feed's queue, after any of the same time."""
    feed, time = rows[new].feed, rows[new].time
    before, after = NONE, cursor.head[feed]
    if after != NONE and rows[cursor.tail[feed]].time <= time:
        before, after = cursor.tail[feed], NONE
    while _time(rows, after) <= time and after != NONE:
        before, after = after, rows[after].next
    rows[new].next = after
    if before == NONE:
        cursor.head[feed] = new
    else:
        rows[before].next = new
    if after == NONE:
        cursor.tail[feed] = new
    cursor.count[feed] += 1


@njit(inline="always")
def _time(rows: Structs, row: int) -> int:
    return END_OF_TIME if row == NONE else rows[row].time


@njit(inline="always")
def _note(events: Indices, count: int, key: int, record: int, partner: int) -> int:
    events[count, KEY], events[count, RECORD], events[count, PARTNER] = key, record, partner
    return count + 1


@njit(cache=True, nogil=True)
def enqueue(cursors: Structs, rows: Structs, slot: int, new: Indices) -> None:
    """Put restored rows back, taking no step."""
    for row in new:
        _insert(cursors[slot], rows, row)


@njit(cache=True, nogil=True)
def held(cursors: Structs, rows: Structs, slot: int) -> Indices:
    """The rows in a key's queues, in order."""
    cursor = cursors[slot]
    found = np.empty(cursor.count[0] + cursor.count[1], np.intp)
    row = cursor.head[0]
    for i in range(len(found)):
        found[i] = row = cursor.head[1] if i == cursor.count[0] else row
        row = rows[row].next
    return found


@njit(cache=True, nogil=True)
def side_by_side(
    values: NDArray[np.float64], record: Indices, partner: Indices, widths: Indices
) -> NDArray[np.float64]:
    """Each record's values followed by its partner's, given how many each has."""
    width = 0
    for i in range(len(record)):
        width = max(width, widths[i, 0] + widths[i, 1])
    joined = np.empty((len(record), width))
    for i in range(len(record)):
        own, other = widths[i, 0], widths[i, 1]
        for j in range(own):
            joined[i, j] = values[record[i], j]
        for j in range(width - own):
            joined[i, own + j] = values[partner[i], j] if j < other else np.nan
    return joined
