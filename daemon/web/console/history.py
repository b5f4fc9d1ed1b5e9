"""Incidents, put together from their alerts."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from oddwatch.daemon.alerts.schema import SEVERITIES, Alert, Severity, Verdict
from oddwatch.daemon.alerts.terminal import sentence

MOST_RESOLVED = 20_000
"""Resolved incidents that are remembered, the latest. Open ones always are."""

MOST_ALERTS = 100
"""Of one incident: its first alert and its latest."""

MOST_VERDICTS = 20_000

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Alert).decode


@dataclass(slots=True)
class Incident:
    latest: Alert  # less its evidence, which is most of its size
    severity: Severity  # the worst that it has had
    sentence: str  # of the latest alert that said what is wrong
    pages: int = 0
    encoded: list[bytes] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.latest.status != "resolved"

    @property
    def ended(self) -> datetime | None:
        return None if self.is_open else self.latest.time

    @property
    def alerts(self) -> list[Alert]:
        """Oldest first. There are none if Kafka has deleted them."""
        return [_decode(each) for each in self.encoded]


class History:
    def __init__(self, most_resolved: int = MOST_RESOLVED, most_alerts: int = MOST_ALERTS) -> None:
        self._most_resolved, self._most_alerts = most_resolved, most_alerts
        self._by_id: dict[str, Incident] = {}
        self._by_key: dict[str | None, dict[str, Incident]] = {}
        self._resolved: OrderedDict[str, None] = OrderedDict()
        self._verdicts: deque[tuple[str, Verdict]] = deque(maxlen=MOST_VERDICTS)

    def __iter__(self) -> Iterator[Incident]:
        return iter(self._by_id.values())

    def find(self, name: str) -> Incident | None:
        return self._by_id.get(name)

    def of_key(self, key: str | None) -> list[Incident]:
        """The open ones first and by severity, then the newest. None is the whole feed."""
        return sorted(self._by_key.get(key, {}).values(), key=_urgency, reverse=True)

    def verdicts_on(self, key: str) -> list[Verdict]:
        """The newest first."""
        return [verdict for name, verdict in reversed(self._verdicts) if name == key]

    def add(self, alert: Alert) -> None:
        # One verdict may change several of a key's incidents.
        if alert.verdict and not (
            self._verdicts and self._verdicts[-1] == (alert.key, alert.verdict)
        ):
            self._verdicts.append((alert.key, alert.verdict))
        if alert.kind == "verdict":  # one that changed none
            return
        incident = self._by_id.get(alert.incident)
        if incident is None or not incident.encoded or _owner(incident.latest) != _owner(alert):
            incident = self._start(alert)
        incident.latest = msgspec.structs.replace(alert, evidence=None)
        incident.severity = max(incident.severity, alert.severity, key=SEVERITIES.index)
        incident.pages += alert.page
        incident.encoded.append(_encode(alert))
        del incident.encoded[1 : 1 - self._most_alerts]
        if incident.is_open:
            if not alert.verdict:
                incident.sentence = sentence(alert)
            self._resolved.pop(alert.incident, None)
        else:
            self._resolved[alert.incident] = None
        if len(self._resolved) > self._most_resolved:
            self._forget(self._resolved.popitem(last=False)[0])

    def recall(self, latest: Alert) -> None:
        """Know of an open incident that may have outlasted its alerts' retention."""
        if latest.incident not in self._by_id and latest.status != "resolved":
            self._start(latest)

    def _start(self, alert: Alert) -> Incident:
        if alert.incident in self._by_id:
            self._forget(alert.incident)
        latest = msgspec.structs.replace(alert, evidence=None)
        incident = self._by_id[alert.incident] = Incident(latest, alert.severity, sentence(alert))
        self._by_key.setdefault(_owner(alert), {})[alert.incident] = incident
        return incident

    def _forget(self, name: str) -> None:
        key = _owner(self._by_id.pop(name).latest)
        self._by_key[key].pop(name)
        if not self._by_key[key]:
            del self._by_key[key]


def _owner(alert: Alert) -> str | None:
    return None if alert.whole_feed else alert.key


def _urgency(incident: Incident) -> tuple[int, datetime]:
    latest = incident.latest
    return SEVERITIES.index(latest.severity) if incident.is_open else -1, latest.started
