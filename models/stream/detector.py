"""Scores batches of mixed series, and keeps each one's model up to date."""

from collections.abc import Callable, Sequence

import numpy as np

from oddwatch.models.stream.defaults import WARMUP
from oddwatch.models.stream.judge import REQUEST, SWITCH
from oddwatch.models.stream.lineup import Indices, Lineup, Names, Table
from oddwatch.models.stream.loop import CURSOR, END, EVENTS, SLOT, TASK_COLUMNS, Options, Rows
from oddwatch.models.stream.retrainer import Retrainer
from oddwatch.models.stream.series import JOINING, Series
from oddwatch.models.stream.settle import settle
from oddwatch.models.stream.shelf import Shelf, widen, widen_blocks
from oddwatch.models.stream.state import network_for
from oddwatch.models.stream.tuning import Tuning

Listener = Callable[[Series, int, int], None]
"""Hears a series' events (see `judge`) and the row that caused them, before its next row."""

MAX_CHANNELS = 1024
SECOND_FEED = "1/"
"""In a pair, the prefix of the second feed's channels. The first feed's sort before it."""


class Detector:
    """What a series scores depends on its own records alone: not on batches, nor on timing."""

    def __init__(
        self,
        window: int,
        warmup: int | None = None,
        sensitivity: float = 1.0,
        *,
        paired: bool = False,
        can_stick: bool = True,
        device: str = "cpu",
        tuning: Tuning | None = None,
    ) -> None:
        self.tuning = tuning or Tuning()
        self.retrainer = Retrainer(self.tuning, device)
        self.series: dict[int, Series] = {}
        self.window, self.paired, self._warmup = window, paired, warmup or WARMUP
        self._sensitivity, self._can_stick = float(sensitivity), can_stick
        self._shelves: dict[int, Shelf] = {}  # by id
        self._schemas: dict[Names, int] = {(): 0}
        self._names: list[Names] = [()]
        self._unused: list[int] = []
        self._places = np.zeros((0, 3), np.int64)  # by series number: schema, shelf and slot

    def add(self) -> Series:
        """A new series, which has no channel yet."""
        number = self._unused.pop() if self._unused else len(self.series)
        if number == len(self._places):
            self._places = np.resize(self._places, (2 * number + 1, 3))
        self._places[number] = 0
        self.series[number] = Series(number, self._warmup, self.tuning, self.retrainer)
        return self.series[number]

    def remove(self, series: Series) -> None:
        series.cancel()
        if series.shelf:
            self._free(series.shelf, series.slot)
        del self.series[series.number]
        self._unused.append(series.number)

    def place(self, series: Series, names: Names) -> None:
        """Give the series a blank slot for these channels, which are sorted."""
        split = sum(name < SECOND_FEED for name in names) % len(names) if self.paired else 0
        options = Options(network_for(len(names)), split, self._sensitivity, self._can_stick)
        shelf = next((s for s in self._shelves.values() if s.free and s.options == options), None)
        if not shelf:
            shelf = Shelf(options, self.window, self.tuning.record())
            self._shelves[id(shelf)] = shelf
        series.names, series.shelf, series.slot = names, shelf, shelf.take()
        self._places[series.number] = self._schema(names), id(shelf), series.slot
        if len(self._names) > 2 * len(self.series) + 1:  # most are no longer in use
            self._schemas, self._names = {(): 0}, [()]
            for number, each in self.series.items():
                self._places[number, 0] = self._schema(each.names)

    def _schema(self, names: Names) -> int:
        if names not in self._schemas:
            self._schemas[names] = len(self._names)
            self._names.append(names)
        return self._schemas[names]

    def _free(self, shelf: Shelf, slot: int) -> None:
        shelf.free.append(slot)
        if len(shelf.free) == len(shelf.bank.series):
            del self._shelves[id(shelf)]

    def extend(self, series: Series, names: Sequence[str], time: int) -> bool:
        """Add channels to the series. False if that would pass the limit."""
        wider = tuple(sorted({*series.names, *names}))
        if len(wider) > MAX_CHANNELS:
            return False
        was_pending = series.pending is not None
        series.cancel()
        old, slot, places = series.shelf, series.slot, np.searchsorted(wider, series.names)
        self.place(series, wider)
        series.lessons = widen_blocks(series.lessons, places, len(wider))
        if not old:
            series.begin(time)
            return True
        widen(old.bank, slot, series.bank, series.slot, places)
        self._free(old, slot)
        series.fresh, state = True, series.state
        for episodes in series.episodes.values():
            episodes.clear()
        if was_pending:
            series.request(soon=True)
        if state["ready"]:
            state["next_request"] = min(state["next_request"], state["count"] + JOINING)
        return True

    def score(
        self, table: Table, listener: Listener, explain: bool = False
    ) -> tuple[Rows, Indices]:
        """Score and learn the rows. Also returns those refused for having too many channels.

        Blocks only for a retrain that is due and not finished.
        """
        out = Rows.blank(table.values, table.time, table.muted, explain)
        # NumPy sorts 16-bit numbers by radix, several times faster.
        small = table.series.astype(np.int16) if len(self._places) < 1 << 15 else table.series
        order, refused = np.argsort(small, kind="stable")[np.count_nonzero(small < 0) :], []
        while len(order):
            numbers = table.series[order]
            schema = self._places[numbers, 0]
            lineup = Lineup(table, order, self._names, schema)
            # A row with a channel that is new to its series waits, with the series' later rows.
            novel = lineup.novel()[order].nonzero()[0]
            firsts = novel[np.unique(numbers[novel], return_index=True)[1]].tolist()
            waiting = np.zeros(len(order), bool)
            for first in firsts:
                waiting[first : np.searchsorted(numbers, numbers[first], "right")] = True

            if len(ready := order[~waiting & (schema > 0)]):
                values = lineup.values()
                expected = np.full((len(out.expected), values.shape[1]), np.nan)
                rows = out._replace(values=values, expected=expected)
                self._run(rows, ready, table.series[ready], listener)
                if explain:
                    lineup.put_back(expected, out.expected, ready)
            for first in firsts:
                row, series = order[first], self.series[numbers[first]]
                if not self.extend(series, table.present(row), int(table.time[row])):
                    refused.append(row)
                    waiting[first] = False
            order = order[waiting]
        self.retrainer.start()
        return out, np.array(refused, np.int64)

    def _run(self, rows: Rows, order: Indices, numbers: Indices, listener: Listener) -> None:
        starts = np.r_[0, np.diff(numbers).nonzero()[0] + 1]
        numbers = numbers[starts]
        _, shelves, slots = self._places[numbers].T
        tasks = np.zeros((len(starts), TASK_COLUMNS), np.int64)
        tasks[:, SLOT], tasks[:, CURSOR], tasks[:, END] = slots, starts, [*starts[1:], len(order)]
        going = np.arange(len(tasks))
        while len(going):
            for shelf in np.unique(shelves[going]):
                mine = going[shelves[going] == shelf]
                part = tasks[mine]
                self._shelves[shelf].advance(rows, order, part)
                tasks[mine] = part
            stopped = going[tasks[going, EVENTS] & ~SWITCH > 0]
            for i in stopped:
                series, row = self.series[numbers[i]], int(order[tasks[i, CURSOR] - 1])
                events = settle(series, int(tasks[i, EVENTS]), int(rows.time[row]))
                if events & ~REQUEST:
                    listener(series, events, row)
            going = stopped[tasks[stopped, CURSOR] < tasks[stopped, END]]
            if not len(going):
                # Waiting for models last of all lets the most retrains gather into each stack.
                going = (tasks[:, EVENTS] == SWITCH).nonzero()[0]
                for i in going:
                    self.series[numbers[i]].switch()
