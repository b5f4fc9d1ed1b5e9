"""From scores to incidents: when one opens, spreads, turns critical and ends."""

import numpy as np

from oddwatch.models.stream.intake import is_stuck
from oddwatch.models.stream.state import Record, Records, compiled
from oddwatch.models.stream.window import take_back

OPENED, UPDATED, RESOLVED, STUCK, DRIFT, MUTED, REQUEST, SWITCH = (1 << bit for bit in range(8))
"""Why the record loop hands a series back to its caller."""
CYCLE, SLOW_CYCLE = 1 << 8, 1 << 9
"""Added to `RESOLVED`, and to `DRIFT`, when the incident turned out to be a cycle."""

NAMED_SHARE = 0.3
"""A channel is named if it has this much of the worst channel's blame."""
UPDATE_GAP = 10
"""The fewest records between two updates that name channels."""
RETURN_SHARE = 1 / 3
"""A displaced channel is back once it is within this share of its displacement."""
LONGEST_PATIENCE, PATIENCE_SHARE = 40, 0.02
"""An old incident needs a longer calm to end: this share of its age, up to this many records."""


@compiled
def judge(series: Record, channels: Records, fit: Records, rest: float, tuning: Record) -> int:
    """Move the anomaly incident on by one score. `rest` is the score without the named channels."""
    events = 0
    if not series.open:
        if series.score < 1:
            return 0
        series.open, series.firm, series.critical = True, False, False
        series.age = series.calm = series.strong = series.since_update = series.set_aside = 0
        series.rest_trend = 0
        take_back(series)
        _name(channels)
        events = OPENED

    series.age += 1
    series.since_update += 1
    patience = tuning.patience + min(PATIENCE_SHARE * series.age, LONGEST_PATIENCE)
    displaced = False
    for j in range(len(channels)):
        displaced |= _hold(channels[j], fit[j].wander, patience, tuning)
    series.firm |= series.size > tuning.firm
    if rest >= 1 and series.since_update > UPDATE_GAP and _name(channels):
        series.since_update = 0
        events |= UPDATED

    series.strong += series.size >= tuning.critical_score
    if series.strong >= tuning.critical_records and not series.critical:
        series.critical = True
        events |= UPDATED

    series.calm = 0 if displaced or series.score >= tuning.close else series.calm + 1
    return RESOLVED if series.calm >= patience else events


@compiled
def _name(channels: Records) -> bool:
    """Name the most blamed of the channels not yet named. False if there is none."""
    worst = 0.0
    for j in range(len(channels)):
        if not channels[j].named and not np.isnan(channels[j].value):
            worst = max(worst, channels[j].blame)
    for j in range(len(channels)):
        channel = channels[j]
        if worst and channel.blame >= NAMED_SHARE * worst and not np.isnan(channel.value):
            channel.named = True
    return worst > 0


@compiled
def _hold(channel: Record, wander: float, patience: float, tuning: Record) -> bool:
    """Whether the channel is displaced. A held channel's creep is not followed.

    Its own wander can carry a displaced channel back under the threshold for a while, so it is
    let go only when it is much nearer to its old place than to its new one.
    """
    if not channel.held:
        if abs(channel.level) < (
            tuning.jump_hold if channel.jumped else tuning.hold + tuning.give * wander
        ) or np.isnan(channel.value):
            return False
        channel.held, channel.shift, channel.calm = True, channel.level, 0
    near = min(max(RETURN_SHARE * abs(channel.shift), 1.0), tuning.near)
    if channel.level * np.sign(channel.shift) > near and channel.gone < LONGEST_PATIENCE:
        channel.shift += tuning.creep_rate * (channel.level - channel.shift)
        channel.calm = 0
        return True
    channel.calm += 1
    channel.held = channel.calm < patience
    if not channel.held:
        channel.creep = channel.smooth
    return False


@compiled
def judge_channels(
    series: Record, channels: Records, fit: Records, can_stick: bool, tuning: Record
) -> int:
    """Notice channels that freeze or thaw, and ones that drift from their baseline or come back."""
    events = 0
    for j in range(len(channels)):
        channel = channels[j]
        if not fit[j].active or np.isnan(channel.value):
            continue
        if can_stick and is_stuck(channel) != channel.stuck:
            channel.stuck = not channel.stuck
            events |= STUCK
        if channel.baseline_spread and not series.open:
            channel.slow += tuning.drift_rate * (channel.smooth - channel.slow)
            away = abs(channel.slow - channel.baseline) / channel.baseline_spread
            if (away > tuning.drift_limit * (0.6 if channel.drifted else 1)) != channel.drifted:
                channel.drifted = not channel.drifted
                events |= DRIFT
    return events
