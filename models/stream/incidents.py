"""The state machine that turns what is measured of a series' channels into incidents.

    surprise ─> held ─> anomaly ──steady──> shift ──30 days──> new_normal
                           │   <──worse───    │
                           └────────┬─────────┘
            recovered, or learned if it stayed within what was already known

A surprise is `held`, and nobody hears of it, for as long as it may be something known: a routine
that has often come and gone, or the end of a standing fault. Most are not held at all.
`drift`, `stuck` and `missing` are open for as long as some channel is in that state.

This file knows nothing of models or arrays.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from oddwatch.models.stream.defaults import DAY, HOUR, MINUTE
from oddwatch.models.stream.tuning import BASELINE, FAST, MEDIUM, SLOW, Tuning

Kind = Literal["held", "anomaly", "shift", "drift", "stuck", "missing"]
Status = Literal["open", "update", "resolved"]
Severity = Literal["info", "warning", "critical"]
Symptom = Literal["high", "low", "noisy", "unrelated", "timing"]
Reason = Literal["recovered", "learned", "new_normal", "missing", "accepted", "relearned", "muted"]

SHORTEST_ANOMALY, SHORTEST_CRITICAL, LONGEST_SHIFT, LONGEST_DRIFT = HOUR, DAY, 30 * DAY, 180 * DAY
PAGE_AFTER = MINUTE, 3 * HOUR
"""However fast or slowly a key reports, the wait before a page lies between these."""
WORSE = 2
"""Worse is this many times the size. Its root is a change, and its square is much worse."""
REMEMBERED, REMEMBERED_FOR = 32, 60 * DAY
"""Of the incidents that came and went: long enough for a weekly job."""
DAILY, PUNCTUAL = 3, 15 * MINUTE
"""One that began within `PUNCTUAL` of this time of day counts as `DAILY` of them."""
_FAULTS = "held", "anomaly", "shift"
_UNSTEADY = {"noisy", "unrelated"}
"""These symptoms look alike, and take longer to tell from a step."""


class Fault(NamedTuple):
    """How a watched channel stands against what it was before."""

    away: bool = True
    size: float = 0  # in limits, as a running mean
    latest: float = 0  # the same in the latest few records
    deviation: float = 0  # the largest so far, in the sensor's units
    familiar: bool = False  # it has moved, but only to where it has been before
    symptom: Symptom | None = None
    youth: float = 1  # of the channel when it was surprised; see `score`


Faults = Mapping[str, Fault]
"""By channel, the worst first."""
_NONE: Mapping[str, Any] = {}


class Observation(NamedTuple):
    time: int
    record: int  # how many the series has had
    youth: float = 1  # how many times the usual evidence the key needs for being young,
    surprise_factor: float = 1  # and for being often surprised
    period: int = 0  # the usual time between its records
    new: Faults = _NONE  # a channel that is here, and in no incident, has just been surprised
    standing: Faults = _NONE  # those of incidents that have become steady
    drift: Mapping[str, float] = _NONE
    stuck: Sequence[str] = ()
    missing: Sequence[str] = ()


class Incident(msgspec.Struct):
    name: str  # no other open incident of the series has it
    kind: Kind
    severity: Severity
    channels: list[str]  # all that were named
    watched: list[str]  # those that are not back, named or not
    time: int  # when it took this kind
    count: int
    stirred: int = 0  # the count when one of its channels was last surprised
    told: int = 0  # and at its last update
    size: float = 0  # when that was last told
    paged: float = 0  # its size at its last page; -1 if that is not known
    symptom: Symptom | None = None  # as last told
    deviations: dict[str, float] = {}
    standing: bool = False  # it is steady, so a further surprise is another incident
    confirmed: bool = False  # by a person, so that only the channels' return ends it


class Past(msgspec.Struct):
    began: int
    time: int  # when it ended
    records: int
    deviations: dict[str, float]


class Event(NamedTuple):
    status: Status
    incident: Incident  # a copy, as it was then
    page: bool = False
    reason: Reason | None = None


def _event(
    status: Status, incident: Incident, page: bool = False, reason: Reason | None = None
) -> Event:
    copy = msgspec.structs.replace(incident, channels=list(incident.channels))
    return Event(status, copy, page, reason)


class Machine(msgspec.Struct):
    """The incidents of one series."""

    open: list[Incident] = []
    past: list[Past] = []

    def faulty(self, standing: bool) -> set[str]:
        """The channels that must be watched."""
        faults = (each for each in self.open if each.kind in _FAULTS)
        return {name for each in faults if each.standing == standing for name in each.watched}

    def drifting(self) -> list[str]:
        return incident.watched if (incident := self._find("drift")) else []

    def step(self, seen: Observation, tuning: Tuning) -> list[Event]:
        known, events = self.faulty(standing=False), list[Event]()
        for incident in [each for each in self.open if each.kind in _FAULTS]:
            events += self._follow(incident, seen, tuning)
        events += self._surprise([name for name in seen.new if name not in known], seen, tuning)
        events += self._drift(seen, tuning)
        events += self._sensor("stuck", seen.stuck, seen)
        events += self._sensor("missing", seen.missing, seen)
        return events

    def close(self, reason: Reason, channel: str | None = None) -> list[Event]:
        """End every incident, or take one channel out of them."""
        events = []
        for incident in list(self.open):
            if channel is None or incident.watched == [channel]:
                events += self._resolve(incident, reason)
            elif channel in incident.watched:
                incident.watched.remove(channel)
                others = [name for name in incident.channels if name != channel]
                incident.channels = others or list(incident.watched)
                events += [_event("update", incident)] * (incident.kind != "held")
        return events

    def _find(self, *kinds: Kind) -> Incident | None:
        return next((e for e in self.open if e.kind in kinds and not e.standing), None)

    def _begin(self, kind: Kind, names: Sequence[str], seen: Observation) -> Incident:
        name = f"anomaly {seen.record} {seen.time}" if kind == "held" else kind
        severity: Severity = "info" if kind == "drift" else "warning"
        self.open.append(Incident(name, kind, severity, [*names], [*names], seen.time, seen.record))
        return self.open[-1]

    def _resolve(self, incident: Incident, reason: Reason) -> list[Event]:
        self.open.remove(incident)
        return [] if incident.kind == "held" else [_event("resolved", incident, reason=reason)]

    def _surprise(self, names: list[str], seen: Observation, tuning: Tuning) -> Iterator[Event]:
        """Surprised channels join the anomaly that is open, or begin one."""
        if names:
            incident = self._find("held", "anomaly") or self._begin("held", [], seen)
            incident.watched, incident.stirred = incident.watched + names, seen.record
            incident.deviations |= {name: seen.new[name].deviation for name in names}
            if incident.kind == "held":
                yield from self._follow_held(incident, seen, seen.new, tuning)

    def _follow(self, incident: Incident, seen: Observation, tuning: Tuning) -> Iterator[Event]:
        faults = seen.standing if incident.standing else seen.new
        faults = {name: each for name, each in faults.items() if name in incident.watched}
        incident.deviations |= {name: each.deviation for name, each in faults.items()}
        away = {name: each for name, each in faults.items() if each.away}
        incident.watched, records = list(away), seen.record - incident.count
        familiar = all(each.familiar for each in away.values()) and not incident.confirmed
        spreading = len(seen.new) > len(faults)
        if not away or (familiar and records >= SLOW and not (incident.standing or spreading)):
            past = Past(incident.time, seen.time, records, incident.deviations)
            self.past = [*self.past[1 - REMEMBERED :], past]
            yield from self._resolve(incident, "learned" if away else "recovered")
        elif incident.kind == "held":
            yield from self._follow_held(incident, seen, away, tuning)
        elif incident.kind == "anomaly":
            yield from _follow_anomaly(incident, seen, away, tuning)
        else:
            yield from self._follow_shift(incident, seen, away, tuning)

    def _follow_held(
        self, incident: Incident, seen: Observation, away: Faults, tuning: Tuning
    ) -> Iterator[Event]:
        name = next(name for name in away if name in incident.watched)
        lead, records = away[name], seen.record - incident.count
        if old := seen.standing.get(name):
            # The first records tell whether the old fault has ended or grown, or this is another.
            if old.away and records < 2 * (MEDIUM if old.symptom in _UNSTEADY else FAST):
                return
            if old.latest < old.size / WORSE or _explains(old, lead) or lead.size < WORSE:
                self.open.remove(incident)
                for other in self.open:
                    other.stirred = seen.record
                return
        # With only a few records a day, faults share a time of day by chance.
        daily = DAILY if seen.period * tuning.routine < DAY else 1
        alike = sum(
            daily if _same_time_of_day(incident.time - past.began) else 1
            for past in self.past
            if seen.time - past.time < REMEMBERED_FOR
            and WORSE**-0.5 <= lead.deviation / (past.deviations.get(name) or -1) <= WORSE**0.5
            and records <= WORSE * past.records
        )
        if alike < tuning.routine:
            incident.kind, incident.symptom = "anomaly", lead.symptom
            incident.channels = list(incident.watched)
            yield _event("open", incident)

    def _follow_shift(
        self, incident: Incident, seen: Observation, away: Faults, tuning: Tuning
    ) -> Iterator[Event]:
        lead = max(away.values(), key=lambda each: each.size)
        size = lead.size
        grown = size >= incident.size * WORSE**0.5
        page = grown and size >= _paging_size(incident, lead, seen, tuning)
        if incident.standing and not self.faulty(standing=False).isdisjoint(away):
            # Another incident tells of that.
            incident.size = max(incident.size, size)
        elif page or size >= WORSE * max(incident.size, 1):
            incident.kind, incident.time, incident.count = "anomaly", seen.time, seen.record
            incident.severity = "critical" if page else "warning"
            incident.paged = size if page else incident.paged
            yield _event("update", incident, page)
        elif seen.time - incident.time >= LONGEST_SHIFT and not incident.confirmed:
            incident.time, incident.size = seen.time, size
            yield from () if grown else self._resolve(incident, "new_normal")

    def _drift(self, seen: Observation, tuning: Tuning) -> Iterator[Event]:
        """The severity rises a step with each doubling of the size, and never falls."""
        incident, known = self._find("drift"), self.drifting()
        size = max(seen.drift.values(), default=0)
        # The channels that follow a drifting one seem to drift a little too.
        least = max(tuning.drift_size, size / WORSE**0.5)
        drifting = [name for name, own in seen.drift.items() if name in known or own >= least]
        if not incident:
            if drifting:
                yield _event("open", self._begin("drift", drifting, seen))
            return
        incident.watched, elapsed = drifting, seen.time - incident.time
        waited = elapsed >= PAGE_AFTER[1] or seen.record - incident.count >= BASELINE
        new = [name for name in drifting if name not in incident.channels]
        worse = size >= WORSE * max(incident.size, tuning.drift_size)
        if not drifting:
            yield from self._resolve(incident, "recovered")
        elif (new or worse) and waited:
            page = worse and incident.severity != "info"
            if page:
                incident.severity, incident.size = "critical", WORSE * size
            elif worse:
                incident.severity, incident.size = "warning", WORSE * tuning.drift_size
            incident.channels += new
            incident.time, incident.count = seen.time, seen.record
            yield _event("update", incident, page)
        elif elapsed >= LONGEST_DRIFT and not incident.confirmed:
            yield from self._resolve(incident, "new_normal")

    def _sensor(self, kind: Kind, names: Sequence[str], seen: Observation) -> Iterator[Event]:
        incident = self._find(kind)
        if incident and not names:
            healed = set(incident.watched).isdisjoint(seen.missing)
            yield from self._resolve(incident, "recovered" if healed else "missing")
        elif incident and set(names) != set(incident.watched):
            incident.channels, incident.watched = list(names), list(names)
            yield _event("update", incident)
        elif names and not incident:
            yield _event("open", self._begin(kind, names, seen))


def _follow_anomaly(
    incident: Incident, seen: Observation, away: Faults, tuning: Tuning
) -> Iterator[Event]:
    lead = max(away.values(), key=lambda each: each.size)
    elapsed, records = seen.time - incident.time, seen.record - incident.count
    quiet = seen.record - max(incident.count, incident.told)
    if incident.paged < 0 < lead.size:
        incident.paged = max(lead.size, tuning.critical_size)
    # The larger it is the sooner it pages: by up to three times, in an old key.
    over = lead.size / _paging_size(incident, lead, seen, tuning)
    lasted = elapsed >= PAGE_AFTER[0] and (
        records * min(max(over, 1), 1 + 2 / seen.youth) >= tuning.critical_records * seen.youth
        or (elapsed >= PAGE_AFTER[1] and records >= FAST * seen.youth**0.5)
    )
    ebbing = WORSE * lead.latest < lead.size
    page = lasted and over >= 1 and not (ebbing or lead.familiar)
    page = page and (not incident.paged or quiet > BASELINE)
    steady = lasted and elapsed >= SHORTEST_ANOMALY
    may_stand = set(away).isdisjoint(seen.standing)  # a channel has only one standing fault
    critical = 0 < incident.paged < WORSE**2 * lead.size
    # What spills over from a fault into other channels is not named.
    least = WORSE * min(max(tuning.named * lead.size, 1), tuning.critical_size)
    unnamed = [name for name in away if name not in incident.channels and away[name].size >= least]

    if page:
        incident.severity, incident.paged = "critical", lead.size
        unnamed = [name for name in unnamed if away[name] is lead]
    elif quiet < (SLOW if elapsed < DAY else MEDIUM):
        return
    elif steady and not unnamed and (elapsed >= SHORTEST_CRITICAL or not critical):
        incident.kind, incident.severity = "shift", "warning" if incident.paged else "info"
        incident.time, incident.count, incident.size = seen.time, seen.record, lead.size
        incident.standing |= may_stand
    elif lead.symptom != incident.symptom and not (incident.size or ebbing):
        incident.size = lead.size  # the first records of noise look like a step; say so once
    elif not unnamed:
        incident.standing |= steady and may_stand
        return
    incident.channels += unnamed
    incident.symptom, incident.told = lead.symptom, seen.record
    yield _event("update", incident, page)


def _explains(old: Fault, new: Fault) -> bool:
    """Any fault puts a channel off its schedule, and an unrelated one shows every symptom."""
    alike = old.symptom == new.symptom or {old.symptom, new.symptom} <= _UNSTEADY
    return alike or old.symptom == "unrelated" or new.symptom == "timing"


def _same_time_of_day(ago: int) -> bool:
    return ago > DAY // 2 and min(ago % DAY, -ago % DAY) < PUNCTUAL


def _paging_size(incident: Incident, lead: Fault, seen: Observation, tuning: Tuning) -> float:
    first = tuning.critical_size * (seen.youth * lead.youth) ** 0.5 * seen.surprise_factor**1.5
    return float(max(first, WORSE**2 * incident.paged))
