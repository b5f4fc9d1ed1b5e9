"""The messages of the status topic. It is compacted, so the latest of each name stays.

| Name                     | Value                                                  |
|--------------------------|--------------------------------------------------------|
| `PARTITION/NUMBER`       | A `Page`.                                              |
| `readings/PARTITION/KEY` | The key's `Readings`.                                  |
| `incident/PARTITION/ID`  | The incident's latest `Alert`, its evidence continued. |
"""

from typing import NamedTuple, Self

import msgspec

from oddwatch.daemon.alerts.schema import Channel
from oddwatch.daemon.pipeline.stats import KEYS_A_SECOND, KeyStatus, OpenIncident

encode = msgspec.json.Encoder(enc_hook=lambda number: number.item()).encode


def report_seconds(keys: int) -> float:
    """Between a replica's reports, each of which walks every key."""
    return max(2.0, keys / KEYS_A_SECOND)


class Page(msgspec.Struct):
    partition: int
    number: int
    pages: int
    time: int
    keys: list[KeyStatus]
    incidents: list[OpenIncident]
    backlog: bool = False  # the replica is catching up on old records


class Readings(msgspec.Struct):
    time: int
    channels: list[Channel]


class Detail(NamedTuple):
    """The name of a message that is not a page."""

    about: str  # "readings" or "incident"
    partition: int
    name: str

    def encoded(self) -> bytes:
        return f"{self.about}/{self.partition}/{self.name}".encode()

    @classmethod
    def parse(cls, encoded: bytes) -> Self | None:
        try:
            about, partition, name = encoded.decode().split("/", 2)
            return cls(about, int(partition), name)
        except ValueError:
            return None
