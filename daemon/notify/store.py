"""An outbox and its place in the alert topic, kept in a compacted topic.

A receiver has one record under its name, and one under `NAME/INCIDENT` for each incident. They are
written in one transaction, so each alert before the stored offsets is sent or in the outbox.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

import msgspec
import structlog

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Log, OutMessage, Partition, read_until
from oddwatch.daemon.notify.group import Incident
from oddwatch.daemon.notify.outbox import Outbox

log = structlog.get_logger()

VERSION = 1


class Versioned(msgspec.Struct):
    version: int


class Head(Versioned):
    topic: str
    offsets: dict[int, int]
    paged: list[float]


class Store:
    def __init__(self, topic: str, receiver: str) -> None:
        self._at = Partition(topic, 0)
        self._name = receiver.encode()
        self._prefix = self._name + b"/"

    def read(self, kafka: Log, meanwhile: Callable[[], None]) -> tuple[Head | None, list[Incident]]:
        """Call after the last writer is fenced. There is no head if the receiver is new."""
        values: dict[bytes, bytes | None] = {}
        with closing(kafka.reader()) as reader:
            reader.assign(kafka.offsets([self._at], "first"))
            # Not `stable`: another receiver's open transaction may lie before our last commit.
            for polled in read_until(reader, kafka.offsets([self._at], "end")):
                meanwhile()
                for messages in polled:
                    for key, value in zip(messages.keys, messages.values, strict=True):
                        if key and (key + b"/").startswith(self._prefix):
                            values[key] = value
        head = values.pop(self._name, None)
        if (found := self._decode(head, Versioned)) and found.version > VERSION:
            raise UserError(f"a newer oddwatch has written to {self._at.topic}: upgrade this one")
        incidents = filter(None, (self._decode(value, Incident) for value in values.values()))
        return self._decode(head, Head), sorted(incidents, key=lambda each: each.order)

    def changes(
        self, outbox: Outbox, topic: str, positions: Mapping[Partition, int]
    ) -> Iterator[OutMessage]:
        offsets = {at.number: offset for at, offset in positions.items()}
        head = Head(VERSION, topic, offsets, outbox.paged)
        yield OutMessage(self._at.topic, self._name, msgspec.json.encode(head), 0)
        for name in outbox.changed:
            incident = outbox.incidents.get(name)
            value = msgspec.json.encode(incident) if incident else None
            yield OutMessage(self._at.topic, self._prefix + name.encode(), value, 0)

    def _decode[Stored](self, value: bytes | None, kind: type[Stored]) -> Stored | None:
        try:
            return msgspec.json.decode(value, type=kind) if value else None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.error("skipped a stored record", topic=self._at.topic, error=str(error))
            return None
