"""The reader, group member and writer on confluent-kafka, and its errors as ours."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import filterfalse, groupby
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka import tuning
from oddwatch.connectors.kafka.tuning import TRANSACTION_SECONDS
from oddwatch.connectors.log import (
    LARGEST_BYTES,
    Assignment,
    LogError,
    OutMessage,
    OutOfRange,
    Partition,
)

BLOCK = 1024
"""Messages that are taken apart and freed at a time, while they are in the processor's cache."""

_REFUSALS = {
    KafkaError._INVALID_ARG,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


@contextmanager
def trying(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() in _REFUSALS:
            raise UserError(f"cannot {action}: {error.str()}") from exception
        raise LogError(f"could not {action}: {error.str()}") from exception


def _native(offsets: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


class _Columns:
    """Messages of one topic. Each pass is one C loop, so no Python runs for each message."""

    def __init__(self) -> None:
        self._lists: tuple[list[Any], ...] = [], [], []
        self._numbers = bytearray(), bytearray(), bytearray()

    def add(self, found: list[Any]) -> None:
        getters = Message.key, Message.value, Message.headers
        for column, get in zip(self._lists, getters, strict=True):
            column += map(get, found)
        pack, (partitions, offsets, stamps) = Struct(f"{len(found)}q").pack, self._numbers
        partitions += pack(*map(Message.partition, found))
        offsets += pack(*map(Message.offset, found))
        stamps += pack(*map(itemgetter(1), map(Message.timestamp, found)))

    def messages(self, topic: str) -> Messages:
        keys, values, headers = self._lists
        partition, offset, stamps = (np.frombuffer(each, np.int64) for each in self._numbers)
        numbers = partition.astype(np.int32), offset, stamps * 1000
        return Messages(topic, keys, values, *numbers, headers)


class ConfluentReader:
    def __init__(self, properties: Mapping[str, Any], gather: bool) -> None:
        ours = {
            "group.id": "oddwatch",  # required, but never joined
            "auto.offset.reset": "error",
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": tuning.GATHER_MS if gather else tuning.FETCH_MS,
            "fetch.min.bytes": tuning.GATHER_BYTES if gather else 1,
            "fetch.queue.backoff.ms": 25,
            "queued.min.messages": 40_000,
            "queued.max.messages.kbytes": 16 << 10,
        }
        self._consumer = Consumer({**tuning.CONSUMER, **ours, **properties})
        self.positions: dict[Partition, int] = {}
        self._begun: set[Partition] = set()
        self._paused: set[Partition] = set()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self.pause(set())
        self.positions, self._begun = dict(offsets), set()
        with trying("assign partitions"):
            self._consumer.assign(_native(offsets))

    def poll(self, limit: int, timeout: float) -> list[Messages]:
        deadline, events = time.monotonic() + timeout, list[Any]()
        topics = {partition.topic for partition in self.positions}
        columns: dict[Any, _Columns] = defaultdict(_Columns)
        while asked := min(limit, BLOCK):
            found: list[Any] = self._consumer.consume(asked, max(deadline - time.monotonic(), 0))
            limit = limit - asked if len(found) == asked else 0
            if any(map(Message.error, found)):
                events += filter(Message.error, found)
                found = list(filterfalse(Message.error, found))
            if len(topics) > 1:
                for topic, run in groupby(found, Message.topic):
                    columns[topic].add(list(run))
            elif found:
                columns[min(topics)].add(found)
            found.clear()
        for event in events:
            self._check(event)
        polled = [columns[topic].messages(topic) for topic in sorted(columns)]
        # The client's position passes markers, and its end-of-partition events pass gaps too.
        # Until a partition has given a message, its position may be from an earlier assignment.
        for each in polled:
            numbers = np.flatnonzero(np.bincount(each.partition)).tolist()
            self._begun.update(Partition(each.topic, number) for number in numbers)
        begun = self._consumer.position([TopicPartition(*each) for each in self._begun])
        passed = [(at.topic, at.partition, at.offset) for at in begun]
        ends = (event for event in events if event.error().code() == KafkaError._PARTITION_EOF)
        passed += [(event.topic(), event.partition(), event.offset()) for event in ends]
        for topic, number, offset in passed:
            at = Partition(topic, number)
            self.positions[at] = max(self.positions[at], offset)
        return polled

    @staticmethod
    def _check(event: Any) -> None:
        error = event.error()
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise OutOfRange(error.str())
        if error.code() not in (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED):
            with trying(f"read topic {event.topic()}"):
                raise KafkaException(error)

    def pause(self, partitions: set[Partition]) -> None:
        if resumed := self._paused - partitions:
            self._consumer.resume([TopicPartition(*each) for each in resumed])
        if paused := partitions - self._paused:
            self._consumer.pause([TopicPartition(*each) for each in paused])
        self._paused = partitions

    def close(self) -> None:
        self._consumer.close()


class ConfluentMember:
    def __init__(self, properties: Mapping[str, Any], group: str, topic: str) -> None:
        ours = {"group.id": group, "partition.assignment.strategy": "range"}
        self._consumer = Consumer({**tuning.CONSUMER, **tuning.MEMBER, **ours, **properties})
        self._group = group
        self._assignment: Assignment | None = None
        self._consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        # Taken now: after an eviction the client reports no generation, which brokers let through.
        generation = consumer.consumer_group_metadata()
        self._assignment = Assignment(frozenset(at.partition for at in partitions), generation)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._assignment = None

    def poll(self, timeout: float) -> Assignment | None:
        event = self._consumer.poll(timeout)
        if event is not None:
            with trying(f"join group {self._group}"):
                raise KafkaException(event.error())
        return self._assignment

    def close(self) -> None:
        self._consumer.close()


class ConfluentWriter:
    def __init__(self, properties: Mapping[str, Any], transactional_id: str | None) -> None:
        failures: list[tuple[KafkaError, str]] = []
        ours: dict[str, Any] = {
            "partitioner": "murmur2_random",
            "queue.buffering.max.kbytes": 32 << 10,
            "retry.backoff.ms": 10,
            "message.max.bytes": LARGEST_BYTES,
            "delivery.report.only.error": True,
        }
        if transactional_id:  # a failed write fails the commit
            ours["transactional.id"] = transactional_id
        else:
            ours["on_delivery"] = lambda error, message: failures.append((error, message.topic()))
        self._failures = failures
        with trying(f"write as {transactional_id}"):
            self._producer = Producer({**tuning.WRITER, **ours, **properties})
            if transactional_id:
                self._producer.init_transactions(TRANSACTION_SECONDS)

    def send(self, records: Iterable[OutMessage]) -> None:
        produce = self._producer.produce
        with trying("write"):
            for topic, key, value, partition, headers in records:
                at = -1 if partition is None else partition
                try:
                    produce(topic, value, key, at, headers=list(headers))
                except BufferError:
                    self._flush()
                    produce(topic, value, key, at, headers=list(headers))
            self._flush()

    def _flush(self) -> None:
        waiting = self._producer.flush(TRANSACTION_SECONDS)
        if self._failures:
            error, topic = self._failures[0]
            with trying(f"write to topic {topic}"):
                raise KafkaException(error)
        if waiting:
            raise LogError("a write timed out")

    def commit(
        self,
        records: Iterable[OutMessage],
        offsets: Mapping[Partition, int],
        assignment: Assignment,
    ) -> None:
        with trying("commit"):
            self._producer.begin_transaction()
            self.send(records)
            self._producer.send_offsets_to_transaction(
                _native(offsets), assignment.generation, TRANSACTION_SECONDS
            )
            self._producer.commit_transaction(TRANSACTION_SECONDS)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        del self._producer
