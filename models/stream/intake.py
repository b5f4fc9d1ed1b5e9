"""From a raw reading to a value that can be scored: origins, counters and runs of equal values."""

import numpy as np

from oddwatch.models.stream.state import Record, compiled

ABSURD = 1e18
"""Values are held to this distance from the origin, so that their squares fit in float32."""
COUNTER_RISES = 16
"""A channel that rises this often without ever falling is taken for a counter."""
STUCK_RUN, STUCK_FACTOR, LIVELY_SHARE = 60, 8, 0.25
"""Stuck: a channel that changes in this share of records repeats one value this many times, and
this factor longer than it ever did."""


@compiled
def take(channel: Record, fit: Record, reading: float, time: int, may_change: bool) -> bool:
    """Set `channel.value`: float32, less the origin, or NaN if there is nothing to score.

    True if the channel turned out to be a counter, or not to be one, which voids its history.
    """
    channel.value = np.nan
    if not np.isfinite(reading) or (not fit.active and abs(reading) > ABSURD):
        return False
    previous, elapsed = channel.reading, (time - channel.reading_time) * 1e-6
    channel.reading, channel.reading_time = reading, time
    if channel.seen:
        _count_run(channel, reading == previous)
        reset = channel.counter and 0 <= reading < previous / 2
        channel.rises += reading > previous
        channel.fell |= reading < previous and not reset
        counter = channel.rises >= COUNTER_RISES and not channel.fell
        if counter != channel.counter and may_change and not (counter and fit.active):
            channel.counter, fit.active, fit.step = counter, False, 0
            channel.restarted, channel.baseline_spread = channel.seen, 0
            return True
        if channel.counter:
            if reset or elapsed <= 0:
                return False
            reading = (reading - previous) / elapsed

    # The origin is the median of three readings, since a first reading is often junk.
    channel.seen += 1
    if channel.seen < channel.restarted + 3:
        channel.before, channel.origin = channel.origin, reading
        return False
    if channel.seen == channel.restarted + 3:
        low, high = min(channel.before, channel.origin), max(channel.before, channel.origin)
        channel.origin = min(max(reading, low), high)
        channel.last = channel.smooth = channel.activity = channel.creep = channel.slow = 0
    channel.value = min(max(reading - channel.origin, -ABSURD), ABSURD)
    return False


@compiled
def _count_run(channel: Record, same: bool) -> None:
    if same:
        channel.run += 1
        return
    if channel.stuck:
        channel.stuck_run = channel.run
    else:
        channel.longest_run = max(channel.longest_run, channel.run)
    channel.changes += 1
    channel.run, channel.idle = 0, False


@compiled
def is_stuck(channel: Record) -> bool:
    """Whether a lively channel has frozen."""
    return bool(
        not channel.idle
        and channel.run > STUCK_RUN
        and channel.run > STUCK_FACTOR * channel.longest_run
        and channel.changes > LIVELY_SHARE * (channel.seen - channel.run)
    )
