"""Print the latest alerts, then each new one as it is published."""

import heapq
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from typing import Any

from pydantic import Field, field_validator, model_validator
lazy import msgspec

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.durations import parse_moment
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.settings.patterns import KeyFilter
lazy from oddwatch.connectors.batch import Messages
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.connectors.log import partitions_of, read_until
lazy from oddwatch.daemon.alerts.schema import Alert
lazy from oddwatch.daemon.alerts.terminal import make_console, print_alert
lazy from oddwatch.daemon.live import topics

POSITIONAL = ("keys",)
LAST = 50


class Settings(KeyFilter, GroupSettings, KafkaSettings):
    last: int | None = Field(
        default=None,
        ge=0,
        description=f"Earlier alerts to print first. Default: {LAST}, or all with --since.",
    )
    since: datetime | None = Field(
        default=None, description="Only alerts from then on: 2h for two hours ago, or a UTC time."
    )
    follow: bool = Field(default=True, description="Wait for new alerts. This is the default.")
    raw: bool = Field(default=False, description="Print the JSON, one alert a line.")

    @model_validator(mode="before")
    @classmethod
    def _alerts_topic_is_enough(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"group": given.get("alerts_topic"), **given}

    @field_validator("since", mode="before")
    @classmethod
    def _is_a_time_or_a_duration(cls, given: object) -> datetime:
        return parse_moment(given, ago=True)


def main(settings: Settings) -> int:
    console, topic = make_console(), settings.names.alerts
    last = LAST if settings.last is None and not settings.since else settings.last
    filtered = settings.since is not None or settings.keys != ["*"]

    def show(found: Iterable[tuple[int, int, Alert]]) -> None:
        for *_, alert in found:
            if settings.raw:
                print(msgspec.json.encode(alert).decode(), flush=True)
            else:
                print_alert(console, alert)

    with connect(settings) as log, closing(log.reader()) as reader:
        topics.require(log, topic)
        partitions = partitions_of(log, topic)
        starts, ends = log.offsets(partitions, "first"), log.offsets(partitions, "stable")
        if last is not None and not (filtered and last):
            # Each transaction also leaves a marker, which takes an offset.
            starts = {at: max(starts[at], ends[at] - 2 * last) for at in partitions}
        reader.assign(starts)
        found = (each for polled in read_until(reader, ends) for each in _chosen(polled, settings))
        earlier = list(found) if last is None else heapq.nlargest(last, found, key=_order)
        show(sorted(earlier, key=_order))
        if not earlier:
            nothing = f"No such alerts in {topic}." if filtered else f"No alerts yet in {topic}."
            print("Waiting." if last == 0 else nothing, file=sys.stderr)
        while settings.follow:
            show(_chosen(reader.poll(1000, 0.2), settings))
    return 0


def _order(found: tuple[int, int, Alert]) -> tuple[int, int]:
    return found[:2]


def _chosen(polled: list[Messages], settings: Settings) -> Iterator[tuple[int, int, Alert]]:
    """Each alert after its time at the broker and its offset."""
    for each in polled:
        for stamp, offset, value in zip(each.timestamp, each.offset, each.values, strict=True):
            try:
                alert = msgspec.json.decode(value or b"", type=Alert)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                print(f"Skipped a message that is not an alert: {error!a}", file=sys.stderr)
                continue
            recent = settings.since is None or alert.time.timestamp() >= settings.since.timestamp()
            if recent and settings.matches(alert.key):
                yield stamp, offset, alert
