"""What the daemon needs from Kafka. Both clients and the in-process log implement it.

A call that talks to the cluster blocks for a bounded time. It raises `LogError` where trying again
may help, and `UserError` where it will not. Readers see committed records only.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

lazy from kafka.partitioner import murmur2  # importing any of it imports the whole client

from oddwatch.connectors.batch import Messages

CHUNK_BYTES = 500_000
"""The most that we put in one message: half of a broker's default limit."""

LARGEST_BYTES = 4 << 20
"""A row cannot be cut, and one with every name at its limit can be this large."""

Edge = Literal["first", "stable", "end"]
"""Of a partition. `stable` is the end, or the start of the oldest open transaction."""


class LogError(Exception):
    """The cluster is away, or a transaction failed and may or may not have been committed."""


class OutOfRange(LogError):
    """A reader's position is no longer in the log."""


class Partition(NamedTuple):
    topic: str
    number: int


class OutMessage(NamedTuple):
    """A message to write. Without a partition, it goes where Java's partitioner would put it."""

    topic: str
    key: bytes | None
    value: bytes | None
    partition: int | None = None
    headers: Sequence[tuple[str, bytes]] = ()


@dataclass(frozen=True, eq=False)
class Assignment:
    """A member's share of a topic, for one generation of its group."""

    numbers: frozenset[int]
    generation: Any  # the client's group metadata, with which a commit proves that it is current


class Reader(Protocol):
    positions: dict[Partition, int]
    """The offset after everything given so far, and after the markers and gaps that follow it."""

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        """Read just these partitions, from these offsets, with none paused."""

    def poll(self, limit: int, timeout: float) -> list[Messages]:
        """Wait until `limit` messages have come or the time is up. One entry for each topic."""

    def pause(self, partitions: set[Partition]) -> None:
        """Stop fetching these partitions, and resume the others."""

    def close(self) -> None: ...


class Member(Protocol):
    """A place in a consumer group. It is given partitions, but fetches nothing."""

    def poll(self, timeout: float) -> Assignment | None:
        """The same object until the next rebalance, and None during one: then call again at once.

        Partitions are given up only inside this call, or by not calling it for five minutes.
        """

    def close(self) -> None: ...


class Writer(Protocol):
    def send(self, records: Iterable[OutMessage]) -> None:
        """Write the records, and wait until the cluster has them."""

    def commit(
        self,
        records: Iterable[OutMessage],
        offsets: Mapping[Partition, int],
        assignment: Assignment,
    ) -> None:
        """Write records and the group's offsets in one transaction, if the assignment stands.

        The records are in the log before the offsets are checked against the generation, so the
        next owner of a partition either sees the transaction or has fenced it. After an error,
        the writer is only good for closing.
        """

    def close(self) -> None: ...


class Log(Protocol):
    def partitions(self, topic: str) -> int:
        """How many the topic has: 0 if it does not exist."""

    def config(self, topic: str) -> dict[str, str]: ...

    def rights(self, topic: str) -> set[str]:
        """What we may do to it, in Kafka's words: READ, WRITE and so on."""

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """With the cluster's replication factor. Does nothing if the topic exists."""

    def offsets(self, partitions: Iterable[Partition], edge: Edge) -> dict[Partition, int]: ...

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The group's offsets, for the partitions that have one."""

    def reader(self, gather: bool = False) -> Reader:
        """It belongs to no group, and commits nothing.

        With `gather`, brokers hold a trickle of records back for a moment, to send them together.
        """

    def join(self, group: str, topic: str) -> Member: ...

    def writer(self, transactional_id: str | None = None) -> Writer:
        """An id allows `commit` in place of `send`, and fences the last writer that had it."""

    def close(self) -> None: ...


@lru_cache(maxsize=1 << 17)
def partition_for(key: bytes, partitions: int) -> int:
    """Where Java's default partitioner puts a key."""
    return (murmur2(key) & 0x7FFFFFFF) % partitions


def partitions_of(log: Log, topic: str) -> list[Partition]:
    return [Partition(topic, number) for number in range(log.partitions(topic))]


def read_until(reader: Reader, ends: Mapping[Partition, int]) -> Iterator[list[Messages]]:
    """Poll until the reader has reached the ends. Gives empty polls too, to allow giving up."""
    while any(reader.positions[partition] < end for partition, end in ends.items()):
        yield reader.poll(1000, 0.02)


def read_topic(log: Log, topic: str, last: int | None = None) -> Iterator[Messages]:
    """What the topic holds now, or just the `last` offsets of each partition."""
    partitions = partitions_of(log, topic)
    starts, ends = log.offsets(partitions, "first"), log.offsets(partitions, "stable")
    if last is not None:
        starts = {each: max(start, ends[each] - last) for each, start in starts.items()}
    with closing(log.reader()) as reader:
        reader.assign(starts)
        for polled in read_until(reader, ends):
            if not polled:
                log.partitions(topic)  # a reader would wait for ever for a cluster that has gone
            yield from polled
