"""Scores batches of mixed series, and keeps each one's model up to date."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.slots import Slots
from oddwatch.models.stream.bank import Bank, slot_bytes, widen, widened
from oddwatch.models.stream.columns import Names, Table, locate
from oddwatch.models.stream.defaults import LONGEST_WARMUP, WARMUP
from oddwatch.models.stream.loop import (
    CURSOR,
    END,
    SIGNALS,
    SLOT,
    SWITCH,
    TASK_COLUMNS,
    USE,
    Options,
    Records,
)
from oddwatch.models.stream.reports import Report
from oddwatch.models.stream.retrainer import Retrainer
from oddwatch.models.stream.series import JOINING, Series
from oddwatch.models.stream.state import NEVER, Floats, Integers, network_for
from oddwatch.models.stream.tuning import Tuning

MAX_CHANNELS = 1024
SECOND_FEED = "1/"
"""In a pair, the prefix of the second feed's channels. The first feed's sort before it."""


class Scored(NamedTuple):
    score: Floats
    alert: NDArray[np.bool_]
    expected: NDArray[np.float64]  # shaped like the values, if asked for
    reports: list[tuple[int, Report]]  # each with the row that caused it
    refused: list[tuple[int, str]]  # rows, and the limit that they passed


class Progress(NamedTuple):
    """How far a series has come."""

    latest: int
    warmed: float  # how much of the warm-up is done
    generation: int
    learning: bool
    trend: tuple[float, ...]  # the peak of each of the latest blocks, and of the one in progress


class Detector:
    """What a series scores depends on its own records alone: not on batches, nor on timing."""

    def __init__(
        self,
        window: int,
        warmup: int | timedelta | None = None,
        sensitivity: float = 1.0,
        *,
        paired: bool = False,
        can_stick: bool = True,
        device: str = "cpu",
        memory: float = np.inf,
        tuning: Tuning | None = None,
    ) -> None:
        """The series' state may take `memory` bytes. Past that, no new series is begun."""
        self.retrainer = Retrainer(tuning or Tuning(), device)
        self.series: dict[int, Series] = {}
        self.window, self.paired, self.memory, self.used_memory = window, paired, memory, 0
        self.warmup = (warmup, NEVER) if isinstance(warmup, int) else (WARMUP, LONGEST_WARMUP)
        if isinstance(warmup, timedelta):
            self.warmup = NEVER, warmup // timedelta(microseconds=1)
        self._sensitivity, self._can_stick = float(sensitivity), can_stick
        self._banks: dict[int, Bank] = {}  # by id
        self._schemas: dict[Names, int] = {(): 0}
        self._places = Slots(np.zeros(3, np.int64))  # by series number: schema, bank and slot

    def add(self) -> Series:
        """A new series, which has no channel yet."""
        number = self._places.take_one()
        self.series[number] = Series(number, self.retrainer, self._sensitivity)
        return self.series[number]

    def remove(self, series: Series) -> None:
        series.cancel()
        if series.bank:
            self._free(series.bank, series.slot)
        del self.series[series.number]
        self._places.give_back([series.number])

    def place(self, series: Series, names: Names) -> None:
        """Give the series a blank slot for these channels, which are sorted."""
        split = sum(name < SECOND_FEED for name in names) % len(names) if self.paired else 0
        options = Options(network_for(len(names)), split, self._can_stick, *self.warmup)
        free = (b for b in self._banks.values() if len(b.slots) < b.capacity)
        bank = next((b for b in free if b.options == options), None)
        bank = bank or Bank(options, self.window, self.retrainer.tuning.record())
        self._banks[id(bank)] = bank
        self.used_memory += slot_bytes(len(names), self.window)
        series.names, series.bank, series.slot = names, bank, bank.take()
        self._places.rows[series.number] = self._schema(names), id(bank), series.slot
        if len(self._schemas) > 2 * len(self.series) + 1:  # most are no longer in use
            self._schemas = {(): 0}
            for number, each in self.series.items():
                self._places.rows[number, 0] = self._schema(each.names)

    def _schema(self, names: Names) -> int:
        return self._schemas.setdefault(names, len(self._schemas))

    def _free(self, bank: Bank, slot: int) -> None:
        bank.slots.give_back([slot])
        self.used_memory -= slot_bytes(bank.options.network.inputs, self.window)
        if not len(bank.slots):
            del self._banks[id(bank)]

    def room_for(self, series: Series, more: int) -> str | None:
        """None if the series may have so many more channels, and else the limit in the way."""
        width = len(series.names)
        if width + more > MAX_CHANNELS:
            return "too_many_channels"
        growth = slot_bytes(width + more, self.window) - (width and slot_bytes(width, self.window))
        return "out_of_memory" if self.used_memory + growth > self.memory else None

    def extend(self, series: Series, names: Sequence[str], time: int) -> None:
        """Add channels to the series."""
        wider = tuple(sorted({*series.names, *names}))
        was_pending = series.pending is not None
        series.cancel()
        old, slot, places = series.bank, series.slot, np.searchsorted(wider, series.names)
        self.place(series, wider)
        series.accepted, series.fresh = widened(series.accepted, places, len(wider)), True
        if not old:
            series.begin(time, self.warmup[0])
        else:
            widen(old.arrays, slot, series.arrays, series.slot, places)
            self._free(old, slot)
            if was_pending:
                series.request(soon=True)
            state = series.state
            state["next_request"] = min(state["next_request"], state["count"] + JOINING)
        series.configure()

    def progress(self) -> dict[int, Progress]:
        """By number, of each series that has a channel. In bulk, as it is often asked for."""
        found, numbers = {}, np.fromiter(self.series, int)
        _, banks, slots = self._places.rows[numbers].T
        for bank in self._banks.values():
            state = bank.arrays.series[:, 0].take(slots[mine := banks == id(bank)])
            age = (
                state["count"] / self.warmup[0],
                (state["latest"] - state["born"]) / self.warmup[1],
            )
            warmed = np.where(state["warm"], 1.0, np.maximum(*age).clip(max=0.99))
            learning = state["experience"] < self.retrainer.tuning.young
            peaks = np.column_stack([state["recent_scores"], state["peak_score"] * state["warm"]])
            trends = tuple(peaks[peaks != 0].astype(float).round(2).tolist())
            ends = np.count_nonzero(peaks, axis=1).cumsum()
            columns = numbers[mine], state["latest"], warmed, learning, np.r_[0, ends[:-1]], ends
            for number, time, done, young, start, end in zip(
                *(column.tolist() for column in columns), strict=True
            ):
                generation = self.series[number].generation
                found[number] = Progress(time, done, generation, young, trends[start:end])
        return found

    def score(self, table: Table, explain: bool = False) -> Scored:
        """Score and learn the rows. Blocks only for a retrain that is due and not finished."""
        count, width = table.values.shape
        expected = np.full((count * explain, width), np.nan)
        out = Scored(np.full(count, np.nan, np.float32), np.zeros(count, bool), expected, [], [])
        values = np.require(table.values, np.float64, ["C", "W"])
        time = np.require(table.time, np.int64, ["C", "W"])
        # NumPy sorts 16-bit numbers by radix, several times faster.
        small = table.series.astype(np.int16) if len(self._places.rows) < 1 << 15 else table.series
        order = np.argsort(small, kind="stable")[np.count_nonzero(small < 0) :]
        while len(order):
            numbers = table.series[order]
            schema = self._places.rows[numbers, 0]
            columns, mapping, novel = locate(table, order, list(self._schemas), schema)
            # A row that adds channels to its series waits, with the series' later rows.
            waiting, additions = np.zeros(len(order), bool), []
            for place in np.flatnonzero(novel[order] & (table.mode[order] == USE)).tolist():
                series = self.series[numbers[place]]
                if not waiting[place] and (new := self._admit(series, table, order[place], out)):
                    waiting[place : np.searchsorted(numbers, series.number, "right")] = True
                    additions.append((series, new, int(time[order[place]])))
                    self.used_memory += slot_bytes(len(series.names) + len(new), self.window)
            if len(ready := order[~waiting & (schema > 0)]):
                rows = Records(values, columns, mapping, time, table.mode, *out[:3])
                self._run(rows, ready, table.series[ready], out.reports)
            for series, new, when in additions:
                self.used_memory -= slot_bytes(len(series.names) + len(new), self.window)
                self.extend(series, new, when)
            order = order[waiting]
        self.retrainer.start()
        out.reports.sort(key=lambda report: report[0])
        return out

    def _admit(self, series: Series, table: Table, row: int, out: Scored) -> list[str]:
        """The row's channels that its series should gain.

        After a series' first record a name must come twice, so that names made from serial numbers
        or times never join. Those past a limit are ignored, and the known channels are scored.
        """
        known = set(series.names)
        new = [name for name in table.present(row) if name not in known]
        if known and set(series.candidates).isdisjoint(new):
            series.candidates = [*series.candidates, *new][-JOINING:]
            return []
        if limit := self.room_for(series, len(new)):
            out.refused.extend([] if known else [(int(row), limit)])
            return []
        series.candidates = [name for name in series.candidates if name not in new]
        return new

    def _run(
        self, rows: Records, order: Integers, numbers: Integers, reports: list[tuple[int, Report]]
    ) -> None:
        bounds = np.diff(numbers, prepend=-1, append=-1).nonzero()[0]
        series, every = numbers[bounds[:-1]], np.zeros((len(bounds) - 1, TASK_COLUMNS), np.int64)
        _, banks, every[:, SLOT] = self._places.rows[series].T
        every[:, CURSOR], every[:, END] = bounds[:-1], bounds[1:]
        for bank in sorted(set(banks.tolist())):
            tasks = every[mine := np.flatnonzero(banks == bank)]
            while len(tasks):
                self._banks[bank].advance(rows, order, tasks)
                signals = tasks[:, SIGNALS]
                # Waiting for models last of all lets the most retrains gather into each stack.
                stopped = np.flatnonzero(signals & ~SWITCH).tolist()
                for i in stopped:
                    each, row = self.series[series[mine[i]]], int(order[tasks[i, CURSOR] - 1])
                    reports += [(row, report) for report in each.handle(int(signals[i]))]
                    rows.alert[row] = each.state["alert"]
                for i in () if stopped else np.flatnonzero(signals).tolist():
                    self.series[series[mine[i]]].switch()
                going = tasks[:, CURSOR] < tasks[:, END]
                tasks, mine = tasks[going], mine[going]
