"""Read the status topic."""

from dataclasses import dataclass
from datetime import timedelta

import msgspec

from oddwatch.connectors.batch import SECOND, Messages
from oddwatch.connectors.log import Log, read_topic
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.live.status.schema import Detail, Page, Readings, report_seconds
from oddwatch.daemon.live.topics import require
from oddwatch.daemon.pipeline.ranking import Ranked, rank
from oddwatch.daemon.pipeline.stats import OpenIncident
from oddwatch.daemon.settings.durations import format_duration

STALE_SECONDS = 30
"""On top of two missed reports: room for a rebalance, and for clocks that differ."""


@dataclass(frozen=True)
class Fleet:
    keys: dict[str, Ranked]  # the least healthy first
    feeds: list[OpenIncident]  # of a whole feed
    time: int | None  # of the oldest partition's report
    backlog: bool

    def age(self, now: int) -> timedelta:
        return timedelta(seconds=max(0, round((now - (self.time or now)) / SECOND)))

    def staleness(self, now: int) -> str:
        """Why this may not be the present, or empty."""
        if self.time is None:
            return "The detector has not reported yet."
        age = self.age(now)
        if age.total_seconds() > STALE_SECONDS + 2 * report_seconds(len(self.keys)):
            return (
                f"The detector last reported on some keys {format_duration(age)} ago. "
                "Is every replica running?"
            )
        return "The detector is catching up on old records." if self.backlog else ""


class Reports:
    """The latest messages, decoded when they are asked for. One that is unreadable is left out."""

    def __init__(self) -> None:
        self.details: dict[tuple[str, str], tuple[int, bytes]] = {}
        """By what it is about and its name: its partition and its value."""
        self._pages: dict[bytes, bytes] = {}
        self._fleet: Fleet | None = None

    def add(self, messages: Messages) -> list[str]:
        """Gives the incidents that they tell of."""
        incidents = []
        for name, value in zip(messages.keys, messages.values, strict=True):
            if (detail := Detail.parse(name or b"")) is None:
                self._pages[name or b""], self._fleet = value or b"", None
            elif value is None:
                self.details.pop((detail.about, detail.name), None)
            else:
                self.details[detail.about, detail.name] = detail.partition, value
                incidents += [detail.name] * (detail.about == "incident")
        return incidents

    def pages(self) -> list[Page]:
        """Each partition's latest report, without the last pages of a longer one before it."""
        found = [page for each in self._pages.values() if (page := decode(each, Page))]
        counts = {page.partition: page.pages for page in found if page.number == 0}
        return [page for page in found if page.number < counts.get(page.partition, 0)]

    def fleet(self) -> Fleet:
        if self._fleet is None:
            pages = self.pages()
            incidents = [each for page in pages for each in page.incidents]
            ranked = rank((each for page in pages for each in page.keys), incidents)
            self._fleet = Fleet(
                {each.status.key: each for each in ranked},
                [each for each in incidents if each.whole_feed],
                min((page.time for page in pages), default=None),
                any(page.backlog for page in pages),
            )
        return self._fleet

    def readings(self, key: str) -> Readings | None:
        return decode(self.details.get(("readings", key), (0, b""))[1], Readings)

    def incident(self, name: str) -> Alert | None:
        return decode(self.details.get(("incident", name), (0, b""))[1], Alert)


def decode[Message](value: bytes, kind: type[Message]) -> Message | None:
    try:
        return msgspec.json.decode(value, type=kind)
    except ValueError, RecursionError:
        return None


def read_status(log: Log, topic: str) -> Reports:
    require(log, topic)
    reports = Reports()
    for messages in read_topic(log, topic):
        reports.add(messages)
    return reports
