"""Each channel's running means, and where its value stands against them.

Each step is a loop of its own, because a processor overlaps the turns of a short loop.
"""

import numpy as np

from oddwatch.models.stream.state import ONE, ZERO, Record, Records, compiled

FARTHEST = np.float32(1e3)
"""A standardised value is held to this size, which keeps scores finite."""
SMOOTHED_REACH = np.float32(30)
"""One record moves the running filters as if it were at most this many deviations out."""
FLAT_STEP = 4.0
"""A channel that never moved has no scale, so any change counts as this many deviations: too
little for one record to open an incident, and plenty if it lasts."""
JUMP_MEMORY = 20
"""For this many records after a jump, a channel that is out of range counts as having stepped."""


@compiled
def follow(channels: Records, fit: Records, tuning: Record) -> None:
    """Move the filters on by the channels' new values, and standardise those."""
    for j in range(len(channels)):
        if not channels[j].gone:
            _smooth(channels[j], fit[j], tuning)
    for j in range(len(channels)):
        if fit[j].active and not channels[j].gone:
            _allow_for_creep(channels[j], fit[j], tuning)
    for j in range(len(channels)):
        if fit[j].active and not channels[j].gone:
            _standardise(channels[j], fit[j])


@compiled
def _smooth(channel: Record, fit: Record, tuning: Record) -> None:
    value, centre = channel.value, fit.centre + channel.offset
    if fit.active:
        if fit.flat and value != fit.centre:
            reach = abs(value - fit.centre)
            fit.scale, channel.activity = reach / FLAT_STEP, min(channel.activity, reach)
            channel.smooth = _within(channel.smooth, fit.centre, reach)
            channel.last = _within(channel.last, fit.centre, reach)
        jump = abs(value - channel.smooth) > tuning.sudden * fit.tail * fit.scale
        channel.jumped = JUMP_MEMORY if jump else max(channel.jumped - 1, 0)
        value = _within(value, centre, SMOOTHED_REACH * fit.scale)
    step = abs(value - channel.last)
    # A jump to a familiar place, such as a pump's start, is no unrest.
    usual = fit.activity_centre + fit.activity_centre + tuning.step_cap * fit.activity_spread
    if step > usual * fit.scale and fit.active:
        step = usual * fit.scale if abs(value - centre) < tuning.familiar * fit.scale else step
    channel.activity += tuning.activity_smoothing * (step - channel.activity)
    channel.smooth += tuning.smoothing * (value - channel.smooth)
    channel.last = value
    if not channel.held and not channel.jumped:
        rate = tuning.slow_rate + (fit.wander if fit.active else ONE) * tuning.creep_rate
        channel.creep += rate * (channel.smooth - channel.creep)


@compiled
def _allow_for_creep(channel: Record, fit: Record, tuning: Record) -> None:
    """A channel may creep out of the range seen so far. Anywhere on the way there is normal."""
    band = tuning.creep_band * fit.level_spread * fit.scale
    crept = ZERO if fit.flat else channel.creep - _within(channel.creep, fit.centre, band)
    channel.offset = min(max(channel.smooth - fit.centre, min(crept, ZERO)), max(crept, ZERO))


@compiled
def _standardise(channel: Record, fit: Record) -> None:
    channel.level = (channel.smooth - fit.centre - channel.offset) / (fit.level_spread * fit.scale)
    # Channels that follow each other leave the range together, and offsets would set them apart.
    centre = fit.centre + fit.freedom * channel.offset
    channel.standard = _within((channel.value - centre) / fit.scale, ZERO, FARTHEST)


@compiled
def _within(value: np.float32, centre: np.float32, reach: np.float32) -> np.float32:
    return min(max(value, centre - reach), centre + reach)
