"""Incidents that share their notifications, and when the next one is due.

The waits are Alertmanager's: `group_wait`, `group_interval` and `repeat_interval`. What differs is
that they grow with the group's age and size, so a lone page never waits behind an earlier one.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import NamedTuple

from oddwatch.daemon.notify.alert import Alert

FLOOD = 10
FLOOD_SECONDS = 600.0
"""ISA-18.2's alarm flood: ten alarms in ten minutes."""

FLOOD_PACE = FLOOD_SECONDS / FLOOD
"""The least time between notifications during a flood, or they would be a flood themselves."""

LONGEST_WAIT = 90.0
"""For pages that keep coming. Machines that report once a minute have all been heard by then."""

REPEAT_INTERVAL = 4 * 3600.0
"""The longest that a flood keeps back its lesser news. Alertmanager's default."""


class Waits(NamedTuple):
    group_wait: float
    group_interval: float


class Sign(NamedTuple):
    """One way in which a machine is wrong. A bearing that heats is unlike one that cools, a
    passed limit is unlike a surprise, and a page is unlike an incident that did not page."""

    channel: str
    high: bool
    limit: bool
    page: bool


def signs(alert: Alert) -> list[Sign]:
    """The leading one first. An alert without channels has only its kind to show."""
    limit = alert.kind == "limit"
    found = [(each.name, each.symptom == "high") for each in alert.channels]
    return [Sign(*each, limit, alert.page) for each in found or [(alert.kind, False)]]


@dataclass
class Incident:
    """What a receiver has been told of an incident, and has yet to be told. Times are our own."""

    group: str
    page: Alert  # the last alert that the receiver wanted
    latest: Alert
    paged_at: float
    unsent: list[str] = field(default_factory=list)  # pages and the resolution, as published
    page_unsent: bool = True
    resolved_at: float | None = None
    notification: str | None = None  # the id of the last one that paged for it
    notified_at: float | None = None

    @property
    def order(self) -> tuple[float, datetime, str]:
        return self.paged_at, self.page.time, self.page.id


class Group:
    def __init__(self) -> None:
        self.incidents: dict[str, Incident] = {}
        self.keys: Counter[str] = Counter()
        self.notified_at: float | None = None
        self.began, self.paged_at = inf, -inf
        self._signs: Counter[Sign] = Counter()

    def add(self, incident: Incident) -> None:
        self.incidents[incident.page.incident] = incident
        self.keys[incident.page.key] += 1
        self._signs.update(set(signs(incident.page)))
        self.began = min(self.began, incident.paged_at)
        self.paged_at = max(self.paged_at, incident.paged_at)
        if incident.notified_at is not None:
            self.notified_at = max(incident.notified_at, self.notified_at or -inf)

    @property
    def flood(self) -> bool:
        return len(self.keys) >= FLOOD

    def resembles(self, alert: Alert) -> bool:
        """Whether what leads in the alert is wrong on half of these machines, or more."""
        return 2 * self._signs[signs(alert)[0]] >= len(self.keys)

    def takes(self, alert: Alert, now: float) -> bool:
        """Whether a new incident looks like more of the same."""
        if now - self.began >= REPEAT_INTERVAL:
            return False
        recent = now - self.paged_at < FLOOD_SECONDS
        return (recent or (self.flood and alert.key in self.keys)) and self.resembles(alert)

    def due(self, waits: Waits) -> float:
        """When the next notification should go. Infinite if there is nothing to say."""
        incidents = self.incidents.values()
        pages = [each for each in incidents if each.page_unsent]
        ends = [each.resolved_at for each in incidents if each.resolved_at is not None]

        def gathered(times: list[float]) -> float:
            known = times or [inf]
            return min(max(known) + waits.group_wait, min(known) + LONGEST_WAIT)

        soon = gathered([each.paged_at for each in pages] or ends)
        if self.notified_at is None:
            return soon
        # Follow-ups thin out as the group ages: up to a minute apart, or from there on in a flood.
        age = self.notified_at - self.began
        interval = min(waits.group_interval, (max if self.flood else min)(FLOOD_PACE, age))
        if not self.flood:
            more_of_the_same = pages and not any(each.notification for each in pages)
            return max(soon, self.notified_at + interval) if more_of_the_same else soon

        # A flood has been announced. Only new, like incidents of machines that it named can wait.
        named = {each.page.key for each in incidents if each.notified_at is not None}
        unlike = [each.paged_at for each in pages if not self.resembles(each.page)]
        further = [
            each.paged_at for each in pages if each.notification or each.page.key not in named
        ]
        times = [
            gathered(unlike),
            max(gathered(further), self.notified_at + interval),
            min([*ends, *(each.paged_at for each in pages)], default=inf) + REPEAT_INTERVAL,
        ]
        still_open = {each.page.key for each in incidents if each.resolved_at is None}
        if not still_open:
            times.append(max(ends) + waits.group_wait)
        elif 2 * len(still_open) < len(self.keys):
            times.append(max(ends) + waits.group_interval)
        return min(times)
