"""The record loop. Each series runs until its records end or something needs its caller."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.network import Network
from oddwatch.models.stream import (
    calendar,
    drift,
    limits,
    pairs,
    readings,
    reference,
    residuals,
    score,
    views,
    window,
)
from oddwatch.models.stream.state import (
    FROZEN,
    LIVE,
    NEVER,
    TIMING,
    TRACE,
    ZERO,
    Arrays,
    Floats,
    Integers,
    Struct,
    Structs,
    compiled,
    entry,
)

USE, SCORE_ONLY, MUTE = range(3)
"""What to do with a record. One that is only scored changes nothing."""
CHECK, MUTED, REQUEST, SWITCH = (1 << bit for bit in range(4))
"""Why the loop hands a series back: to look at its incidents, to close them, to ask for a retrain,
or to use one."""
SLOT, CURSOR, END, SIGNALS, TASK_COLUMNS = range(5)
"""The columns of a task: a series, its span of the row order, and why it stopped."""


class Records(NamedTuple):
    """A batch with room for its results. Channel `j` of row `i`'s series is in the column
    `columns[mapping[i], j]` of `values` and `expected`, unless that is -1."""

    values: NDArray[np.float64]
    columns: Integers
    mapping: Integers
    time: Integers
    mode: NDArray[np.int8]
    score: Floats
    alert: NDArray[np.bool_]
    expected: NDArray[np.float64]  # without rows, unless the caller wants it

    @classmethod
    def plain(cls, values: NDArray[np.float64], time: Integers) -> Self:
        """Records to use, with the very channels of their series."""
        count, width = values.shape
        columns, mapping = np.arange(width).reshape(1, -1), np.zeros(count, np.int64)
        results = np.zeros(count, np.float32), np.zeros(count, bool), np.zeros((0, width))
        return cls(values, columns, mapping, time, np.full(count, USE, np.int8), *results)


class Options(NamedTuple):
    network: Network
    split: int  # how many of the channels are a pair's first feed
    can_stick: bool
    warmup: int  # in records,
    warmup_time: int  # or in time, whichever ends first


class Scratch(NamedTuple):
    series: Structs  # copies, for a record that must change nothing
    channels: Structs
    work: Floats


@entry
def advance(
    arrays: Arrays,
    options: Options,
    tunings: Structs,
    scratch: Scratch,
    pair_work: Floats | None,
    rows: Records,
    order: Integers,
    tasks: Integers,
) -> None:
    """Run each task, and leave in it how far it got and why it stopped."""
    tuning = tunings[0]
    for task in tasks:
        slot, task[SIGNALS] = task[SLOT], 0
        while task[CURSOR] < task[END] and not task[SIGNALS]:
            row, series, channels = order[task[CURSOR]], arrays.series[slot], arrays.channels[slot]
            if series[0].count >= series[0].next_switch:
                task[SIGNALS] = SWITCH
                break
            task[CURSOR] += 1
            if rows.mode[row] == MUTE:
                task[SIGNALS] = MUTED * series[0].open
                continue
            if rows.mode[row] == SCORE_ONLY:
                scratch.series[0] = series[0]
                for j in range(len(channels)):
                    scratch.channels[j] = channels[j]
                series, channels = scratch.series, scratch.channels
            _take(arrays, slot, series[0], channels, options, rows, row)
            if series[0].ready:
                given = series[0], channels, options, tuning, scratch.work
                _score(arrays, slot, *given, rows, row, pair_work)
            if rows.mode[row] == USE:
                task[SIGNALS] = _judge(arrays, slot, options, tuning, scratch.work, rows.time[row])
                task[SIGNALS] |= _learn(arrays, slot, rows.time[row])
            rows.alert[row] = series[0].alert


@compiled
def _take(
    arrays: Arrays,
    slot: int,
    series: Struct,
    channels: Structs,
    options: Options,
    rows: Records,
    row: int,
) -> None:
    fit, columns, time = arrays.fit[slot, LIVE], rows.columns[rows.mapping[row]], rows.time[row]
    gap, series.latest = time - series.latest if series.count else 0, time
    paused = series.period and gap > 10 * series.period
    if paused:
        score.pause(series, gap / series.period)
    if gap > 0:
        series.period += (
            (min(gap, 10 * series.period) - series.period) // 16 if series.period else gap
        )
    # The trainer reads the window in place.
    may_change = rows.mode[row] == USE and series.next_switch == NEVER
    for j in range(len(channels)):
        channel = channels[j]
        reading = rows.values[row, columns[j]] if columns[j] >= 0 else np.nan
        if readings.take(channel, fit[j], reading, time, may_change):
            arrays.window[slot, : series.learned, j], fit[j].step = np.nan, 0
            for each in arrays.fit[slot, :, j]:
                each.void, each.active, each.timed = each.void or each.active, False, False
            series.next_request = min(series.next_request, series.count + readings.DEAD_RUN)
            channel.drift_mean = 0
            limits.forget(channel)
        channel.absent = np.isnan(channel.value) or channel.stuck or channel.idle
        if paused or channel.missing:  # no step leads across a pause
            channel.age = 0
    first = second = 0
    for j in range(len(channels) if options.split else 0):
        first += j < options.split and not channels[j].gone
        second += j >= options.split and not channels[j].gone
    series.unpaired_run = series.unpaired_run + 1 if (first > 0) != (second > 0) else 0
    series.warm |= series.ready and (
        series.count >= options.warmup or time - series.born >= options.warmup_time
    )


@compiled
def _score(
    arrays: Arrays,
    slot: int,
    series: Struct,
    channels: Structs,
    options: Options,
    tuning: Struct,
    work: Floats,
    rows: Records,
    row: int,
    pair_work: Floats | None,
) -> None:
    fit, width, split = arrays.fit[slot, LIVE], len(channels), options.split
    for model in range(FROZEN if series.frozen else LIVE, -1, -1):
        residuals.estimate(arrays, slot, model, channels, options.network, tuning, work)
    farthest = ZERO
    for j in range(width):
        channel = channels[j]
        away = views.follow(channel, fit[j], tuning)
        farthest = max(farthest, ZERO if channel.context else away)
        if fit[j].timed and not channel.absent:
            bands, time = arrays.calendar[slot, LIVE], rows.time[row]
            outside = calendar.follow(channel, fit[j].scale, bands, j, time, series.period)
            channel.views[TIMING] = max(channel.views[TIMING], outside)
    if pair_work is not None and fit[0].pair_unit:  # given None, numba leaves MMOD uncompiled
        x, y = work[residuals.STANDARD, :split], work[residuals.STANDARD, split:width]
        pairs.follow(series, channels, arrays.pair[slot], fit[0].pair_unit, x, y, tuning, pair_work)
    score.score(series, channels, farthest, tuning)
    if series.warm:
        rows.score[row], watches = series.score, arrays.watches[slot]
        for j in range(width if len(rows.expected) else 0):
            channel, column = channels[j], rows.columns[rows.mapping[row], j]
            if column >= 0 and fit[j].active:
                rows.expected[row, column] = channel.origin + reference.expected(
                    watches[j], channel
                )


@compiled
def _judge(
    arrays: Arrays, slot: int, options: Options, tuning: Struct, work: Floats, time: int
) -> int:
    """Move the limits and the references on, and say whether the incidents need a look."""
    series, channels, fit = arrays.series[slot, 0], arrays.channels[slot], arrays.fit[slot]
    if not series.ready:
        return 0
    news = series.warm and score.find_surprises(series, channels, tuning)
    place, drift_rate = series.scored % TRACE, drift.rate_at(series.period)
    arrays.trace_time[slot, place] = time
    for j in range(len(channels)):
        channel = channels[j]
        expected, channel.watched = channel.expected[LIVE], False
        if series.watching:
            for watch in arrays.watches[slot, j]:
                if watch.on:
                    bands, then = arrays.calendar[slot, watch.model], fit[watch.model, j]
                    news |= reference.follow(watch, channel, then, bands, j, time, tuning)
                    channel.watched = True
            expected = reference.expected(arrays.watches[slot, j], channel)
        if series.warm and not series.unpaired_run:  # a feed that is away is `silent`
            news |= readings.check(channel, time, options.can_stick)
        drift.follow(channel, fit[LIVE, j], expected, drift_rate, tuning)
        arrays.trace[slot, place, 0, j] = channel.value
        arrays.trace[slot, place, 1, j] = expected

    score.end_record(series)
    if series.block_rows >= limits.block_length(series, tuning):
        for j in range(len(channels)):
            peaks = arrays.peaks[slot, j]
            limits.end_block(channels[j], fit[LIVE, j], peaks, series.count, tuning, work[0])
        news |= drift.measure(series, channels, fit[LIVE], arrays.drift[slot], tuning)
        score.end_block(series, channels, tuning)  # last, as it begins the next block
    return CHECK * (news or series.count >= series.next_check or time >= series.check_by)


@compiled
def _learn(arrays: Arrays, slot: int, time: int) -> int:
    series = arrays.series[slot, 0]
    if 0 < series.unpaired_run < pairs.PARTNER_WAIT:
        return 0
    pending = series.next_switch != NEVER
    rows, times = arrays.window[slot], arrays.window_time[slot]
    channels, present = arrays.channels[slot], False
    for j in range(len(channels)):
        if not channels[j].absent:
            present = True
            break
    if present:
        window.add(rows, times, series.learned, time, channels, pending)
    series.learned, series.count = series.learned + present, series.count + 1
    due = series.count >= series.next_request or time >= series.request_by
    return REQUEST * (due and not pending)
