"""Is the fault still there? That is asked of what a channel was before it, and not of the live
model, which goes on learning and would soon call any lasting fault normal.

A watched channel has four measures, each in units of its limits at the time. The one that is
largest during the fault gives its size and its symptom.
"""

import numpy as np

from oddwatch.models.stream import calendar
from oddwatch.models.stream.state import (
    ACTIVITY,
    JITTER,
    JUMP,
    LEVEL,
    LIVE,
    MEASURES,
    NEW,
    OFFSET,
    ONE,
    PAIR,
    SPIKE,
    STANDING,
    TIMING,
    ZERO,
    Floats,
    Struct,
    Structs,
    compiled,
    entry,
    within,
)
from oddwatch.models.stream.tuning import BACK, BASELINE, FAST, MEDIUM, NEAREST, SLOW, UNSURE_BACK

RESIDUAL, VALUE, NOISE, SCHEDULE = range(MEASURES)


@entry
def start(watch: Struct, channel: Struct, tuning: Struct) -> None:
    """Take the channel's baselines and limits, which the fault has hardly moved yet."""
    watch.on, watch.away, watch.model = True, True, LIVE
    watch.rows = watch.calm = watch.longest_calm = watch.side = watch.turns = 0
    watch.base_level, watch.base_residual = channel.level_baseline, channel.residual_baseline
    watch.base_activity = channel.centre[ACTIVITY] / tuning.centring
    watch.offset = watch.bias = watch.latest = watch.size = watch.largest = 0
    watch.activity = channel.activity
    watch.level = watch.mean_level = channel.level_fast
    watch.youth = channel.youth
    watch.deviation = abs(channel.value - watch.base_level)
    change = 0.4 * channel.limit[SPIKE] if channel.gain[JITTER] else np.float32(3)
    watch.unit[RESIDUAL] = change + channel.limit[OFFSET]
    watch.unit[VALUE] = 2 * channel.limit[LEVEL] + channel.limit[JUMP] / 2
    if channel.limit[JUMP] == np.inf:  # it has never moved, so its reading is the only scale
        watch.unit[VALUE] = abs(channel.origin + watch.base_level) / 4 or np.inf
    elif not channel.gain[JUMP]:  # it has two states, and its level is not judged
        watch.unit[VALUE] = np.inf
    watch.unit[NOISE] = channel.limit[ACTIVITY] * 0.9
    watch.unit[SCHEDULE] = channel.limit[TIMING]
    watch.pair_unit = channel.limit[PAIR]
    for m in range(MEASURES):
        watch.typical[m] = 0


@entry
def clear(watch: Struct, channel: Struct) -> None:
    """Take a fault that is over, or standing, out of the running means, so that the next shows."""
    channel.residual_slow = channel.residual_baseline = channel.residual_fast
    channel.level_medium = channel.level_baseline = channel.level_fast = watch.level
    if not watch.away:
        if watch.rows > BASELINE:  # the live model may by now find the healthy channel odd
            channel.residual_age = FAST
        channel.scatter = channel.jitter = 0
        channel.activity = channel.activity_slow = min(channel.activity, watch.base_activity)
    channel.stayed = 0
    channel.age = min(channel.age, FAST)


@compiled
def follow(
    watch: Struct, channel: Struct, fit: Struct, bands: Floats, j: int, time: int, tuning: Struct
) -> bool:
    """Measure a watched channel. True if it has come back. One with no reading never has."""
    if channel.absent:
        return False
    watch.rows += 1
    first = ONE / np.float32(watch.rows)
    # A wild reading must not keep the means high long after it.
    reach = max(watch.size, ONE) * tuning.cap
    level = within(channel.value, watch.base_level, reach * watch.unit[VALUE])
    watch.level += (level - watch.level) / np.float32(FAST)
    base, before = watch.base_residual / np.float32(2), watch.side
    residual = within(channel.residual[watch.model], base, reach * watch.unit[RESIDUAL] + abs(base))
    watch.offset += max(ONE / np.float32(FAST), first) * (residual - watch.offset)
    # A mean over the latest quarter of the fault's life, so that one spike is soon over.
    watch.activity += min(max(4 * first, 1 / MEDIUM), 1 / FAST) * (channel.step - watch.activity)
    timing = max(channel.views[TIMING], ZERO) if not np.isnan(fit.on) else ZERO
    if fit.timed:
        outside = calendar.outside(bands, j, time, watch.level) / fit.scale
        timing = max(timing, outside / watch.unit[SCHEDULE])
    off = min(abs(watch.offset), abs(watch.offset - watch.base_residual)) / watch.unit[RESIDUAL]
    if off > tuning.cap:  # it is no mere mismatch, and MMOD would be slow to see it end
        watch.pair_unit = np.inf
    mismatch = channel.views[PAIR] / watch.pair_unit
    measures = (
        max(off, mismatch),
        abs(watch.level - watch.base_level) / watch.unit[VALUE],
        (watch.activity - watch.base_activity) / watch.unit[NOISE],
        timing,
    )
    lead = leading(watch)
    watch.latest = measures[lead]
    for m in range(MEASURES):  # a fault that shows clearly in two must end in both
        if watch.typical[m] > tuning.named * watch.typical[lead] > 0:
            watch.latest = max(watch.latest, measures[m])
    # Channels that no longer follow each other still agree now and then, by chance.
    lasted = watch.rows - watch.calm
    unsure = lead == RESIDUAL and (watch.rows < 2 * SLOW or not one_sided(watch))
    share, most = UNSURE_BACK if unsure else BACK
    bar = max(min(share * watch.largest, most), NEAREST)
    if watch.latest > bar and watch.calm > tuning.patience:  # healthy channels have blips too
        if watch.latest > 1:
            watch.calm -= int(tuning.patience)
        return False
    if watch.latest > bar or watch.rows <= FAST:
        rate = max(ONE / np.float32(SLOW), first)
        for m in range(MEASURES):
            watch.typical[m] += rate * (measures[m] - watch.typical[m])
        watch.bias += rate * (watch.offset - watch.bias)
        watch.mean_level += rate * (watch.level - watch.mean_level)
        watch.size = watch.typical[leading(watch)]
        watch.largest = max(watch.largest, watch.size)
        watch.deviation = max(watch.deviation, abs(watch.level - watch.base_level))
        if measures[RESIDUAL] > 1:
            watch.side = np.sign(watch.offset)
            watch.turns += before * watch.side < 0 or mismatch > off
        watch.longest_calm, watch.calm = max(watch.longest_calm, watch.calm), 0
        return False
    watch.calm += 1
    # The longer a fault has lasted, the more chances it has had to seem over.
    wait = tuning.patience + min(2 * lasted // BASELINE, SLOW)
    if lead == RESIDUAL and not one_sided(watch):
        wait += min(SLOW + 3 * watch.longest_calm, 3 * lasted, BASELINE)
    elif unsure:
        wait += min(2 * tuning.patience, lasted)
    was_away, watch.away = watch.away, watch.calm < wait
    return bool(was_away and not watch.away)


@entry
def leading(watch: Struct) -> int:
    """The measure that the fault shows in most."""
    lead = 0
    for m in range(MEASURES):
        lead = m if watch.typical[m] > watch.typical[lead] else lead
    return lead


@entry
def one_sided(watch: Struct) -> bool:
    """Whether the residual has kept its sign, but for rare turns."""
    return bool(watch.turns * 512 <= watch.rows)


@entry
def expected(watches: Structs, channel: Struct) -> np.float32:
    """What the channel should read. If it moved together with the others, that is its old level."""
    watch = watches[NEW] if watches[NEW].on else watches[STANDING]
    if not watch.on:
        return channel.expected[LIVE]
    return watch.base_level if leading(watch) == VALUE else channel.expected[watch.model]
