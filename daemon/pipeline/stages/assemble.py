"""Gathers each machine's tag readings into one row per step of event time."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import chain, islice
from operator import getitem
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch, Layout
from oddwatch.connectors.codecs.limits import MAX_FIELDS
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.input_settings import DEFAULT_STEP, InputSettings
from oddwatch.connectors.numbering import Numbering, distinct_codes
from oddwatch.daemon.pipeline.clock import LATE, ON_TIME
from oddwatch.daemon.pipeline.stages.stage import NO_TIME, SetBack, Snapshot, Timing
from oddwatch.daemon.pipeline.stages.tag_grid import END, HELD, READING, ClosedSteps, TagGrid

FEEDS = (0, 1)
MAX_STATES = 256  # of one machine
STATE = None  # stands for the operating state among a machine's tags


class _Machine(dict[str | None, int]):
    """One feed of one key: the series of each of its tags, in order of arrival."""

    def __init__(self, key: str, feed: int, grid: TagGrid) -> None:
        self.key, self.feed, self._grid = key, feed, grid
        self.slot = grid.machines.take_one()
        self.states: Numbering[str] = Numbering()
        self._layout: Layout = ()
        grid.machines.rows["first"][self.slot] = self[STATE]

    def __missing__(self, tag: str | None) -> int:
        if len(self) > MAX_FIELDS:
            return END
        series = self[tag] = self._grid.series.take_one()
        return series

    def link(self) -> None:
        """Put new tags in their place by name, which is the order of every row's values."""
        if len(self._layout) != len(self) - 1:
            self._layout = self._sorted(len(self) - 1)
            order = [self[STATE], *map(self.__getitem__, self._layout)]
            self._grid.series.rows["next"][order] = [*order[1:], END]

    def layout(self, width: int) -> Layout:
        """As it was when the machine had this many tags."""
        return self._layout if width == len(self._layout) else self._sorted(width)

    def state_number(self, state: str) -> float:
        return (
            self.states[state] if state in self.states or len(self.states) < MAX_STATES else np.nan
        )

    def _sorted(self, width: int) -> Layout:
        return tuple(sorted(map(str, islice(self, 1, 1 + width))))


class Assemble:
    """A `Stage`. A row has each tag's last good value, unless that is older than `hold`.

    A step with no reading makes no row. A step closes when its machine reports a time `lateness`
    past the step's end. The row has the time of the step's start, and its last reading's offset.
    """

    name = "assemble"

    def __init__(self, settings: InputSettings) -> None:
        spans = (settings.step or DEFAULT_STEP, settings.lateness, settings.hold)
        self._grid = TagGrid(*(span // timedelta(microseconds=1) for span in spans))
        self.step, self.lateness = self._grid.step, self._grid.lateness
        self._machines: dict[tuple[str, int], _Machine] = {}
        self._by_slot: dict[int, _Machine] = {}
        self.late = 0
        """Readings that missed their row, as late or ahead. They stand in later rows."""
        self.refused = 0
        """Readings of tags or states past a machine's limit."""

    def process(self, batch: Batch, timing: Timing | None = None) -> tuple[Batch, Timing]:
        stated = np.array([state != "" for state in batch.states], bool)[batch.state]
        row, column = np.nonzero(np.column_stack([stated, ~np.isnan(batch.values)]))
        starts = np.cumsum([0, *(1 + len(layout) for layout in batch.layouts)])
        tags = _objects(chain.from_iterable((STATE, *layout) for layout in batch.layouts))

        owners, owner = distinct_codes((batch.key * 2 + batch.feed).take(row))
        distinct = [self._machine(batch.keys[code // 2], code % 2) for code in owners.tolist()]
        readings = np.empty(len(row), READING)
        readings["machine"] = np.array([machine.slot for machine in distinct], int)[owner]
        # In order of arrival, which decides the tags that a machine at its limit takes.
        pairs = pa.array(
            owner * np.int64(len(tags)) + starts[batch.layout[row]] + column
        ).dictionary_encode()
        whose, tag = np.divmod(pairs.dictionary.to_numpy(), len(tags))
        machines = _objects(distinct)
        series = np.fromiter(map(getitem, machines[whose], tags[tag], strict=True), np.int64)
        readings["series"] = series[pairs.indices.to_numpy()]
        for machine in distinct:
            machine.link()
        for name in ("time", "partition", "offset"):
            readings[name] = getattr(batch, name)[row]
        readings["timing"] = ON_TIME if timing is None else timing[row]
        steps = readings["time"] // self.step
        readings["step"] = np.where(readings["timing"] == LATE, 2 * NO_TIME, steps)
        is_state = column == 0
        readings["value"][~is_state] = batch.values[row[~is_state], column[~is_state] - 1]
        states = _objects(batch.states)[batch.state[row[is_state]]]
        readings["value"][is_state] = list(
            map(_Machine.state_number, machines[owner[is_state]], states, strict=True)
        )

        admitted = (readings["series"] != END) & ~np.isnan(readings["value"])
        self.refused += len(readings) - int(admitted.sum())
        rows, late = self._grid.put(readings if admitted.all() else readings[admitted])
        self.late += late
        batch = self._batch(rows)
        return batch, np.full(len(batch), ON_TIME, np.int8)

    def set_back(self, clocks: Sequence[SetBack]) -> Batch:
        grid, machines = self._grid, [self._machine(key, feed) for key, feed, _ in clocks]
        batch = self._close(machines)
        for machine, clock in zip(machines, clocks, strict=True):
            own, held = grid.machines.rows[machine.slot], grid.series.rows["time"][:, HELD]
            own["newest"], own["open_from"] = clock.time, (clock.time - grid.lateness) // grid.step
            series = list(machine.values())
            held[series] = held[series].clip(max=clock.time)  # or they would never grow old
        return batch

    def finish(self) -> Batch:
        return self._close([self._machines[name] for name in sorted(self._machines)])

    def _close(self, machines: list[_Machine]) -> Batch:
        grid = self._grid
        ticks = np.zeros(len(machines), READING)
        ticks["machine"] = [machine.slot for machine in machines]
        ticks["series"] = END
        ticks["time"] = grid.machines.rows["newest"][ticks["machine"]] + grid.ring * grid.step
        batch = self._batch(grid.put(ticks)[0])
        return batch.take(np.argsort(batch.time, kind="stable"))

    def snapshot(self, key: str) -> Snapshot | None:
        """The readings that are held or waiting. They fit any `lateness` and `hold`."""
        grid = self._grid
        feeds, arrays = {}, {}
        for machine in filter(None, (self._machines.get((key, feed)) for feed in FEEDS)):
            own, series = grid.machines.rows[machine.slot], grid.series.rows[[*machine.values()]]
            tag, cell = np.nonzero(series["time"] != NO_TIME)
            origin = np.vstack([own["origin"], [0, 0]])[cell]
            feeds[str(machine.feed)] = {
                "tags": list(machine)[1:],
                "states": list(machine.states),
                "newest": int(own["newest"]),
                "open_from": int(own["open_from"]),
            }
            arrays[f"at{machine.feed}"] = np.column_stack([tag, series["time"][tag, cell], origin])
            step = own["open_from"] + (cell - own["open_from"]) % grid.ring
            arrays[f"step{machine.feed}"] = np.where(cell == grid.ring, 2 * NO_TIME, step)
            arrays[f"value{machine.feed}"] = series["value"][tag, cell]
        return Snapshot({"step": grid.step, "feeds": feeds}, arrays) if feeds else None

    def restore(self, key: str, snapshot: Snapshot) -> None:
        grid = self._grid
        if (step := snapshot.meta["step"]) != grid.step:
            raise UserError(
                f"The stored state was learned with --step {step / 1e6:g}s. "
                "Set that again, or start afresh with a new --group."
            )
        self.drop([key])
        for feed, saved in snapshot.meta["feeds"].items():
            machine = self._machine(key, int(feed))
            machine.states.number(saved["states"])
            series = np.array([machine[tag] for tag in (STATE, *saved["tags"])])
            machine.link()
            own = grid.machines.rows[machine.slot]
            own["newest"] = saved["newest"]
            own["open_from"] = max(saved["open_from"], (saved["newest"] - grid.lateness) // step)
            tag, time, partition, offset = snapshot.arrays[f"at{feed}"].T
            readings = np.empty(len(tag), READING)
            readings["machine"], readings["series"] = machine.slot, series[tag]
            readings["time"], readings["value"] = time, snapshot.arrays[f"value{feed}"]
            readings["partition"], readings["offset"] = partition, offset
            readings["step"] = snapshot.arrays.get(f"step{feed}", time // step)
            readings["timing"] = LATE  # which moves no clock
            grid.put(readings)

    def drop(self, keys: Iterable[str]) -> None:
        for name in ((key, feed) for key in keys for feed in FEEDS):
            if (machine := self._machines.pop(name, None)) is not None:
                del self._by_slot[machine.slot]
                self._grid.machines.give_back([machine.slot])
                self._grid.series.give_back(list(machine.values()))

    def _machine(self, key: str, feed: int) -> _Machine:
        machine = self._machines.get((key, feed))
        if machine is None:
            machine = self._machines[key, feed] = _Machine(key, feed, self._grid)
            self._by_slot[machine.slot] = machine
        return machine

    def _batch(self, rows: ClosedSteps) -> Batch:
        # Names are looked up once for all the rows that share them.
        kind = (rows.machine * (MAX_FIELDS + 1) + rows.width) * (MAX_STATES + 1) + rows.state
        _, firsts, kind = np.unique(kind, return_index=True, return_inverse=True)
        machines = list(map(self._by_slot.__getitem__, rows.machine[firsts].tolist()))
        keys, layouts, states = Numbering[str](), Numbering[Layout](), Numbering[str]()
        key = keys.number(machine.key for machine in machines)
        layout = layouts.number(
            map(_Machine.layout, machines, rows.width[firsts].tolist(), strict=True)
        )
        state = states.number(
            "" if number < 0 else machine.states.names[number]
            for machine, number in zip(machines, rows.state[firsts].tolist(), strict=True)
        )
        values = np.full((len(kind), rows.width.max(initial=0)), np.nan)
        values[np.arange(values.shape[1]) < rows.width[:, None]] = rows.values
        batch = Batch(
            keys=keys.names,
            key=key[kind],
            layouts=layouts.names,
            layout=layout[kind],
            values=values,
            time=rows.time,
            partition=rows.partition.astype(np.int32),
            offset=rows.offset,
            feed=np.array([machine.feed for machine in machines], np.int8)[kind],
            states=states.names or [""],
            state=state[kind],
        )
        return batch.take(rows.width > 0)  # a state alone is no row


def _objects(items: Iterable[Any]) -> NDArray[np.object_]:
    return np.fromiter(items, object)
