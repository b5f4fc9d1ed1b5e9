"""The record loop. Each series runs until its records end or something needs its caller."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.mmod.score import pair_parts
from oddwatch.models.network import Network
from oddwatch.models.stream import window
from oddwatch.models.stream.evidence import (
    ERROR,
    INPUT,
    filter_part,
    follow,
    likeliest,
    residual_part,
    weigh,
)
from oddwatch.models.stream.intake import take
from oddwatch.models.stream.judge import MUTED, REQUEST, SWITCH, judge, judge_channels
from oddwatch.models.stream.state import BLOCK, NEVER, Bank, Floats, Record, Records, compiled

CLOCK_STEP = 256
"""After this many late records in a row, it is the clock that was wrong."""
PARTNER_WAIT = 64
"""Records of one feed alone are learned only once the other has been away for this many."""


class Rows(NamedTuple):
    """A batch, with each row's values in the order of its series' channels."""

    values: NDArray[np.float64]
    time: NDArray[np.int64]
    muted: NDArray[np.bool_]
    score: Floats
    alert: NDArray[np.bool_]
    late: NDArray[np.bool_]
    expected: NDArray[np.float64]  # without rows, unless the caller wants it

    @classmethod
    def blank(
        cls,
        values: NDArray[np.float64],
        time: NDArray[np.int64],
        muted: NDArray[np.bool_],
        explain: bool = False,
    ) -> Self:
        """The input, with room for the results."""
        count, width = values.shape
        score, expected = (
            np.full(count, np.nan, np.float32),
            np.full((count * explain, width), np.nan),
        )
        return cls(
            values, time, muted, score, np.zeros(count, bool), np.zeros(count, bool), expected
        )


class Options(NamedTuple):
    network: Network
    split: int
    sensitivity: float
    can_stick: bool


SLOT, CURSOR, END, EVENTS = range(4)
"""The columns of a task: a series, and its span of the row order."""


@compiled
def advance(
    bank: Bank,
    options: Options,
    tunings: Records,
    rows: Rows,
    order: NDArray[np.int64],
    tasks: NDArray[np.int64],
    scratch: Floats,
    pair_scratch: Floats,
) -> None:
    """Run each task, and leave in it how far it got and why it stopped."""
    for task in tasks:
        task[EVENTS] = 0
        while task[CURSOR] < task[END] and not task[EVENTS]:
            row = order[task[CURSOR]]
            series = bank.series[task[SLOT], 0]
            if series.count >= series.next_switch:
                task[EVENTS] = SWITCH
                break
            if rows.muted[row]:
                task[EVENTS] = MUTED if series.alerting else 0
            else:
                task[EVENTS] = _step(
                    bank, task[SLOT], options, tunings[0], rows, row, scratch, pair_scratch
                )
            task[CURSOR] += 1


@compiled
def _step(
    bank: Bank,
    slot: int,
    options: Options,
    tuning: Record,
    rows: Rows,
    row: int,
    scratch: Floats,
    pair_scratch: Floats,
) -> int:
    series, channels, fit = bank.series[slot, 0], bank.channels[slot], bank.fit[slot]
    time = rows.time[row]
    late = series.count > 0 and time < series.latest and series.late_run < CLOCK_STEP
    series.late_run = series.late_run + 1 if late else 0
    rows.late[row] = late

    retraining = series.next_switch != NEVER  # the trainer is reading the window
    first = second = 0
    for j in range(len(channels)):
        channel = channels[j]
        if take(channel, fit[j], rows.values[row, j], time, not retraining):
            bank.window[slot, :, :, j] = np.nan
        channel.gone += 1
        if not np.isnan(channel.value):
            channel.gone = 0
            follow(channel, fit[j], tuning)
            first += j < options.split
            second += j >= options.split

    lone = options.split > 0 and (first > 0) != (second > 0)
    series.unpaired_run = series.unpaired_run + 1 if lone else 0
    counts = not late and not 0 < series.unpaired_run < PARTNER_WAIT
    events, learn = 0, counts and first + second > 0
    if series.ready:
        instant, rest = _score(bank, slot, options, tuning, scratch, pair_scratch)
        rows.score[row] = series.score
        if len(rows.expected):
            for j in range(len(channels)):
                rows.expected[row, j] = expected(bank, slot, scratch[INPUT], j)
        if not series.hushed:
            if not series.open and instant < 1:
                for j in range(len(channels)):
                    fit[j].bias += tuning.bias_rate * scratch[ERROR, j]
            events = judge(series, channels, fit, rest, tuning)
            events |= judge_channels(series, channels, fit, options.can_stick, tuning)
        if series.open and learn and not series.hushed:
            window.add(
                bank.episode[slot], bank.window_order[slot, :0], series.set_aside, 0, channels
            )
            series.set_aside += 1
        rows.alert[row] = series.open
        learn &= instant < tuning.gate and not _frozen(series, channels)

    if learn and not retraining:
        window.add(
            bank.window[slot], bank.window_order[slot], series.learned, series.count, channels
        )
        series.learned, series.untrained = series.learned + 1, True
        series.probation = min(series.probation + 1, window.PROBATION * BLOCK)
    if not late:
        series.latest = time
    if counts:
        series.count += 1
        if series.count == series.next_request:
            events |= REQUEST
    return events


@compiled
def _frozen(series: Record, channels: Records) -> bool:
    """Whether learning must stop. An incident only just past the threshold does not stop it."""
    if not series.open:
        return False
    held = False
    for j in range(len(channels)):
        held |= channels[j].held
    return bool(held or series.firm)


@compiled
def _score(
    bank: Bank, slot: int, options: Options, tuning: Record, scratch: Floats, pair_scratch: Floats
) -> tuple[float, float]:
    """Set the series' score. Returns the record's own score, and that of the unnamed channels."""
    series, channels, fit = bank.series[slot, 0], bank.channels[slot], bank.fit[slot]
    limits = bank.limits[slot, 0]
    precisions = bank.residual_precision[slot], bank.precision[slot]
    instant = rest = 0.0
    for skip_named in range(2 if series.open else 1):
        distance, level, activity, spike, strain = weigh(
            options.network,
            bank.weights[slot],
            precisions,
            channels,
            fit,
            skip_named > 0,
            limits,
            tuning,
            scratch,
        )
        if limits.split and not skip_named:
            distance = max(distance, _pair_distance(bank, slot, tuning, scratch, pair_scratch))
        level_alone = np.sqrt(level) / tuning.level_limit
        if skip_named:
            strain_alone = np.sqrt(spike) / (tuning.strain_limit * limits.spike)
            series.rest_trend += tuning.strain_rate * (min(strain_alone, 3.0) - series.rest_trend)
            rest = options.sensitivity * max(level_alone, series.rest_trend)
            continue
        part = residual_part(distance, limits.residual_unit, tuning)
        series.trend += tuning.trend_smoothing * (part - series.trend)
        strength = series.trend + filter_part(level, activity, tuning) - limits.threshold
        series.lingering += tuning.linger_rate * (min(strength, 0.3) + 0.5 - series.lingering)
        joint = np.exp(
            tuning.gain * (strength + tuning.linger * (series.lingering - 0.5 - strength))
        )
        instant = np.sqrt(spike) / (tuning.spike_limit * limits.spike)
        series.size = max(level_alone, np.sqrt(strain) / (tuning.strain_limit * limits.spike))
        alone = max(series.size, instant)
        series.score = options.sensitivity * max(joint, min(alone, alone**tuning.alone))
        series.size = options.sensitivity * max(series.size, joint)
    return options.sensitivity * instant, rest


@compiled
def _pair_distance(
    bank: Bank, slot: int, tuning: Record, scratch: Floats, pair_scratch: Floats
) -> float:
    """MMOD's verdict on the record, on the scale of the squared residual view."""
    series, limits = bank.series[slot, 0], bank.limits[slot, 0]
    if series.unpaired_run >= PARTNER_WAIT:
        return 0.0
    means = bank.pair_parts[slot]
    if not series.unpaired_run:  # else the last pair's verdict stands
        width, parts = bank.fit.shape[1], pair_scratch[: len(means)]
        x, y = scratch[INPUT, : limits.split], scratch[INPUT, limits.split : width]
        pair_parts(bank.pair[slot], x, y, pair_scratch[len(means) :], parts)
        worst = 0.0
        for i in range(len(means)):
            # Quick to rise, so that the verdict is right on an incident's first record.
            means[i] = max(means[i] + tuning.smoothing * (parts[i] - means[i]), parts[i] / 2)
            worst = max(worst, parts[i])
        series.pair_distance = tuning.pair_weight * (worst / limits.pair_unit) ** 2
    return float(series.pair_distance * limits.residual_unit)


@compiled
def expected(bank: Bank, slot: int, standard: Floats, j: int) -> float:
    """What channel `j` should read, in its own units, given the others' standardised values."""
    channel, fit = bank.channels[slot, j], bank.fit[slot, j]
    if not fit.active:
        return np.nan
    guess = 0.0 if fit.flat else likeliest(bank.precision[slot], standard, j)
    return float(channel.origin + fit.centre + channel.offset + guess * fit.scale)
