"""Applies what a person says of a key, and can take the last verdict back."""

from typing import Any

import msgspec

from oddwatch.connectors.batch import SECOND
from oddwatch.daemon.alerts import findings
from oddwatch.daemon.alerts.incidents import Incidents, Key, Subject
from oddwatch.daemon.alerts.schema import Action, Alert, Verdict, micros
from oddwatch.daemon.pipeline import snapshots
from oddwatch.daemon.pipeline.keys import Keys
from oddwatch.daemon.pipeline.mutes import Mutes
from oddwatch.daemon.pipeline.rules.limits import SIDES
from oddwatch.daemon.pipeline.series import RuledSeries
from oddwatch.daemon.pipeline.silence import Silence
from oddwatch.daemon.pipeline.stages.stage import Snapshot
from oddwatch.models.stream.reports import Report

UNDO_DAYS = 30
"""`accept` and `relearn` keep a copy of what the key had learned, for this long."""

_REOPENED = "kind severity channels score state feed pair_type generation evidence acknowledged"


class Last(msgspec.Struct):
    """A key's last verdict, and how the key stood before it."""

    action: Action
    channel: str | None
    number: int
    time: int
    incidents: list[tuple[Subject, Alert]]
    silences: list[tuple[int, bool]]  # by feed: the longest gap accepted, and whether one is now
    touched: list[Subject] = []  # the incidents that it closed or acknowledged
    series: dict[str, Any] | None = None  # with the arrays beside it, if they were copied


class Verdicts:
    def __init__(
        self,
        keys: Keys,
        incidents: Incidents,
        silence: Silence,
        mutes: Mutes,
        feeds: tuple[str, ...],
    ) -> None:
        self._keys, self._incidents, self._silence = keys, incidents, silence
        self._mutes, self._feeds = mutes, feeds
        self._last: dict[Key, Last] = {}
        self._copies: dict[Key, dict[str, Any]] = {}

    def apply(self, key: Key, verdict: Verdict, number: int) -> str:
        """Any verdict but `retire`. Gives words for what it did."""
        action, channel = verdict.action, verdict.channel
        if action == "undo":
            return self._undo(key, channel, number)
        if channel and action != "mute" and not self._has(key, channel):
            return "nothing was changed, as the key has no such channel"
        clocks, before = self._keys.clocks[key.number], dict(key.incidents)
        silences = clocks[["accepted", "excused"]].tolist()
        last = Last(action, channel, number, self._keys.latest(key), list(before.items()), silences)
        self._forget(key)
        self._last[key], arrays = last, None
        learns = any(each.incidents.open for each in key.series.values())
        if action == "relearn" or (action == "accept" and learns):
            last.series, arrays = snapshots.dump_series(key)

        if action == "ack":
            effect = self._ack(key, channel, last)
        elif action == "mute":
            effect = _muted(verdict)
            if channel and not self._has(key, channel):
                effect += "; the key has no such channel so far"
        else:
            effect = (
                self.accept(key, channel) if action == "accept" else self._relearn(key, channel)
            )
            last.touched = [subject for subject in before if subject not in key.incidents]
        detector = self._keys.detector
        if arrays is not None and detector.used_memory + _size(arrays) > detector.memory:
            del self._last[key]
            return f"{effect}; there is no memory to keep it for an undo"
        self._keep(key, arrays)
        return effect

    def accept(self, key: Key, channel: str | None = None) -> str:
        before = dict(key.incidents)
        for state, series, names in self._chosen(key, channel):
            self._announce(key, state, series.accept(names))
        if channel is None:
            self._silence.excuse(key)
            self._keys.clocks["refusals"][key.number] = 0
            for subject, alert in list(key.incidents.items()):
                if not alert.whole_feed and alert.kind != "limit":
                    self._incidents.resolve(key, subject, self._keys.latest(key), "accepted")
        effect = "there was nothing to accept" if before == key.incidents else "it is normal"
        if any(each.kind == "limit" and _names(each, channel) for each in key.incidents.values()):
            effect += "; a limit cannot be accepted, and stays open"
        return effect

    def _ack(self, key: Key, channel: str | None, last: Last) -> str:
        chosen = self._chosen(key, channel)
        real = {(name, state) for state, series, names in chosen for name in series.confirm(names)}
        real |= {
            subject
            for subject, alert in key.incidents.items()
            if alert.kind in ("limit", "silent") and not alert.whole_feed and _names(alert, channel)
        }
        for subject in sorted(real & key.incidents.keys()):
            last.touched += [subject] * (not key.incidents[subject].acknowledged)
            self._incidents.update(key, subject, last.time, mark=last.number, acknowledged=True)
        if real:
            return "it is real, and will not be learned"
        ended = [each for each in chosen if each[1].memory.last]
        ended.sort(key=lambda each: -each[1].memory.last.end)  # type: ignore[union-attr]
        if any(series.confirm_last(names) for _, series, names in ended):
            return "the last incident was real, and is taken out of what was learned"
        return "there was no incident to acknowledge"

    def _relearn(self, key: Key, channel: str | None) -> str:
        for state, series, names in self._chosen(key, channel):
            if names is None or len(names) == len(series.names):
                self._announce(key, state, series.apply(series.incidents.close("relearned")))
                self._keys.renew(key, state)
            else:
                self._announce(key, state, series.relearn(names))
        return "what is normal is being learned afresh"

    def _undo(self, key: Key, channel: str | None, number: int) -> str:
        self.expire([key])
        if not (last := self._last.get(key)):
            return "there was no verdict to take back"
        if channel not in (None, last.channel):
            return "nothing was changed, as the last verdict was not of that channel"
        now, before = self._keys.latest(key), dict(last.incidents)
        if last.action == "mute":
            self._mutes.undo(key.name, last.number)
        elif last.action == "ack":
            for name, state in last.touched:
                if (alert := key.incidents.get((name, state))) and alert.acknowledged:
                    if alert.kind not in ("limit", "silent"):
                        key.series[state].unconfirm(name)
                    self._incidents.update(key, (name, state), now, mark=number, acknowledged=False)
        else:
            for feed, clock in enumerate(self._keys.clocks[key.number]):
                subject = "silent", str(feed)
                if clock["excused"] and subject in last.touched:  # it is still quiet
                    clock["silent"] = True
                    self._reopen(key, subject, before[subject], number, page=False)
                clock["accepted"] = last.silences[feed][0]
                clock["excused"] &= last.silences[feed][1]
            if last.series:
                self._go_back(key, last, number)
        self._forget(key)
        return f"the {last.action} is taken back"

    def _go_back(self, key: Key, last: Last, number: int) -> None:
        """To what the key knew before the verdict, and to the incidents that it had then."""
        assert last.series
        now = self._keys.latest(key)
        self._keys.remove_series(key)
        snapshots.load_series(key, Snapshot(last.series, self._copies[key]), self._keys)
        for series in (each for each in key.series.values() if each.bank):
            # As a pause, the time since would hide whatever went wrong in it.
            series.state["latest"] = now
        before = {subject: alert for subject, alert in last.incidents if _is_learned(subject)}
        for subject, alert in list(key.incidents.items()):
            then = before.get(subject)
            if _is_learned(subject) and not (then and then.incident == alert.incident):
                self._incidents.resolve(key, subject, now, "undone", mark=number)
        for subject, then in before.items():
            if subject not in key.incidents:
                page = subject in last.touched and then.severity == "critical"
                self._reopen(key, subject, then, number, page)
            elif _details(key.incidents[subject]) != _details(then):
                self._incidents.update(key, subject, now, mark=number, **_details(then))

    def _reopen(self, key: Key, subject: Subject, then: Alert, number: int, page: bool) -> None:
        """Under a new id, as readers take a resolution to be final."""
        what = then.kind, then.severity, micros(then.started), self._keys.latest(key)
        self._incidents.open(key, subject, *what, mark=-2 - number, page=page, **_details(then))

    def _chosen(
        self, key: Key, channel: str | None
    ) -> list[tuple[str, RuledSeries, list[str] | None]]:
        """The series that a verdict is about, each with its state and the channels."""
        active = ((state, each) for state, each in key.series.items() if each.bank)
        found = ((state, each, each.called(channel) if channel else None) for state, each in active)
        return [each for each in found if each[2] != []]

    def _has(self, key: Key, channel: str) -> bool:
        limited = any(_names(alert, channel) for alert in key.incidents.values())
        return limited or bool(self._chosen(key, channel))

    def _announce(self, key: Key, state: str, reports: list[Report]) -> None:
        for report in reports:
            latest = self._keys.latest(key)
            findings.announce(self._incidents, key, state, report, latest, None, self._feeds)

    def expire(self, keys: list[Key] | None = None) -> None:
        """Free the copies that are too old to go back to."""
        for key in [key for key in keys or self._copies if key in self._copies]:
            if self._keys.latest(key) - self._last[key].time > UNDO_DAYS * 86_400 * SECOND:
                self._forget(key)

    def _keep(self, key: Key, arrays: dict[str, Any] | None) -> None:
        if arrays is not None:
            self._copies[key] = arrays
            self._keys.detector.used_memory += _size(arrays)

    def _forget(self, key: Key) -> None:
        self._last.pop(key, None)
        self._keys.detector.used_memory -= _size(self._copies.pop(key, {}))

    def dump(self, key: Key) -> Snapshot | None:
        last, undone = self._last.get(key), self._mutes.undone.get(key.name)
        if not last and not undone:
            return None
        meta = {"last": msgspec.to_builtins(last), "undone": undone}
        return Snapshot(meta, dict(self._copies.get(key, {})))

    def load(self, key: Key, stored: Snapshot) -> None:
        if stored.meta["undone"]:
            self._mutes.undone[key.name] = list(stored.meta["undone"])
        if stored.meta["last"]:
            last = self._last[key] = msgspec.convert(stored.meta["last"], Last)
            arrays = {name: array.copy() for name, array in stored.arrays.items()}
            self._keep(key, arrays if last.series else None)

    def drop(self, key: Key) -> None:
        self._forget(key)
        self._mutes.undone.pop(key.name, None)


def _muted(verdict: Verdict) -> str:
    if not verdict.start or not verdict.end or verdict.end <= verdict.start:
        return "the mute is ended"
    return f"muted from {verdict.start:%Y-%m-%d %H:%M:%S} to {verdict.end:%Y-%m-%d %H:%M:%S} UTC"


def _names(alert: Alert, channel: str | None) -> bool:
    return channel is None or any(each.name == channel for each in alert.channels)


def _is_learned(subject: Subject) -> bool:
    """Whether it is the detector that opens and resolves the incident."""
    return subject[0] not in ("silent", "feed", *SIDES)


def _details(alert: Alert) -> dict[str, Any]:
    return {name: getattr(alert, name) for name in _REOPENED.split()}


def _size(arrays: dict[str, Any]) -> int:
    return sum(array.nbytes for array in arrays.values())
