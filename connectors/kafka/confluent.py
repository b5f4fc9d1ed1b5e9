"""`Log` on confluent-kafka, the default client."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import compress
from operator import itemgetter, not_
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka import tuning
from oddwatch.connectors.kafka.tuning import REQUEST_SECONDS, TRANSACTION_SECONDS
from oddwatch.connectors.log import (
    LARGEST_BYTES,
    Assignment,
    Edge,
    LogError,
    OutOfRange,
    Partition,
    Record,
)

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

# librdkafka's own lines repeat the errors that we raise. Its `debug` property turns them back on.
_QUIET = {"log_level": 0}


@contextmanager
def _trying(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() in _REFUSALS:
            raise UserError(f"cannot {action}: {error.str()}") from exception
        raise LogError(f"could not {action}: {error.str()}") from exception


def _result(answer: Future[Any], unless: int) -> Any:
    try:
        return answer.result()
    except KafkaException as exception:
        if exception.args[0].code() != unless:
            raise
        return None


def _native(offsets: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


class ConfluentLog:
    def __init__(self, properties: Mapping[str, str]) -> None:
        self._properties: dict[str, Any] = {**properties, "logger": logging.getLogger("librdkafka")}
        if "debug" not in properties:
            self._properties |= _QUIET
        self._causes: list[KafkaError] = []
        self._admin = self._new_admin()
        try:
            self._admin.describe_cluster(request_timeout=REQUEST_SECONDS).result()
        except KafkaException as error:
            self._admin.poll(0)  # the request only times out; the callback has been told why
            why = [e.str() for e in self._causes if e.code() != KafkaError._ALL_BROKERS_DOWN]
            raise LogError(why[-1] if why else "no answer") from error

    def _new_admin(self) -> AdminClient:
        ours: dict[str, Any] = {"reconnect.backoff.max.ms": 1000, "error_cb": self._causes.append}
        with _trying("use these client properties"):
            return AdminClient(ours | self._properties)

    @contextmanager
    def _asking(self, action: str) -> Iterator[None]:
        self._admin.poll(0)
        self._causes.clear()
        try:
            with _trying(action):
                yield
        except LogError:
            # After a broker's restart, an old client may never find a group's coordinator again.
            self._admin = self._new_admin()
            raise

    def partitions(self, topic: str) -> int:
        found = self._describe(topic)
        return len(found.partitions) if found else 0

    def rights(self, topic: str) -> set[str]:
        found = self._describe(topic)
        if found is None or found.authorized_operations is None:
            return {"READ", "WRITE"}  # not known, so left to be found out
        return {operation.name for operation in found.authorized_operations}

    def _describe(self, topic: str) -> Any:
        with self._asking(f"describe topic {topic}"):
            # Not `list_topics`, which makes the broker create the topic.
            answers = self._admin.describe_topics(
                TopicCollection([topic]),
                include_authorized_operations=True,
                request_timeout=REQUEST_SECONDS,
            )
            return _result(answers[topic], unless=KafkaError.UNKNOWN_TOPIC_OR_PART)

    def config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        with self._asking(f"describe the configuration of topic {topic}"):
            answers = self._admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
            return {name: entry.value for name, entry in answers[resource].result().items()}

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        new = NewTopic(topic, partitions, config=dict(config))
        with self._asking(f"create topic {topic}"):
            answer = self._admin.create_topics([new], request_timeout=REQUEST_SECONDS)[topic]
            _result(answer, unless=KafkaError.TOPIC_ALREADY_EXISTS)

    def offsets(self, partitions: Iterable[Partition], edge: Edge) -> dict[Partition, int]:
        spec = OffsetSpec.earliest() if edge == "first" else OffsetSpec.latest()
        asked = {TopicPartition(*partition): spec for partition in partitions}
        if not asked:
            return {}
        level = IsolationLevel["READ_COMMITTED" if edge == "stable" else "READ_UNCOMMITTED"]
        with self._asking("list offsets"):
            answers = self._admin.list_offsets(
                asked, isolation_level=level, request_timeout=REQUEST_SECONDS
            )
            return {
                Partition(at.topic, at.partition): f.result().offset for at, f in answers.items()
            }

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        asked = ConsumerGroupTopicPartitions(group, [TopicPartition(*each) for each in partitions])
        with self._asking(f"read the offsets of group {group}"):
            answer = self._admin.list_consumer_group_offsets(
                [asked], request_timeout=REQUEST_SECONDS
            )
            found = answer[group].result().topic_partitions
        return {Partition(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def reader(self) -> "_Reader":
        return _Reader(self._properties)

    def join(self, group: str, topic: str) -> "_Member":
        return _Member(self._properties, group, topic)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        return _Writer(self._properties, transactional_id)

    def close(self) -> None:
        """The admin client has no close: it goes with this object."""


class _Reader:
    def __init__(self, properties: Mapping[str, Any]) -> None:
        ours = {
            "group.id": "oddwatch",  # required, but never joined
            "auto.offset.reset": "error",
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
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
        with _trying("assign partitions"):
            self._consumer.assign(_native(offsets))

    def poll(self, limit: int, timeout: float) -> list[Messages]:
        found: list[Any] = self._consumer.consume(limit, timeout)
        # Each pass is one C loop. This is the hot path: no Python runs for each message.
        errors = list(map(Message.error, found))
        events = list(compress(found, errors)) if any(errors) else []
        for event in events:
            self._check(event)
        if events:
            found = list(compress(found, map(not_, errors)))
        topics = sorted({partition.topic for partition in self.positions})
        if len(topics) == 1:
            parts = [found]
        else:
            names = list(map(Message.topic, found))
            parts = [list(compress(found, map(topic.__eq__, names))) for topic in topics]
        polled = [self._columns(*each) for each in zip(topics, parts, strict=True) if each[1]]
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
    def _columns(topic: str, found: list[Any]) -> Messages:
        count = len(found)
        partition = np.fromiter(map(Message.partition, found), np.int32, count)
        offset = np.fromiter(map(Message.offset, found), np.int64, count)
        stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, found)), np.int64, count)
        keys, values = list(map(Message.key, found)), list(map(Message.value, found))
        return Messages(topic, keys, values, partition, offset, stamps * 1000)

    @staticmethod
    def _check(event: Any) -> None:
        error = event.error()
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise OutOfRange(error.str())
        if error.code() not in (KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED):
            with _trying(f"read topic {event.topic()}"):
                raise KafkaException(error)

    def pause(self, partitions: set[Partition]) -> None:
        if resumed := self._paused - partitions:
            self._consumer.resume([TopicPartition(*each) for each in resumed])
        if paused := partitions - self._paused:
            self._consumer.pause([TopicPartition(*each) for each in paused])
        self._paused = partitions

    def close(self) -> None:
        self._consumer.close()


class _Member:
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
            with _trying(f"join group {self._group}"):
                raise KafkaException(event.error())
        return self._assignment

    def close(self) -> None:
        self._consumer.close()


class _Writer:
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
        with _trying(f"write as {transactional_id}"):
            self._producer = Producer({**tuning.WRITER, **ours, **properties})
            if transactional_id:
                self._producer.init_transactions(TRANSACTION_SECONDS)

    def send(self, records: Iterable[Record]) -> None:
        produce = self._producer.produce
        with _trying("write"):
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
            with _trying(f"write to topic {topic}"):
                raise KafkaException(error)
        if waiting:
            raise LogError("a write timed out")

    def commit(
        self, records: Iterable[Record], offsets: Mapping[Partition, int], assignment: Assignment
    ) -> None:
        with _trying("commit"):
            self._producer.begin_transaction()
            self.send(records)
            self._producer.send_offsets_to_transaction(
                _native(offsets), assignment.generation, TRANSACTION_SECONDS
            )
            self._producer.commit_transaction(TRANSACTION_SECONDS)

    def close(self) -> None:
        self._producer.purge(blocking=False)
        del self._producer
