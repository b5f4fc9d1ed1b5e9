"""What a person says of a series, or of some of its channels."""

from collections.abc import Collection
from copy import deepcopy

import numpy as np

from oddwatch.models.stream import accepted
from oddwatch.models.stream.defaults import LONGEST_WARMUP
from oddwatch.models.stream.incidents import Event, Reason
from oddwatch.models.stream.loop import CHECK
from oddwatch.models.stream.memory import LIMITS, Memory, blank, blocks_of, forget, stretch_of
from oddwatch.models.stream.reports import Report
from oddwatch.models.stream.retrainer import Retrainer
from oddwatch.models.stream.series import SHORTEST_INTERVAL, Series
from oddwatch.models.stream.state import LIVE, NEVER, Model
from oddwatch.models.stream.tuning import BASELINE

RELEARNING, RELEARNING_INTERVAL = 768, 192
"""The records for which a relearned channel is not judged, and those between their retrains."""
YOUNG_WINDOWS = 6
"""Meanwhile the window is sampled as if the series had had only so many windows of records. An old
one takes in so few that the channel would go unwatched for weeks."""
AFTER_A_STOP = 128
"""The records that a machine gets to settle, before it is held against what it was at its stop."""

_READINGS = (
    "origin reading before reading_time seen restarted rises falls resets counter value expected"
)

Chosen = Collection[str] | None
"""Some channels, or all."""


class JudgedSeries(Series):
    """A series that takes verdicts. They act at its own retrains and checks, so that what it
    scores still depends on no batch."""

    def __init__(self, number: int, retrainer: Retrainer, sensitivity: float) -> None:
        super().__init__(number, retrainer, sensitivity)
        self.memory = Memory()

    def configure(self, sensitivity: float | None = None, context: Chosen = None) -> None:
        super().configure(sensitivity, context)
        if self.memory.relearning:
            self.channels["context"] |= self.mask(self.memory.relearning)

    def handle(self, signals: int) -> list[Report]:
        """A move between accepted levels is no news, and a restarted machine is checked."""
        for name, j in self.places(self.memory.spans).items():
            low, high = self.memory.spans[name]
            if low <= self.channels["drift_mean"][j] <= high:
                self.channels["drift"][j] = 0
        if signals & CHECK:
            accepted.follow_origins(self, self.memory)
        if self.state["count"] >= self.memory.settled:
            for name, j in self.places(self.memory.at_stop).items():
                if not self.watches["on"][j].any():
                    channel, usual = self.channels[j], self.memory.at_stop[name]
                    channel["residual_slow"] = channel["residual_baseline"] = usual
                    channel["age"] = channel["residual_age"] = max(channel["age"], BASELINE)
            self.memory.at_stop, self.memory.settled = {}, NEVER
        return super().handle(signals)

    def restart(self) -> None:
        """The machine runs again. It may warm up in peace, and is then held against what it was at
        its stop, so that a fault that arose while it stood still shows."""
        if self.bank and self.state["warm"]:
            usual = zip(self.names, self.channels["residual_baseline"].tolist(), strict=True)
            self.memory.at_stop = self.memory.at_stop or dict(usual)
            self.channels["rebase"] = True
            self.memory.settled = int(self.state["count"]) + AFTER_A_STOP
            self.state["next_check"] = min(self.state["next_check"], self.memory.settled)

    def apply(self, events: list[Event]) -> list[Report]:
        stretches = {each.name: stretch_of(self, self.memory, each) for each in self.incidents.open}
        for event in (each for each in events if each.reason):
            ended = stretch_of(self, self.memory, event.incident)
            ended.end, ended.last_block = int(self.state["latest"]), blocks_of(self)
            if event.reason not in ("accepted", "relearned"):
                self.memory.last = ended
                forget(self, ended)
        self.memory.open = stretches
        reports = super().apply(events)
        self.state["next_check"] = min(self.state["next_check"], self.memory.settled)
        return reports

    def request(self, soon: bool = False) -> None:
        self.cancel()
        for stretch in self.memory.open.values():
            blank(self, stretch)
        state, memory = self.state, self.memory
        if memory.relearning:
            memory.relearning = {
                name: (count, time)
                for name, (count, time) in memory.relearning.items()
                if state["count"] < count and state["latest"] < time
            }
            self.configure()
        if not memory.relearning:
            state["learned"], memory.unsampled = state["learned"] + memory.unsampled, 0
        super().request(soon)
        if memory.relearning:
            state["next_request"] = min(state["next_request"], state["count"] + RELEARNING_INTERVAL)

    def install(self, model: Model) -> None:
        if self.memory.relearning:  # limits that were learned under another model mean nothing
            joined = model.fit["active"] & ~self.arrays.fit[self.slot, LIVE]["active"]
            self.reset(joined & self.mask(self.memory.relearning), LIMITS)
            self.channels["age"][joined] = 0
        super().install(model)

    def accept(self, names: Chosen = None) -> list[Report]:
        """The present behaviour is normal too. No later window forgets it, or the old normal."""
        channels, watches, chosen = self.channels, self.watches, self.mask(names)
        channels["idle"] |= chosen & (channels["stuck"] | channels["missing"])
        channels["stuck"][chosen] = channels["missing"][chosen] = False
        faulty = chosen & watches["on"].any(axis=1)
        if not faulty.any():
            return self._close("accepted", names)
        self.cancel()
        if offsets := accepted.steady_offsets(self, faulty):
            before = {j: deepcopy(accepted.oldest_watch(self, j)) for j in offsets}
            accepted.add_origins(self, self.memory, offsets)
            reports = self._close("accepted", names)
            for j, watch in before.items():
                accepted.calm(self, j, watch)
                channels["last"][j] = channels["value"][j]
            self._retrain()
            return reports
        accepted.add_levels(self, self.memory, faulty, ~chosen)
        reports = self._close("accepted", names)
        self._retrain()
        channels["surprised"] |= faulty  # it is no news while the retrain is pending
        channels["surprise_calm"][faulty] = -SHORTEST_INTERVAL
        return reports

    def confirm(self, names: Chosen = None) -> list[str]:
        """The fault is real: it is never learned, and only the channels' return ends its incident.

        Gives the names of the open incidents that it holds for.
        """
        found = [each for each in self.incidents.open if each.kind != "held"]
        found = [each for each in found if names is None or set(names) & set(each.watched)]
        for incident in found:
            incident.confirmed = True
            stretch = self.memory.open[incident.name] = stretch_of(self, self.memory, incident)
            stretch.acknowledge(names)
        if any([blank(self, self.memory.open[each.name]) for each in found]):  # noqa: C419
            self._retrain()  # the model in use may have learned its start
        return [each.name for each in found]

    def confirm_last(self, names: Chosen = None) -> bool:
        """The same for the incident that ended last, if there is one of these channels."""
        last = self.memory.last
        if not last or (names is not None and last.runs.keys().isdisjoint(names)):
            return False
        last.acknowledge(names)
        forget(self, last)
        self._retrain()
        return True

    def unconfirm(self, name: str) -> None:
        for incident in self.incidents.open:
            if incident.name == name:
                incident.confirmed, stretch_of(self, self.memory, incident).real = False, None

    def relearn(self, names: Chosen = None) -> list[Report]:
        """Forget what was normal for some channels. The others go on being watched."""
        self.cancel()
        reports = self._close("relearned", names)
        self.cancel()
        arrays, slot, state, chosen = self.arrays, self.slot, self.state, self.mask(names)
        learned = set(self.channels.dtype.names or ()) - set(_READINGS.split())
        self.reset(chosen, learned)
        for name in self.names if names is None else names:
            self.memory.origins.pop(name, None)
            self.memory.spans.pop(name, None)
            self.memory.at_stop.pop(name, None)
        self.channels["idle"] |= self.mask(self.memory.hidden)
        size = arrays.window.shape[1]
        arrays.window[slot][: state["learned"], chosen] = self.accepted[:, chosen] = np.nan
        arrays.fit[slot, LIVE]["step"][chosen] = 0
        until = int(state["count"]) + RELEARNING, int(state["latest"]) + LONGEST_WARMUP
        self.memory.relearning |= dict.fromkeys(self.names if names is None else names, until)
        if (excess := int(state["learned"]) - YOUNG_WINDOWS * size) > 0:
            state["learned"] -= excess
            self.memory.unsampled += excess
        self._restart_drift(forget=True)
        self._retrain()
        return reports

    def hide(self, names: Collection[str], reason: Reason) -> list[Report]:
        """These channels, and no others, get no values for now, which is no fault of theirs."""
        channels, before = self.channels, set(self.memory.hidden)
        going, back = self.mask(set(names) - before), self.mask(before - set(names))
        self.memory.hidden = sorted(names)
        channels["idle"][going], channels["idle"][back] = True, False
        channels["stuck"][going] = channels["missing"][going] = False
        channels["gone"][back] = channels["run"][back] = 0
        watches = self.watches.copy()
        reports = self._close(reason, set(names) - before) if going.any() else []
        # When it is back, it is held against what it was before any fault.
        for j, which in np.argwhere(watches["on"] & going[:, None]).tolist():
            accepted.calm(self, j, watches[j, which])
        return reports

    def _retrain(self) -> None:
        self.fresh = True
        self.request(soon=True)

    def _close(self, reason: Reason, names: Chosen) -> list[Report]:
        self.state["aftermath"] = 0  # what is explained must not make other faults harder to see
        close = self.incidents.close
        events = (
            close(reason) if names is None else [e for n in sorted(names) for e in close(reason, n)]
        )
        if names is not None:
            for stretch in self.memory.open.values() if reason in ("accepted", "relearned") else ():
                stretch.release(names)
        return self.apply(list({event.incident.name: event for event in events}.values()))
