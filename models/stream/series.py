"""One series: its slot in a bank, the timing of its retrains, and its incidents."""

from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream import explain, limits, reference
from oddwatch.models.stream.bank import BLANK_CHANNEL, Bank
from oddwatch.models.stream.defaults import DAY, MINUTE
from oddwatch.models.stream.incidents import Event, Machine
from oddwatch.models.stream.loop import CHECK, MUTED, REQUEST
from oddwatch.models.stream.reports import Report, observe, report
from oddwatch.models.stream.retrainer import Retrain, Retrainer
from oddwatch.models.stream.state import (
    FROZEN,
    FROZEN_PARTS,
    LIVE,
    NEVER,
    NEW,
    STANDING,
    Arrays,
    Floats,
    Model,
    Struct,
    Structs,
)
from oddwatch.models.stream.training import Job
from oddwatch.models.stream.tuning import FAST, MEDIUM

SHORTEST_INTERVAL, LONGEST_INTERVAL, INTERVAL_TIMES = 64, 8192, (2 * DAY, 14 * DAY)
"""Between retrains: in records, and for a key that reports rarely in time."""
JOINING = 256
"""A channel that appears later joins the model after this many records."""
SHORTEST_DELAY, LONGEST_DELAY = 20, 256
"""A model is switched in an eighth of an interval after it was asked for, within these bounds."""
_NEW_NORMALS = "new_normal", "accepted", "relearned"


class Series:
    """The records of one key in one operating state."""

    def __init__(self, number: int, retrainer: Retrainer, sensitivity: float) -> None:
        self.number, self.names = number, tuple[str, ...]()
        self.bank: Bank | None = None
        self.slot = self.generation = 0
        self.fresh = True  # the next retrain starts from random weights
        self.pending: Retrain | None = None
        self.accepted: Floats = np.zeros((0, 0), np.float32)
        self.candidates: list[str] = []  # names that have come once
        self.incidents = Machine()
        self.tuning, self._retrainer = retrainer.tuning, retrainer
        self._sensitivity, self._context = sensitivity, frozenset[str]()

    @property
    def arrays(self) -> Arrays:
        assert self.bank, "a series gets a slot with its first reading"
        return self.bank.arrays

    @property
    def state(self) -> Struct:
        return self.arrays.series[self.slot, 0]

    @property
    def channels(self) -> Structs:
        return self.arrays.channels[self.slot]

    @property
    def watches(self) -> Structs:
        return self.arrays.watches[self.slot]

    def readings(self) -> list[explain.Finding]:
        values = explain.readings(self.arrays, self.slot)
        return [explain.Finding(n, *v, 0, None) for n, v in zip(self.names, values, strict=True)]

    def places(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self.names.index(name) for name in names}

    def mask(self, names: Collection[str] | None) -> NDArray[np.bool_]:
        """Which channels have one of the names. None is for all."""
        return np.array([names is None or name in names for name in self.names], bool)

    def reset(self, chosen: NDArray[np.bool_] | int, fields: Iterable[str]) -> None:
        for field in fields:
            self.channels[field][chosen] = BLANK_CHANNEL[field][0]

    def configure(
        self, sensitivity: float | None = None, context: Collection[str] | None = None
    ) -> None:
        """`context` names channels that explain others, and are never at fault. Neither setting
        is stored, and one that is None stays as it is."""
        self._sensitivity = self._sensitivity if sensitivity is None else sensitivity
        self._context = self._context if context is None else frozenset(context)
        if self.bank:
            self.state["sensitivity"] = self._sensitivity
            self.channels["context"] = self.mask(self._context)

    def handle(self, signals: int) -> list[Report]:
        """Do what the record loop stopped for."""
        reports = []
        if signals & MUTED:
            reports = self.apply(self.incidents.close("muted"))
            self.channels["stuck"] = self.channels["missing"] = False
        if signals & CHECK:
            reports = self._check()
        if signals & REQUEST:
            self.request()
        return reports

    # Incidents

    def _check(self) -> list[Report]:
        channels, watches = self.channels, self.watches
        for j in np.flatnonzero(channels["fresh"] & ~watches["on"][:, NEW]).tolist():
            reference.start(watches[j, NEW], channels[j], self._retrainer.constants)
        channels["fresh"] = False
        seen = observe(self.arrays, self.slot, self.names, self.tuning)
        return self.apply(self.incidents.step(seen, self.tuning))

    def apply(self, events: list[Event]) -> list[Report]:
        """Bring the record loop's state into line with the incidents, and report the events."""
        state, channels, machine = self.state, self.channels, self.incidents
        watches, new, standing = self.watches, machine.faulty(False), machine.faulty(True)
        for j in np.flatnonzero(watches["on"].any(axis=1)).tolist():
            name, own = self.names[j], watches[j]
            if name in standing and not own[STANDING]["on"]:
                own[STANDING] = own[NEW]
            for watch, wanted in zip(own, (new, standing), strict=True):
                if watch["on"] and name not in wanted:
                    watch["on"] = False
                    reference.clear(watch, channels[j])
        assert self.bank
        given = self.arrays, self.slot, self.names, self.bank.options.split, self.generation
        reports = [report(*given, event) for event in events]
        if any(event.reason in _NEW_NORMALS for event in events):
            self._restart_drift(forget=True)
        elif any(event.reason and event.incident.standing for event in events):
            self._restart_drift(forget=False)
        drifting = machine.drifting()
        channels["drifting"] = self.mask(drifting) if drifting else False
        state["watching"] = bool(new or standing)
        state["frozen"] = (watches["on"] & (watches["model"] == FROZEN)).any()
        state["alert"] = any(each.kind == "anomaly" for each in machine.open)
        state["open"] = bool(machine.open)
        state["next_check"] = state["check_by"] = NEVER
        if timed := [each for each in machine.open if each.kind not in ("stuck", "missing")]:
            # The older an incident, the less often it needs a look.
            last = max(timed, key=lambda each: max(each.count, each.stirred))
            wait = min(
                max((state["count"] - max(last.count, last.stirred)) // 8, MEDIUM // 2),
                LONGEST_DELAY,
            )
            state["next_check"] = state["count"] + wait
            state["check_by"] = state["latest"] + max(
                (state["latest"] - last.time) // 8, 30 * MINUTE
            )
        return reports

    def _restart_drift(self, forget: bool) -> None:
        """The window so far holds a long fault or an old normal, so it is no reference for wear."""
        self.state["drift_from"] = self.state["latest"]
        if forget:
            drifting = self.incidents.drifting()
            others = [name not in drifting for name in self.names]
            self.arrays.fit[self.slot, LIVE]["drift_scale"][others] = 0
            self.channels["drift"][others] = 0
        if self.pending:
            self.request(soon=True)

    # Retrains

    def begin(self, time: int, warmup: int) -> None:
        """The first models come early, since the limits are learned from their surprises."""
        self.state["born"], self.state["request_by"] = time, time + INTERVAL_TIMES[0]
        self.state["next_request"] = min(SHORTEST_INTERVAL, warmup // 2)

    def request(self, soon: bool = False) -> None:
        """Ask for a retrain on the window as it is now, in place of any that is pending."""
        self.cancel()
        state, growth = self.state, self.tuning.growth
        count, age = int(state["count"]), int(state["latest"] - state["born"])
        interval = min(max(int(count * growth), SHORTEST_INTERVAL), LONGEST_INTERVAL)
        state["next_request"] = count + interval
        state["request_by"] = state["latest"] + int(np.clip(growth * age, *INTERVAL_TIMES))
        if state["learned"] >= FAST:
            delay = min(max(interval // 8, SHORTEST_DELAY), LONGEST_DELAY)
            state["next_switch"] = count + min(SHORTEST_DELAY if soon else delay, count // 4)
            state["requested_rows"] = state["learned"]
            self.resume()

    def job(self, rows: int) -> Job:
        """A retrain on the window as it was after so many rows."""
        assert self.bank
        arrays, slot = self.arrays, self.slot
        live = {part: getattr(arrays, part)[slot, LIVE] for part in FROZEN_PARTS}
        return Job(
            arrays.window[slot, :rows],
            arrays.window_time[slot, :rows],
            self.accepted,
            Model(**live, drift=arrays.drift[slot], pair=arrays.pair[slot]),
            self.fresh,
            rows,
            int(self.state["drift_from"]),
            self.bank.options.split,
        )

    def resume(self) -> None:
        """Queue the retrain that the state says is pending, if any."""
        if self.state["next_switch"] != NEVER:
            self.pending = self._retrainer.request(self.job(int(self.state["requested_rows"])))

    def cancel(self) -> None:
        """Forget the pending retrain."""
        if self.pending:
            self.pending.model.cancel()
            self.pending, self.state["next_switch"] = None, NEVER

    def switch(self) -> None:
        """Put the pending retrain's model to use. Blocks until it is trained."""
        assert self.pending
        model, self.pending = self._retrainer.result(self.pending), None
        self.state["next_switch"] = NEVER
        if model:
            self.install(model)

    def install(self, model: Model) -> None:
        arrays, slot, state, channels = self.arrays, self.slot, self.state, self.channels
        if state["watching"]:  # the new model may have learned the fault
            for part in FROZEN_PARTS if not state["frozen"] else ():
                getattr(arrays, part)[slot, FROZEN] = getattr(arrays, part)[slot, LIVE]
            latest, standing = self.watches.T
            on_top = standing["on"] & (latest["model"] == LIVE)
            latest["base_residual"][on_top] = standing["bias"][on_top]
            state["frozen"], self.watches["model"] = True, FROZEN
        old, new, held = arrays.fit[slot, LIVE].copy(), model.fit, channels["drifting"]
        # The reference for drift is kept where it is in use or soon may be, or the new is in doubt.
        held = held | state["watching"] | ((new["drift_scale"] == 0) & (channels["drift"] >= 1))
        for part in FROZEN_PARTS:
            if len(getattr(model, part)):
                getattr(arrays, part)[slot, LIVE] = getattr(model, part)
        arrays.drift[slot, ~held] = model.drift[~held]
        if held.any():
            for name in "drift_centre", "drift_scale", "drift_offset":
                arrays.fit[slot, LIVE][name][held] = old[name][held]
        if len(model.pair):
            arrays.pair[slot] = model.pair
        if (joined := new["active"] & ~old["active"]).any():
            channels["drift_mean"][joined] = new["centre"][joined]
        channels["rebase"] = True
        limits.rescale(channels, arrays.peaks[slot], old, new)
        if (~new["active"] & ~channels["absent"]).any():
            state["next_request"] = min(state["next_request"], state["count"] + JOINING)
        self.generation += 1
        state["ready"], self.fresh = True, False
