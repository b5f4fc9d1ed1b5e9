"""The pipeline that live runs, replays and the demo share: batches in, scores and alerts out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from operator import methodcaller
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
lazy import torch

from oddwatch.connectors.batch import SECOND, Batch
from oddwatch.connectors.errors import UserError
from oddwatch.daemon.alerts import findings
from oddwatch.daemon.alerts.incidents import Incidents, Key
from oddwatch.daemon.alerts.schema import Alert, Channel, Reason, Verdict
from oddwatch.daemon.pipeline import clock, set_back, snapshots
from oddwatch.daemon.pipeline.keys import REFUSALS, Keys
from oddwatch.daemon.pipeline.mutes import Mute, Mutes
from oddwatch.daemon.pipeline.rules.book import Book, Mention
from oddwatch.daemon.pipeline.rules.rows import Rules
from oddwatch.daemon.pipeline.scoring import Scorer
from oddwatch.daemon.pipeline.series import RuledDetector
from oddwatch.daemon.pipeline.silence import Silence
from oddwatch.daemon.pipeline.stages.stage import Snapshot, Stage
from oddwatch.daemon.pipeline.stats import KeyStatus, OpenIncident, Stats
from oddwatch.daemon.pipeline.verdicts import Verdicts
from oddwatch.daemon.settings.detection import DetectionSettings
from oddwatch.models.stream.defaults import WARMUP
from oddwatch.models.stream.tuning import Tuning

WARMING_IDLE, CROWDED_IDLE = 7 * 86_400 * SECOND, 3_600 * SECOND
"""A key that never warmed up is forgotten after this long idle; sooner past half the key limit."""


class Outcome(NamedTuple):
    batch: Batch  # the rows that came out of the stages; the arrays below line up with it
    score: NDArray[np.float32]  # NaN while warming up or muted
    alert: NDArray[np.bool_]
    expected: NDArray[np.float64] | None  # shaped like batch.values, if asked for
    alerts: list[Alert]
    refused: list[tuple[int, str]]  # (row of the batch passed in, reason)

    @classmethod
    def join(cls, parts: Sequence[Outcome]) -> Outcome:
        if len(parts) == 1:
            return parts[0]
        batches, score, alert, expected, alerts, refused = zip(*parts, strict=True)
        if expected[0] is not None:  # padded as the values are
            shaped = [replace(b, values=e) for b, e in zip(batches, expected, strict=True)]
        return cls(
            Batch.join(batches),
            np.concatenate(score),
            np.concatenate(alert),
            None if expected[0] is None else Batch.join(shaped).values,
            list(chain(*alerts)),
            list(chain(*refused)),
        )


class Pipeline:
    """Does no I/O, and belongs to one thread. A key's results depend on its own records alone."""

    def __init__(
        self,
        settings: DetectionSettings,
        stages: Sequence[Stage] = (),
        *,
        feeds: tuple[str, ...] = ("",),
        on_change: bool = False,
        explain: bool = False,
        memory: float = np.inf,
        tuning: Tuning | None = None,
    ) -> None:
        """`feeds` names the feed, or both feeds of a pair. Values sent `on_change` never stick.

        New keys are refused once the state of all would take more than `memory` bytes.
        """
        self.stages, self.feeds, self.stats = stages, feeds, Stats()
        self._settings, self._explain = settings, explain
        self._warmup = settings.warmup if isinstance(settings.warmup, int) else WARMUP
        if settings.device != "cpu":
            _check_device(settings.device)
        self._detector = RuledDetector(
            settings.window,
            settings.warmup,
            settings.sensitivity,
            paired=len(feeds) == 2,
            can_stick=not on_change,
            device=settings.device,
            memory=memory,
            tuning=tuning,
        )
        self._incidents, self._mutes = incidents, mutes = Incidents(), Mutes(len(feeds) == 2)
        book = Book(settings.rule, len(feeds) == 2)
        self._keys = keys = Keys(self._detector, book, settings.max_keys, len(feeds))
        self._rules = Rules(keys, incidents, feeds)
        self._scorer = Scorer(keys, self._rules, mutes, incidents, feeds)
        self._silence = Silence(feeds, self._warmup, keys, incidents, mutes)
        self._verdicts = Verdicts(keys, incidents, self._silence, mutes, feeds)
        self._tolerance = (stages[0].step, stages[0].lateness) if stages else (1, 0)
        self._last_tick: int | None = None

    def process(self, batch: Batch, *, backlog: bool = False) -> Outcome:
        """Blocks only for a retrain that is due and not finished."""
        self._incidents.backlog, self._silence.unread = backlog, []
        numbers = self._keys.admit(batch)
        refused = [(row, REFUSALS[numbers[row]]) for row in np.flatnonzero(numbers < 0).tolist()]
        self.stats.refused.update(reason for _, reason in refused)
        rows, parts = np.flatnonzero(numbers >= 0), list[Outcome]()
        # One pass, unless a clock asks to be set back. The answer depends on the key's incidents,
        # so its later rows wait until those before have been scored.
        while len(rows) or not parts:
            given = numbers[rows], batch.feed[rows], batch.time[rows]
            steps, asking = clock.read(self._keys.clocks, *given, *self._tolerance, self._warmup)
            waiting = steps["timing"] == clock.DEFERRED
            ready, rows = rows[~waiting], rows[waiting]
            part = batch if len(ready) == len(batch) else batch.take(ready)
            steps = steps[~waiting] if len(rows) else steps
            self._silence.hear(numbers[ready], part.feed, part.time, steps)
            timing, given_part = steps["timing"], part
            for stage in self.stages:
                part, timing = stage.process(part, timing)
            parts.append(
                self._score(part, timing != clock.ON_TIME, None if self.stages else numbers[ready])
            )
            if not self.stages:  # a row that a stage made has no one record to send back
                refused += [(int(ready[row]), reason) for row, reason in parts[-1].refused]
            set_back.weigh(self._keys, self.feeds, given_part, numbers[ready])
            if (followed := set_back.answer(self._keys, asking)) and self.stages:
                parts.append(self._release(methodcaller("set_back", followed)))
        return Outcome.join(parts)._replace(refused=refused)

    def finish(self) -> Outcome:
        """Score what the stages still hold, at the end of a file."""
        return self._release(methodcaller("finish"))._replace(refused=[])

    def _release(self, release: Callable[[Stage], Batch]) -> Outcome:
        batch = Batch.empty()
        for stage in self.stages:
            batch = Batch.join([stage.process(batch)[0], release(stage)])
        return self._score(batch, np.zeros(len(batch), bool))

    def _score(
        self, batch: Batch, late: NDArray[np.bool_], key: NDArray[np.int64] | None = None
    ) -> Outcome:
        key = self._keys.numbers_of(batch) if key is None else key
        scored = self._scorer.score(batch, key, late, self._explain)
        self.stats.refused.update(reason for _, reason in scored.refused)
        self.stats.add(scored.score, late)
        self.stats.follow(self._detector)
        expected = scored.expected if self._explain else None
        alerts = self._incidents.take()
        return Outcome(batch, scored.score, scored.alert, expected, alerts, scored.refused)

    def tick(self, now: int | None = None) -> list[Alert]:
        """Look for silence.

        A replay calls this after each batch. A live run passes the clock about once a second, and
        only at zero lag; that also expires keys, and confirms the incidents from a backlog.
        """
        self._incidents.backlog = False
        if now is None:
            self._silence.follow_records()
            return self._incidents.take()
        self._incidents.confirm_backlog()
        elapsed, self._last_tick = max(now - (self._last_tick or now), 0), now
        self._silence.follow_ticks(now, elapsed)
        self._expire(now)
        self._verdicts.expire()
        self.stats.follow(self._detector)
        return self._incidents.take()

    def _expire(self, now: int) -> None:
        heard, records = (self._keys.clocks[name].max(1) for name in ("heard_at", "records"))
        crowded = 2 * len(self._keys) > self._settings.max_keys
        after = self._settings.expire_after
        warming = CROWDED_IDLE if crowded else WARMING_IDLE
        limit = np.where(records < self._warmup, warming, np.inf)
        for number in np.flatnonzero((records > 0) & (now - heard > limit)).tolist():
            series = self._keys.by_number[number].series.values()
            if any(each.bank and each.state["warm"] for each in series):
                limit[number] = np.inf  # it reports rarely, and warmed up by time
        limit = np.minimum(limit, after.total_seconds() * SECOND if after else np.inf)
        for number in ((records > 0) & (now - heard > limit)).nonzero()[0].tolist():
            self._remove(self._keys.by_number[number], "expired")

    def judge(self, name: str, verdict: Verdict, number: int) -> list[Alert]:
        """Apply a person's verdict. `number` is its own, and a mute's is that of its `Mute`."""
        if not (key := self._keys.find(name)):
            return []
        self._incidents.backlog, latest, effect = False, self._keys.latest(key), "it is forgotten"
        if verdict.action == "retire":
            self._remove(key, "retired")
        else:
            effect = self._verdicts.apply(key, verdict, number)
        verdict = msgspec.structs.replace(verdict, effect=effect)
        return self._incidents.take_for(key, verdict, latest, number)

    def accept(self, keys: Iterable[str]) -> list[Alert]:
        """Add the keys' present behaviour to what is normal, with no verdict to show or undo."""
        for key in filter(None, map(self._keys.find, keys)):
            self._incidents.backlog = False
            self._incidents.changed.add(key.name)
            self._verdicts.accept(key)
        return self._incidents.take()

    def adopt(self, name: str, sibling: Snapshot) -> None:
        """Start the key from another's state, less its incidents, which nobody has heard of."""
        parts = {part: meta for part, meta in sibling.meta["parts"].items() if part != "rules"}
        self.restore(name, sibling._replace(meta=sibling.meta | {"parts": parts}))
        if (key := self._keys.find(name)) and key.incidents:
            self.accept([name])
            self._resolve_all(key, "accepted")
            self._incidents.take()

    def retire(self, keys: Iterable[str]) -> list[Alert]:
        """Resolve the keys' incidents, and forget them."""
        for key in filter(None, map(self._keys.find, keys)):
            self._remove(key, "retired")
        return self._incidents.take()

    def _remove(self, key: Key, reason: Reason) -> None:
        self._resolve_all(key, reason)
        self.drop([key.name])
        self._incidents.changed.add(key.name)

    def _resolve_all(self, key: Key, reason: Reason) -> None:
        self._incidents.backlog = False
        self._incidents.changed.add(key.name)
        for subject in list(key.incidents):
            self._incidents.resolve(key, subject, self._keys.latest(key), reason)

    def set_mutes(self, mutes: Sequence[Mute]) -> None:
        """Replace all mutes. They are in no snapshot: the caller keeps them."""
        self._mutes.listed = mutes

    def take_changed(self) -> set[str]:
        """Keys that alerted, had a verdict or were removed since the last call."""
        changed, self._incidents.changed = self._incidents.changed, set()
        return changed

    def snapshot(self, name: str) -> Snapshot | None:
        """Everything about the key, stages and pending retrain included; None if it is gone."""
        if not (key := self._keys.find(name)):
            return None
        others = {"rules": self._rules.dump(key), "verdicts": self._verdicts.dump(key)}
        return snapshots.dump(key, self.stages, self._keys, others)

    def restore(self, name: str, snapshot: Snapshot) -> None:
        """Replace the key. Raises UserError if the settings no longer fit the snapshot."""
        snapshots.check(name, snapshot, self.stages, self.feeds)
        self.drop([name])
        key = self._keys.add(name)
        parts = snapshots.load(key, snapshot, self.stages, self._keys)
        self._rules.load(key, parts.get("rules"))
        if "verdicts" in parts:
            self._verdicts.load(key, parts["verdicts"])
        self._silence.restart(key)
        if key.incidents:
            self._incidents.keys[name] = key

    def drop(self, keys: Iterable[str]) -> None:
        """Forget keys, and their pending retrains, without an alert."""
        names = list(keys)
        for stage in self.stages:
            stage.drop(names)
        for key in filter(None, map(self._keys.find, names)):
            self._rules.drop(key)
            self._verdicts.drop(key)
            self._keys.remove(key)
            self._incidents.keys.pop(key.name, None)
            self._incidents.changed.discard(key.name)

    def holds(self, name: str) -> bool:
        return self._keys.find(name) is not None

    def matched(self) -> set[Mention]:
        """The names and patterns of the rules that have fitted a key or a channel."""
        return self._keys.book.matched

    def status(self) -> list[KeyStatus]:
        """Every key's progress."""
        clocks, mutes, stopped, found = self._keys.clocks, self._mutes, self._rules.stopped(), []
        records, latest = clocks["records"].sum(1).tolist(), clocks["last"].max(1).tolist()
        late, series = (clocks["set_aside"].max(1) > 0).tolist(), self._detector.progress()
        for number, key in self._keys.by_number.items():
            now = max(latest[number], self._last_tick or 0)
            muted = bool(mutes.listed) and mutes.covers(key.name, now, now)
            state = late[number], muted, stopped[number]
            found.append(KeyStatus.of(key, series, records[number], latest[number], *state))
        return found

    def readings(self, name: str) -> list[Channel]:
        """The latest observed and expected value of each of the key's channels."""
        key = self._keys.find(name)
        active = [series for series in key.series.values() if series.bank] if key else []
        latest = max(active, key=lambda series: series.state["latest"], default=None)
        return (
            [findings.channel_of(each, self.feeds) for each in latest.readings()] if latest else []
        )

    def open_alerts(self) -> list[Alert]:
        """The latest alert of each open incident."""
        return [last for key in self._incidents.keys.values() for last in key.incidents.values()]

    def open_incidents(self) -> list[OpenIncident]:
        return [OpenIncident.of(last) for last in self.open_alerts()]

    def close(self) -> None:
        """Stop the trainer. Blocks until the stack that it is training is done."""
        self._detector.retrainer.close()


def _check_device(device: str) -> None:
    """Otherwise every retrain would fail, and no key would ever be scored."""
    try:
        torch.ones(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"--device {device} cannot be used: {str(error).splitlines()[0]}") from None
