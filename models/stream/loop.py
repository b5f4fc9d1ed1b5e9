"""The record loop. Each series runs until its records end or something needs its caller."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.network import Network
from oddwatch.models.stream import window
from oddwatch.models.stream.filters import follow
from oddwatch.models.stream.forward import INPUT, OWN
from oddwatch.models.stream.intake import take
from oddwatch.models.stream.judge import MUTED, REQUEST, SWITCH, judge, judge_channels
from oddwatch.models.stream.score import PARTNER_WAIT, expected, score
from oddwatch.models.stream.state import (
    BLOCK,
    NEVER,
    Bank,
    Floats,
    Record,
    Records,
    compiled,
    entry,
)

CLOCK_STEP = 256
"""After this many late records in a row, it is the clock that was wrong."""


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


SLOT, CURSOR, END, TRIAL, EVENTS, TASK_COLUMNS = range(6)
"""The columns of a task: a series, its span of the row order, and whether to only score."""


@entry
def advance(
    bank: Bank,
    options: Options,
    tunings: Records,
    rows: Rows,
    order: NDArray[np.int64],
    tasks: NDArray[np.int64],
    scratch: Floats,
    pair_scratch: Floats | None,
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
                    bank,
                    task[SLOT],
                    task[TRIAL] > 0,
                    options,
                    tunings[0],
                    rows,
                    row,
                    scratch,
                    pair_scratch,
                )
            task[CURSOR] += 1


@compiled
def _step(
    bank: Bank,
    slot: int,
    trial: bool,
    options: Options,
    tuning: Record,
    rows: Rows,
    row: int,
    scratch: Floats,
    pair_scratch: Floats | None,
) -> int:
    series, channels, fit = bank.series[slot, 0], bank.channels[slot], bank.fit[slot]
    time = rows.time[row]
    late = series.count > 0 and time < series.latest and series.late_run < CLOCK_STEP
    series.late_run = series.late_run + 1 if late else 0
    rows.late[row] = late

    locked = trial or series.next_switch != NEVER  # the trainer reads the window in place
    first = second = 0
    for j in range(len(channels)):
        channel = channels[j]
        if take(channel, fit[j], rows.values[row, j], time, not locked):
            bank.window[slot, :, :, j] = np.nan
        channel.gone = channel.gone + 1 if np.isnan(channel.value) else 0
        first += j < options.split and not channel.gone
        second += j >= options.split and not channel.gone
    follow(channels, fit, tuning)

    lone = options.split > 0 and (first > 0) != (second > 0)
    series.unpaired_run = series.unpaired_run + 1 if lone else 0
    counts = not late and not 0 < series.unpaired_run < PARTNER_WAIT
    events, learn = 0, counts and first + second > 0
    if series.ready:
        score(bank, slot, options.network, options.sensitivity, tuning, scratch, pair_scratch)
        rows.score[row] = series.score
        if len(rows.expected):
            for j in range(len(channels)):
                rows.expected[row, j] = expected(bank, slot, scratch[INPUT], j)
        if not (series.hushed or trial):
            events = judge(series, channels, fit, tuning)
            events |= judge_channels(series, channels, fit, scratch[OWN], options.can_stick, tuning)
        if series.open and learn and not (series.hushed or trial):
            window.add(
                bank.episode[slot], bank.window_order[slot, :0], series.set_aside, 0, channels
            )
            series.set_aside += 1
        rows.alert[row] = series.open and not series.withheld
        learn &= series.spike < tuning.firm and not _frozen(series, channels, tuning)

    if learn and not locked:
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
def _frozen(series: Record, channels: Records, tuning: Record) -> bool:
    """Whether learning must stop. An incident only just past the threshold does not stop it."""
    if not series.open:
        return bool(series.strain > tuning.strain_gate)
    held = False
    for j in range(len(channels)):
        held |= channels[j].held
    return bool(held or series.firm or (series.strained and series.age < tuning.strain_records))
