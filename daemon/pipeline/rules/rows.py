"""Makes a batch's rows ready for the detector, by the rules of their keys.

The rules are worked out once for each key and layout, into a plan of steps for the compiled loop.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch, Layout
from oddwatch.connectors.numbering import Numbering
from oddwatch.daemon.alerts.incidents import Incidents, Key
from oddwatch.daemon.pipeline import angles
from oddwatch.daemon.pipeline.keys import Keys
from oddwatch.daemon.pipeline.rules import steps
from oddwatch.daemon.pipeline.rules.book import Policy
from oddwatch.daemon.pipeline.rules.limits import SIDES, Limits, bound
from oddwatch.daemon.pipeline.stages.stage import Snapshot
from oddwatch.models.stream.state import Structs

Event = tuple[int, Callable[[], None]]
"""A row, and what announces the alert that it caused."""

SPARE_PLANS, PLANS_A_KEY = 4096, 8
"""Past so many, most are of keys and layouts that are gone, and all are made afresh."""

_PLAN = np.dtype([(name, "i4") for name in ("given", "start", "end", "layout", "width")])
_NO_PLAN = np.array((-1, 0, 0, 0, 0), _PLAN)
_MICROSECOND = timedelta(microseconds=1)


class Ruled(NamedTuple):
    """An angle's sine takes its column, and its cosine comes after the row's other channels."""

    layouts: Sequence[Layout]
    layout: NDArray[np.int32]
    values: NDArray[np.float64]
    idle: NDArray[np.bool_]  # the machine is stopped, or starting up
    events: list[Event]
    restarts: list[int]  # the first rows to be scored after a stop

    def in_degrees(self, expected: NDArray[np.float64], width: int) -> NDArray[np.float64]:
        """The detector's expected values, shaped like the batch again."""
        order = np.argsort(self.layout, kind="stable")
        used, starts = np.unique(self.layout[order], return_index=True)
        for code, rows in zip(used.tolist(), np.split(order, starts[1:]), strict=False):
            names = self.layouts[code]
            for name in dict.fromkeys(map(angles.whole, filter(angles.is_part, names))):
                sine, cosine = map(names.index, angles.parts(name))
                expected[rows, sine] = angles.degrees(expected[rows, sine], expected[rows, cosine])
                expected[rows, cosine] = np.nan
        return expected[:, :width]


class Rules:
    def __init__(self, keys: Keys, incidents: Incidents, feeds: tuple[str, ...]) -> None:
        self.limits, self._keys = Limits(incidents, feeds), keys
        self._runs = np.zeros(0, steps.RUN)  # by key number
        self._forget_plans()

    def _forget_plans(self) -> None:
        self._layouts = Numbering[Layout]()
        self._steps, self._used, self._made = np.zeros(64, steps.STEP), 0, 0
        self._plans: dict[int, dict[int, tuple[int, ...]]] = {}  # by key number and layout
        self._latest = np.full(len(self._runs), _NO_PLAN)  # by key number

    def apply(
        self,
        batch: Batch,
        key: NDArray[np.int64],
        mode: NDArray[np.int8],
        muted: NDArray[np.bool_] | None,
    ) -> Ruled:
        """`key` has each row's key number, and `muted` the cells of muted channels."""
        layouts, layout, values = batch.layouts, batch.layout, batch.values
        idle, events, width = np.zeros(len(batch), bool), list[Event](), values.shape[1]
        restarts = []
        if self._keys.book.rules and len(batch):
            plans = self._plans_of(batch, key)
            layouts, layout = self._layouts.names, plans["layout"].copy()
            values = np.full((len(batch), max(width, plans["width"].max())), np.nan)
            values[:, :width] = batch.values
            state = self._steps, plans, self._runs, self.limits.states.rows
            cells = np.zeros((0, 0), bool) if muted is None else muted
            time = np.require(batch.time, np.int64, ["C", "W"])
            idle, happened = steps.apply(*state, key, time, mode, cells, values)
            restarts = [row for row, _, what, *_ in happened if what == steps.RESTARTED]
            for row, step, what, since, reading in happened:
                if what != steps.RESTARTED:
                    place, offset = int(self._steps[step]["place"]), int(batch.offset[row])
                    facts = place, what, since, reading, int(time[row]), offset
                    events.append((row, partial(self.limits.announce, *facts)))
        if muted is not None:
            values = values.copy()
            values[:, :width][muted] = np.nan
        return Ruled(layouts, layout, values, idle, events, restarts)

    def _plans_of(self, batch: Batch, key: NDArray[np.int64]) -> Structs:
        self._make_room()
        most = SPARE_PLANS + PLANS_A_KEY * len(self._keys)
        if max(self._made, len(self._layouts) - 2 * len(batch.layouts)) > most:
            self._forget_plans()
        given = self._layouts.number(batch.layouts).take(batch.layout)
        plans = self._latest.take(key)
        if len(other := np.flatnonzero(plans["given"] != given)):
            pairs, which = np.unique(key[other] << 32 | given[other], return_inverse=True)
            found = np.array([self._plan(*divmod(each, 1 << 32)) for each in pairs.tolist()], _PLAN)
            plans[other], self._latest[pairs >> 32] = found[which], found
        return plans

    def _make_room(self) -> None:
        if more := len(self._keys.clocks) - len(self._runs):
            self._runs = np.concatenate([self._runs, np.zeros(more, steps.RUN)], dtype=steps.RUN)
            self._latest = np.concatenate([self._latest, np.full(more, _NO_PLAN)])

    def _plan(self, number: int, given: int) -> tuple[int, ...]:
        own = self._plans.setdefault(number, {})
        if given not in own:
            key, names = self._keys.by_number[number], self._layouts.names[given]
            policy = self._keys.policy(key)
            self._keys.book.note_channels(policy, names)
            listed, layout = self._steps_for(key, policy, names)
            start, self._used, self._made = self._used, self._used + len(listed), self._made + 1
            if self._used > len(self._steps):
                self._steps = np.resize(self._steps, 2 * self._used)
            self._steps[start : self._used] = np.array(listed, steps.STEP)
            own[given] = given, start, self._used, self._layouts[layout], len(layout)
        return own[given]

    def _steps_for(self, key: Key, policy: Policy, names: Layout) -> tuple[list[Any], Layout]:
        rule, layout = policy.rule, list(names)
        listed: list[Any] = [(steps.MISSING, 0, 0, 0, value, 0) for value in rule.missing_values]
        if rule.running_when:
            channel, operator, value = rule.running_when
            column = next((j for j, name in enumerate(names) if policy.plain(name) == channel), -1)
            start_up = -1 if rule.start_up is None else rule.start_up // _MICROSECOND
            listed.append((steps.RUNNING, steps.OPERATORS[operator], column, 0, value, start_up))
        for column, name in enumerate(names):
            limit = policy.limit(name)
            for side, order in SIDES.items():
                if limit and (edge := bound(limit, side)) is not None:
                    place, length = self.limits.place(key, (side, name), limit), limit.length
                    step = steps.LIMIT, order, column, place, edge, length // _MICROSECOND
                    listed += [step] * (place is not None)
            if policy.ignores(name):
                listed.append((steps.IGNORE, 0, column, 0, 0, 0))
            elif policy.is_angle(name):
                listed.append((steps.ANGLE, 0, column, len(layout), 0, 0))
                layout[column], cosine = angles.parts(name)
                layout.append(cosine)
        return listed, tuple(layout)

    def stopped(self) -> list[bool]:
        """By key number."""
        self._make_room()
        return list(self._runs["stopped"].tolist())

    def dump(self, key: Key) -> Snapshot | None:
        if not self._keys.policy(key).places:
            return None
        self._make_room()
        return Snapshot({"run": self._runs[key.number].item(), "limits": self.limits.dump(key)}, {})

    def load(self, key: Key, stored: Snapshot | None) -> None:
        """After the key's series and incidents. The rules may have changed since."""
        self._make_room()
        policy = self._keys.policy(key)
        if stored and policy.rule.running_when:
            self._runs[key.number] = tuple(stored.meta["run"])
        self.limits.load(key, policy, stored.meta["limits"] if stored else [])
        for series in key.series.values():
            self._keys.book.note_channels(policy, series.names)
            if self.limits.withdrawn(key):  # its next row closes them
                self._keys.muting[series.number] = None

    def drop(self, key: Key) -> None:
        self._make_room()
        self._plans.pop(key.number, None)
        self._runs[key.number], self._latest[key.number] = 0, _NO_PLAN
        self.limits.drop(key)
