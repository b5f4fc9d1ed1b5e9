"""One series: its slot in a bank, and the timing of its retrains."""

import numpy as np

from oddwatch.models.stream.learn import Job
from oddwatch.models.stream.retrainer import Retrain, Retrainer
from oddwatch.models.stream.rhythm import Episode
from oddwatch.models.stream.shelf import Shelf
from oddwatch.models.stream.state import BLOCK, NEVER, Bank, Floats, Model, Record, Records
from oddwatch.models.stream.tuning import Tuning
from oddwatch.models.stream.window import take_back

SHORTEST_DELAY, LONGEST_DELAY = 20, 256
"""A model is switched in an eighth of an interval after it was asked for, within these bounds."""
SHORTEST_INTERVAL = 64
JOINING = 256
"""A channel that appears later joins the model after this many records."""
BASELINE_AGE = 1500
"""Drift is measured from the first model that had this many records behind it."""


class Series:
    """The records of one key in one operating state."""

    def __init__(self, number: int, warmup: int, tuning: Tuning, retrainer: Retrainer) -> None:
        self.number, self.warmup = number, warmup
        self.names: tuple[str, ...] = ()
        self.shelf: Shelf | None = None
        self.slot = 0
        self.generation = 0
        self.born = 0
        self.fresh = True  # the next retrain starts from random weights
        self.pending: Retrain | None = None
        self.lessons: Floats = np.zeros((0, BLOCK + 2, 0), np.float32)
        self.episodes: dict[str, list[Episode]] = {"anomaly": [], "drift": []}
        self.tuning, self._retrainer = tuning, retrainer

    @property
    def bank(self) -> Bank:
        assert self.shelf, "a series gets a slot with its first reading"
        return self.shelf.bank

    @property
    def state(self) -> Record:
        return self.bank.series[self.slot, 0]

    @property
    def channels(self) -> Records:
        return self.bank.channels[self.slot]

    @property
    def progress(self) -> float:
        """How much of the warm-up is done."""
        return min(int(self.state["count"]) / self.warmup, 1.0) if self.shelf else 0.0

    @property
    def _first_delay(self) -> int:
        return min(SHORTEST_DELAY, self.warmup // 8)

    def begin(self, time: int) -> None:
        """Schedule the first model, so that it scores the record after the warm-up."""
        self.born = time
        self.state["next_request"] = self.warmup - self._first_delay
        self.state["next_switch"] = NEVER

    def request(self, soon: bool = False) -> None:
        """Ask for a retrain on the window as it is now, in place of any that is pending."""
        self.cancel()
        state, tuning = self.state, self.tuning
        count = int(state["count"])
        interval = min(max(int(count * tuning.growth), SHORTEST_INTERVAL), tuning.longest_interval)
        if self.fresh and not self.bank.fit[self.slot]["active"].all():
            interval = min(interval, JOINING)
        state["next_request"] = count + interval
        if state["learned"] < 2 * BLOCK or not (state["untrained"] or self.fresh):
            return  # nothing was learned, as in a lasting incident
        if state["ready"]:
            take_back(state)  # these might be the start of a fault
        delay = min(max(interval // 8, SHORTEST_DELAY), LONGEST_DELAY)
        state["next_switch"] = count + (self._first_delay if soon or not state["ready"] else delay)
        state["requested_at"], state["probation"] = count, 0
        self.resume()

    def resume(self) -> None:
        """Queue the retrain that the state says is pending, if any."""
        assert self.shelf
        bank, slot, state = self.bank, self.slot, self.state
        if state["next_switch"] != NEVER:
            job = Job(
                bank.window[slot],
                bank.window_order[slot],
                int(state["learned"]),
                self.lessons,
                bank.weights[slot, : 0 if self.fresh else None],
                bank.fit[slot]["step"],
                self.warmup,
                int(state["requested_at"]),
                self.shelf.options.split,
            )
            self.pending = self._retrainer.request(job)

    def cancel(self) -> None:
        """Forget the pending retrain."""
        if self.pending:
            self.pending.model.cancel()
            self.pending, self.state["next_switch"] = None, NEVER

    def switch(self) -> None:
        """Put the pending retrain's model to use. Blocks until it is trained."""
        assert self.pending
        model, self.pending = self._retrainer.result(self.pending), None
        state, channels = self.state, self.channels
        state["next_switch"] = NEVER
        if model:
            self._install(model)
        if state["hushed"]:
            state["hushed"] = False
            self.forget_filters(channels["value"])

    def forget_filters(self, values: Floats) -> None:
        """Restart the running filters from these values, so that no old fault lingers in them."""
        channels, fit, seen = self.channels, self.bank.fit[self.slot], ~np.isnan(values)
        for name in "last", "smooth", "creep":
            channels[name][seen] = values[seen]
        channels["activity"] = fit["activity_centre"] * fit["scale"]
        for name in "offset", "strain", "blame":
            channels[name] = 0
        self.state["trend"] = self.state["lingering"] = 0

    def _install(self, model: Model) -> None:
        for name, array in model._asdict().items():
            if len(array):
                getattr(self.bank, name)[self.slot] = array
        self.generation += 1
        self.state["ready"], self.state["untrained"], self.fresh = True, False, False
        fit, channels = model.fit, self.channels
        if self.state["count"] >= BASELINE_AGE:
            new = (channels["baseline_spread"] == 0) & fit["active"] & ~fit["flat"]
            channels["slow"][new] = channels["baseline"][new] = fit["centre"][new]
            channels["baseline_spread"][new] = (fit["scale"] * fit["level_spread"].clip(0.7))[new]
