"""From scores to incidents: when one opens, spreads, turns critical and ends."""

import numpy as np

from oddwatch.models.stream import habit
from oddwatch.models.stream.intake import is_stuck
from oddwatch.models.stream.state import ONE, Floats, Record, Records, compiled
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
"""A channel that stepped is back once it is within this share of its step."""
STEP_MEMORY = 500
"""The size of a step is the mean of about this many records."""
LONGEST_PATIENCE, PATIENCE_SHARE = 40, 0.02
"""An old incident needs a longer calm to end: this share of its age, up to this many records."""
PATIENCE_PER_RECORD, STRAINED_SHARE, STRAINED_PATIENCE = 4, 0.08, 250
"""A strained one needs this many for each odd record, up to this share of all, or this many."""
CONFIRMING = 3
"""A running mean must stay past its limit for this many more records. A spike need not."""
DRIFT_ENDS = np.float32(0.6)
"""Drift is over at this share of its limit."""


@compiled
def judge(series: Record, channels: Records, fit: Records, tuning: Record) -> int:
    """Move the anomaly incident on by one scored record."""
    events = 0
    if not series.open:
        if not _opens(series, channels, tuning):
            return 0
        _open(series, channels, tuning)
        events = OPENED
    series.age += 1
    patience = tuning.patience + min(PATIENCE_SHARE * series.age, LONGEST_PATIENCE)
    away = False
    for j in range(len(channels)):
        channel, was_held = channels[j], channels[j].held
        away |= _hold(channel, fit[j], patience, tuning)
        # Whatever part the channel had in the first fault, this is a new one.
        channel.news |= channel.held and not was_held and series.age > habit.BRIEF
    if _spreads(series, channels) | _turns_critical(series, tuning):
        events |= UPDATED
    if _is_over(series, away, patience, tuning):
        habit.note_incident(series, channels)
        return RESOLVED
    if not series.withheld:
        return events
    lasts = series.over > habit.BRIEF or series.age > 2 * habit.BRIEF
    wide = series.age > 1 and series.rest >= 1  # the other channels are odd too
    series.withheld = not (lasts or wide or series.firm or _glares(series, tuning))
    return 0 if series.withheld else OPENED


@compiled
def _opens(series: Record, channels: Records, tuning: Record) -> bool:
    """A score past the threshold opens one at once only for a spike, or if it is glaring."""
    series.odd_run = series.odd_run + 1 if series.score >= 1 else max(series.odd_run - 1, 0)
    if series.score < 1:
        return False
    wait = max(habit.delay(_most_blamed(channels)), CONFIRMING * (series.spike < 1))
    return bool(series.odd_run > wait or _glares(series, tuning))


@compiled
def _glares(series: Record, tuning: Record) -> bool:
    return bool(max(series.size, series.spike) >= tuning.glaring)


@compiled
def _most_blamed(channels: Records) -> Record:
    lead = channels[0]
    for j in range(len(channels)):
        lead = channels[j] if channels[j].blame > lead.blame else lead
    return lead


@compiled
def _open(series: Record, channels: Records, tuning: Record) -> None:
    series.withheld = _most_blamed(channels).flares > tuning.flares
    series.open = True
    series.firm = series.critical = series.strained = series.displaced = False
    series.age = series.calm = series.over = series.strong = 0
    series.odd_run = series.since_update = series.set_aside = 0
    take_back(series)
    _name(channels)


@compiled
def _spreads(series: Record, channels: Records) -> bool:
    """Name the channels of a further fault. True if there are any."""
    series.since_update += 1
    spread = series.rest >= 1 and series.since_update > UPDATE_GAP and _name(channels)
    series.since_update *= not spread
    held = False
    for j in range(len(channels)):
        held |= channels[j].held
    for j in range(len(channels)):
        channel = channels[j]
        channel.known = channel.named and not channel.news and (channel.held or not held)
    return bool(spread)


@compiled
def _turns_critical(series: Record, tuning: Record) -> bool:
    """That takes both size and persistence."""
    series.over += series.size >= 1
    series.strong += series.size >= tuning.critical_size
    turns = series.strong >= tuning.critical_records and not series.critical
    series.critical |= turns
    series.firm |= turns or series.size > tuning.firm
    return bool(turns)


@compiled
def _is_over(series: Record, away: bool, patience: float, tuning: Record) -> bool:
    """Count the calm records. `away` is whether some channel is away from its place."""
    series.displaced |= away
    series.strained |= series.strain >= 1 and series.level < 1
    if series.strained and not series.displaced:
        # Channels that no longer follow each other still agree now and then, by chance.
        patience = min(
            PATIENCE_PER_RECORD * series.over, series.count * STRAINED_SHARE, STRAINED_PATIENCE
        )
    if series.score >= 1 or away:
        series.calm = 0
    elif not series.displaced and series.strain > tuning.eased:
        series.calm = max(series.calm - 2, 0)
    else:
        series.calm += 1
    return bool(series.calm >= patience)


@compiled
def _name(channels: Records) -> bool:
    """Name the most blamed of the channels not already known to be at fault. True if any is new."""
    worst, new = 0.0, False
    for j in range(len(channels)):
        if not channels[j].known:
            worst = max(worst, channels[j].blame)
    for j in range(len(channels)):
        channel = channels[j]
        if worst and (channel.news or not channel.named) and channel.blame >= NAMED_SHARE * worst:
            channel.named, channel.news, new = True, False, True
    return new


@compiled
def _hold(channel: Record, fit: Record, patience: float, tuning: Record) -> bool:
    """Whether the channel is away from its place. While it is held, its creep is not followed.

    A channel is held if its level is far out, or if it stepped: its own wander can carry a channel
    that stepped back under the threshold for a while, and that must not end the incident.
    """
    if not fit.active or channel.gone > LONGEST_PATIENCE:
        channel.held = False
        return False
    out = channel.level * fit.level_spread  # in the channel's deviations
    limit = (tuning.hold + tuning.give * fit.wander) * fit.level_spread
    stepped = channel.jumped > 0 and abs(out) > tuning.least_step * fit.tail
    if not channel.held:
        if not stepped and abs(out) < limit:
            return False
        channel.step, channel.step_records, channel.stepped = out, 1, False
    channel.stepped |= stepped
    near = min(RETURN_SHARE * abs(channel.step), tuning.near)
    if not (channel.stepped and abs(channel.step) > tuning.least_step):
        near = max(near, tuning.release * limit)
    away = out * np.sign(channel.step) > near
    if away:
        channel.step_records = min(channel.step_records + 1, STEP_MEMORY)
        channel.step += (out - channel.step) / channel.step_records

    channel.calm = 0 if away else channel.calm + 1
    channel.held = channel.calm < patience
    if not channel.held and abs(out) < tuning.near:
        channel.creep = channel.smooth  # a repair seldom lands on the very same level
    return bool(away)


@compiled
def judge_channels(
    series: Record, channels: Records, fit: Records, own: Floats, can_stick: bool, tuning: Record
) -> int:
    """Notice channels that freeze or thaw, and that drift from their baseline or come back."""
    events = 0
    for j in range(len(channels)):
        channel = channels[j]
        if not fit[j].active or channel.gone:
            continue
        habit.note_record(channel, fit[j], own[j], series.withheld or not series.open, tuning)
        if can_stick and is_stuck(channel) != channel.stuck:
            channel.stuck = not channel.stuck
            events |= STUCK
        if channel.baseline_spread and not series.open:
            channel.slow += tuning.drift_rate * (channel.smooth - channel.slow)
            limit = tuning.drift_limit * (DRIFT_ENDS if channel.drifted else ONE)
            drifted = abs(channel.slow - channel.baseline) > limit * channel.baseline_spread
            events |= DRIFT * (drifted != channel.drifted)
            channel.drifted = drifted
    return events
