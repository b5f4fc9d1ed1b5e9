"""One series: a slot in a bank, and the rare events of its life that compiled code hands back."""

from typing import NamedTuple

import numpy as np

from oddwatch.models.mmod.packed import EX, EY
from oddwatch.models.mmod.score import Verdict, verdict
from oddwatch.models.stream import judge, lesson
from oddwatch.models.stream.learn import Job
from oddwatch.models.stream.retrainer import Retrain, Retrainer
from oddwatch.models.stream.rhythm import REMEMBERED, Episode, is_cycle
from oddwatch.models.stream.score import PARTNER_WAIT, expected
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


class Finding(NamedTuple):
    """A channel's part in an incident, in its own units."""

    channel: str
    observed: float
    expected: float
    share: float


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
        self._tuning, self._retrainer = tuning, retrainer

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
        state, tuning = self.state, self._tuning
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
            self._forget_filters(channels["value"])

    def _forget_filters(self, values: Floats) -> None:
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

    def findings(self, kind: str) -> list[Finding]:
        """The channels at fault in an incident of this kind, the worst first."""
        channels = self.channels
        observed = channels["origin"] + channels["value"]
        if kind == "stuck":
            chosen, weight, usual = channels["stuck"], channels["run"], self._expected()
        elif kind == "drift":
            chosen, usual = channels["drifted"], channels["origin"] + channels["baseline"]
            observed = channels["origin"] + channels["slow"]
            weight = np.abs(observed - usual) / channels["baseline_spread"].clip(1e-30)
        else:
            chosen, weight, usual = channels["named"], channels["blame"], self._expected()
        if kind != "drift":
            observed = np.where(
                channels["counter"] | np.isnan(observed), observed, channels["reading"]
            )
        if kind == "anomaly":
            # A shift in a noisy channel may show in its running mean and not in this one reading.
            mean = channels["origin"] + channels["smooth"]
            shifted = (np.abs(channels["level"]) > 2) & (
                np.abs(observed - usual) < np.abs(mean - usual) / 2
            )
            observed = np.where(shifted, mean, observed)
        total = weight[chosen].sum() or 1
        return [
            Finding(self.names[j], float(observed[j]), float(usual[j]), float(weight[j] / total))
            for j in sorted(chosen.nonzero()[0], key=lambda j: -weight[j])
        ]

    def verdict(self) -> Verdict | None:
        """Which of a pair's feeds is at fault. None if MMOD has no recent pair to go by."""
        limits, channels = self.bank.limits[self.slot, 0], self.channels
        if not limits["split"] or self.state["unpaired_run"] >= PARTNER_WAIT:
            return None
        parts = self.bank.pair_parts[self.slot].copy()
        for part, feed in zip((EX, EY), np.split(channels, [limits["split"]]), strict=True):
            if (np.abs([feed["level"], feed["standard"]]) > self._tuning.level_limit).any():
                parts[part] = np.inf
        return verdict(parts, self._tuning.odd_feed)

    def _expected(self) -> list[float]:
        channels = self.channels
        absent = channels["known"] | channels["stuck"] | np.isnan(channels["value"])
        standard = np.where(absent, channels["filled"], channels["standard"])
        return [expected(self.bank, self.slot, standard, j) for j in range(len(channels))]

    def settle(self, events: int, time: int) -> int:
        """Do the bookkeeping that the events call for. Returns them, with what was learned."""
        state, channels = self.state, self.channels
        if events & judge.MUTED:
            self._clear()
            self._forget_filters(self.bank.fit[self.slot]["centre"] + channels["offset"])
        if events & judge.OPENED:
            state["anomaly_since"] = time
        if events & judge.RESOLVED:
            events |= judge.CYCLE * self._ended("anomaly", int(state["anomaly_since"]), time)
            self._close_anomaly()
        drifting = channels["drifted"].any()
        if events & judge.DRIFT and not drifting:
            events |= judge.SLOW_CYCLE * self._ended("drift", int(state["drift_since"]), time)
        if drifting and not state["drifting"]:
            state["drift_since"] = time
        state["drifting"] = drifting
        state["alerting"] = state["open"] or drifting or channels["stuck"].any()
        if state["count"] >= state["next_request"]:
            self.request(soon=bool(state["hushed"]))
        return events

    def _ended(self, kind: str, start: int, end: int) -> bool:
        """Note an incident that ended by itself. True if it completed a cycle, which is learned."""
        if kind == "drift":
            moved = (self.channels["slow"] - self.channels["baseline"]) / self.channels[
                "baseline_spread"
            ].clip(1e-30)
            moved[self.channels["baseline_spread"] == 0] = 0
        else:
            blocks = lesson.episode(self.bank, self.slot, present_only=False)
            if len(blocks) < 2:
                return False
            moved = lesson.displacement(self.bank, self.slot, blocks)
        episodes = self.episodes[kind]
        episodes[:] = [*episodes[1 - REMEMBERED :], Episode(start, end, moved.tolist())]
        if not is_cycle(episodes, self.born):
            return False
        if kind == "drift":
            self.channels["baseline_spread"] = 0
        else:
            self._learn_episode(present_only=False)
        episodes.pop()
        return True

    def accept(self) -> None:
        """Take the present behaviour as normal too."""
        channels = self.channels
        channels["changes"][channels["stuck"] & channels["held"]] = 0
        channels["idle"] |= channels["stuck"] & ~channels["held"]
        if self.state["open"]:
            self._learn_episode(present_only=True)
        channels["baseline_spread"][channels["drifted"]] = 0
        self._clear()

    def _learn_episode(self, present_only: bool) -> None:
        self.lessons = lesson.extend(self.lessons, self.bank, self.slot, present_only)
        self.channels["baseline_spread"] = 0
        self.channels["longest_run"] = np.maximum(
            self.channels["longest_run"], self.channels["stuck_run"]
        )
        self.fresh = True
        self.request(soon=True)
        self.state["hushed"] = self.pending is not None

    def _close_anomaly(self) -> None:
        """Make ready for the next anomaly incident."""
        self.state["open"] = False
        for name in "named", "known", "held":
            self.channels[name] = 0

    def _clear(self) -> None:
        """End every incident. One whose cause remains will open again."""
        self._close_anomaly()
        self.channels["stuck"] = self.channels["drifted"] = False
        self.state["alerting"] = self.state["drifting"] = False
