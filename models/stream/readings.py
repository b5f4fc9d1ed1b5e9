"""From a raw reading to a value that can be scored: placeholders, counters and dead sensors."""

import numpy as np

from oddwatch.models.stream.defaults import HOUR
from oddwatch.models.stream.state import Struct, compiled

_LIMITS = 3276.7, 3276.8, 6553.5, 32767.0, 32768.0, 65535.0, 2.0**31 - 1, 2.0**31, 2.0**32 - 1
PLACEHOLDERS = 999.0, 9999.0, 99999.0, 999999.0, *_LIMITS
"""What loggers and fieldbuses send for "no value", with either sign. So is all past `LARGEST`."""
LARGEST = 9e36
FARTHEST = 1e18
"""Values are held to this distance from the origin, so that their squares fit in float32."""
COUNTER_RISES = 16
"""A channel that rises this often without ever falling is taken for a counter."""
DEAD_RUN, DEAD_FACTOR = 60, 8
"""A sensor is dead after so many equal or missing values, and this factor more than it ever had."""


@compiled
def take(channel: Struct, fit: Struct, reading: float, time: int, may_change: bool) -> bool:
    """Set `channel.value`: float32, less the origin, or NaN if there is nothing to score.

    True if the channel turned out to be a counter, or not to be one, which voids its history.
    """
    channel.value = np.nan
    if not abs(reading) < LARGEST or _is_placeholder(channel, fit, reading):
        channel.gone += 1
        return False
    if channel.gone:
        channel.longest_gone = _longest(channel.longest_gone, channel.gone, channel.missing)
        channel.gone, channel.idle = 0, False
    previous, since = channel.reading, channel.reading_time
    channel.reading, channel.reading_time = reading, time
    if channel.seen:
        _count_run(channel, reading == previous)
    if channel.seen and (channel.counter or not channel.falls):  # else it can never be one
        reset = channel.counter and 0 <= reading < previous / 2
        channel.rises += reading > previous
        channel.falls += reading < previous and not reset
        channel.resets += reset
        # Once a counter, it survives a few glitches, and a fall with each reset that is not too
        # frequent: a logger that averages shows a reset in two steps.
        allowed = 2 + channel.rises // 1000 + min(channel.resets, channel.rises // COUNTER_RISES)
        counter = channel.rises >= COUNTER_RISES and channel.falls <= channel.counter * allowed
        if counter != channel.counter and may_change:
            channel.counter, channel.restarted = counter, channel.seen
            channel.falls += channel.rises * (not counter)
            return True
        if channel.counter:
            if reading < previous and not reset:
                channel.reading, channel.reading_time = previous, since
            if reading < previous or time <= since:
                return False
            reading = (reading - previous) / ((time - since) * 1e-6)

    # The origin is the median of three readings, since a first reading is often junk.
    channel.seen += 1
    if channel.seen < channel.restarted + 3:
        channel.before, channel.origin = channel.origin, reading
        return False
    if channel.seen == channel.restarted + 3:
        low, high = min(channel.before, channel.origin), max(channel.before, channel.origin)
        channel.origin = min(max(reading, low), high)
    channel.value = min(max(reading - channel.origin, -FARTHEST), FARTHEST)
    return False


@compiled
def _is_placeholder(channel: Struct, fit: Struct, reading: float) -> bool:
    """A well-known placeholder is a real reading only near where the channel is or has been."""
    size = abs(reading)
    if size < PLACEHOLDERS[0] or (channel.seen and abs(reading - channel.reading) < size / 4):
        return False
    if fit.active and fit.low - size / 4 < reading - channel.origin < fit.high + size / 4:
        return False
    return size in PLACEHOLDERS


@compiled
def _count_run(channel: Struct, same: bool) -> None:
    if same:
        channel.run += 1
        return
    channel.longest_run = _longest(channel.longest_run, channel.run, channel.stuck)
    channel.changes += 1
    channel.run, channel.idle = 0, False


@compiled
def _longest(longest: int, run: int, was_dead: bool) -> int:
    """A run that raised an incident counts in part, so that it is normal from its fourth time."""
    return longest + run // (3 * DEAD_FACTOR) + 1 if was_dead else max(longest, run)


@compiled
def check(channel: Struct, time: int, can_stick: bool) -> bool:
    """Note whether the channel is stuck or missing. True if that has changed."""
    # A key that reports rarely cannot wait for so many records.
    long = channel.gone > DEAD_RUN or (channel.gone > 3 and time - channel.reading_time > 6 * HOUR)
    missing = long and channel.seen > DEAD_RUN and channel.gone > DEAD_FACTOR * channel.longest_gone
    stuck = (
        channel.run > DEAD_RUN
        and can_stick
        and channel.run > DEAD_FACTOR * channel.longest_run
        and 4 * channel.changes > channel.seen - channel.run  # it used to be lively
    )
    stuck, missing = stuck and not (missing or channel.idle), missing and not channel.idle
    changed = stuck != channel.stuck or missing != channel.missing
    channel.stuck, channel.missing = stuck, missing
    return bool(changed)
