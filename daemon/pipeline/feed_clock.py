"""The clock that silence is measured by: it runs only while records of the feed arrive.

So an outage is one silence, and not one for each key. A replay drives it with event time, and a
live run with its ticks.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from oddwatch.daemon.pipeline.clock import AHEAD, LATE
from oddwatch.models.stream.state import Structs

FEED = np.dtype(
    [
        ("clock", "i8"),
        ("latest", "i8"),  # the newest time of a watched key,
        ("key", "i8"),  # that key,
        ("limit", "i8"),  # and its limit
        ("heard", "i8"),  # the newest time of any feed, at this one's last record
        ("outage", "i8", 2),  # the last one's start and end
        ("several", "?"),  # keys are watched: a lone key's silence is its own
        ("jumping", "?"),  # a record has come ahead of `latest`, and none has moved it since
        ("announced", "?"),  # the present outage has had its incident
    ],
    align=True,
)
EVERY_KEY = -1


@njit(cache=True, nogil=True)
def advance(
    feeds: Structs, clocks: Structs, key: NDArray[np.int64], feed: NDArray[np.int8], steps: Structs
) -> list[tuple[Any, ...]]:
    """Hear records. Gives the feed, key, start, limit and end of each silence that they end."""
    ended: list[tuple[Any, ...]] = [(0, 0, 0, 0, 0)][:0]
    for i in range(len(key)):
        number, step = np.int64(feed[i]), steps[i]
        whole, clock = feeds[number], clocks[key[i], number]
        paused = step.now - step.since > step.limit
        if step.limit:
            whole.several |= whole.limit > 0 and whole.key != key[i]
        if step.limit and step.now > whole.latest:
            limit = min(step.limit, whole.limit)
            if step.now - whole.latest <= limit:
                whole.clock += step.now - whole.latest
            # If other keys went on while this one paused, it is only its own clock that jumped.
            elif whole.several and step.since <= whole.latest and (whole.jumping or not paused):
                whole.outage[0], whole.outage[1] = whole.latest, step.now
                if not whole.announced:
                    ended.append((number, EVERY_KEY, whole.latest, limit, step.now))
            whole.latest, whole.key, whole.limit = step.now, key[i], step.limit
            whole.jumping = whole.announced = False
        if step.limit and paused and not clock.announced:
            shared = min(step.now, whole.outage[1]) - max(step.since, whole.outage[0])
            if step.now - step.since - max(shared, 0) > step.limit:
                ended.append((number, key[i], step.since, step.limit, step.now))
        clock.announced &= step.now == step.since
        whole.jumping |= step.timing == AHEAD
        # A key that is not allowed to follow its records goes silent, so that someone hears of it.
        if step.timing != LATE or not clock.refusals:
            clock.heard, whole.heard = whole.clock, max(feeds[0].latest, feeds[-1].latest)
    return ended
