"""`Log` on kafka-python 3."""

import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.range import RangePartitionAssignor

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

T = TypeVar("T")

_NAMES = {
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
}
_CLIENTS = (KafkaAdminClient, KafkaConsumer, KafkaProducer)

_REFUSALS = (
    errors.AuthorizationError,
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.UnsupportedCodecError,
)


class _LastComplaint(logging.Handler):
    """The client logs every retry, and is the only one to know why a connection failed."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and "Authent" not in self.text:
            self.text = record.getMessage().partition("failed: ")[2].rpartition(" (backoff")[0]


@contextmanager
def _trying(action: str) -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise UserError(f"cannot {action}: {error}") from error
    except errors.OffsetOutOfRangeError as error:
        raise OutOfRange(str(error)) from error
    except (errors.KafkaError, OSError) as error:
        raise LogError(f"could not {action}: {error!s:.300}") from error


def _within(seconds: float, action: str, call: Callable[[], T]) -> T:
    """Bound a call that the client would wait on for ever, by leaving its thread behind."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    with _trying(action):
        try:
            return outcome.result(seconds)
        except TimeoutError:
            raise LogError(f"could not {action}: no answer") from None


def _translate(properties: Mapping[str, Any]) -> dict[str, Any]:
    """From librdkafka's names and text to this client's names and types."""
    config = {}
    defaults = {name: value for each in _CLIENTS for name, value in each.DEFAULT_CONFIG.items()}
    for given, value in properties.items():
        name = _NAMES.get(given, given.replace(".", "_"))
        if name not in defaults:
            raise UserError(f"kafka-python has no property {given}")
        if isinstance(value, str) and (isinstance(defaults[name], int | float) or "_bytes" in name):
            try:
                value = json.loads(value)
            except ValueError:
                raise UserError(f"property {given} should be a number, true or false") from None
        config[name] = value
    return config


class PythonLog:
    def __init__(self, properties: Mapping[str, str]) -> None:
        self._config = _translate(properties)
        logger, complaint = logging.getLogger("kafka"), _LastComplaint()
        logger.handlers, logger.propagate = [complaint], False
        try:
            self._admin = self._client(KafkaAdminClient, {"reconnect.backoff.max.ms": 1000})
        except LogError as error:
            raise LogError(complaint.text or str(error)) from error

    def _client(self, kind: Any, ours: Mapping[str, Any]) -> Any:
        limit = {"bootstrap_timeout_ms": REQUEST_SECONDS * 1000, "metrics_enabled": False}
        config = limit | _translate(ours) | self._config
        with _trying("connect"):
            return kind(**{name: config[name] for name in config.keys() & kind.DEFAULT_CONFIG})

    def partitions(self, topic: str) -> int:
        return len(self._describe(topic)["partitions"])

    def rights(self, topic: str) -> set[str]:
        # If they are not known, they are left to be found out.
        return set(self._describe(topic).get("authorized_operations") or ("READ", "WRITE"))

    def _describe(self, topic: str) -> dict[str, Any]:
        def ask() -> dict[str, Any]:
            [found] = self._admin.describe_topics([topic])
            if found["error_code"] not in (0, errors.UnknownTopicOrPartitionError.errno):
                raise errors.for_code(found["error_code"])()
            return found

        return _within(REQUEST_SECONDS, f"describe topic {topic}", ask)

    def config(self, topic: str) -> dict[str, str]:
        def ask() -> dict[str, str]:
            resource = ConfigResource("topic", topic)
            found = self._admin.describe_configs([resource], config_filter="all")["topic"][topic]
            if not found:  # the client drops the error code
                raise errors.TopicAuthorizationFailedError()
            return {name: entry["value"] for name, entry in found.items()}

        return _within(REQUEST_SECONDS, f"describe the configuration of topic {topic}", ask)

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        def ask() -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics(
                    {topic: {"num_partitions": partitions, "configs": config}}
                )

        _within(REQUEST_SECONDS, f"create topic {topic}", ask)

    def offsets(self, partitions: Iterable[Partition], edge: Edge) -> dict[Partition, int]:
        spec = OffsetSpec.EARLIEST if edge == "first" else OffsetSpec.LATEST
        asked = {TopicPartition(*partition): spec for partition in partitions}
        level = "read_committed" if edge == "stable" else "read_uncommitted"
        found = _within(
            REQUEST_SECONDS,
            "list offsets",
            lambda: self._admin.list_partition_offsets(asked, level, REQUEST_SECONDS * 1000),
        )
        return {Partition(*at): answer.offset for at, answer in found.items()}

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        asked = {group: [TopicPartition(*partition) for partition in partitions]}
        action = f"read the offsets of group {group}"
        found = _within(REQUEST_SECONDS, action, lambda: self._admin.list_group_offsets(asked))
        return {Partition(*at): got.offset for at, got in found[group].items() if got.offset >= 0}

    def reader(self) -> "_Reader":
        ours = {"auto.offset.reset": "none", "fetch.max.wait.ms": 100}
        return _Reader(self._client(KafkaConsumer, tuning.CONSUMER | ours))

    def join(self, group: str, topic: str) -> "_Member":
        ours = {"group.id": group, "partition.assignment.strategy": [RangePartitionAssignor]}
        return _Member(self._client(KafkaConsumer, tuning.CONSUMER | tuning.MEMBER | ours), topic)

    def writer(self, transactional_id: str | None = None) -> "_Writer":
        ours = {
            "transactional.id": transactional_id,
            "linger.ms": 5,
            "retry.backoff.ms": 20,
            "max.request.size": LARGEST_BYTES,
        }
        return _Writer(self._client(KafkaProducer, tuning.WRITER | ours), transactional_id)

    def close(self) -> None:
        self._admin.close()


class _Reader:
    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer
        self.positions: dict[Partition, int] = {}

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self.positions = dict(offsets)
        self._consumer.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(*partition), offset)
        self.pause(set())

    def poll(self, limit: int, timeout: float) -> list[Messages]:
        deadline = time.monotonic() + timeout
        found: dict[str, list[Any]] = defaultdict(list)
        with _trying("read"):
            while limit > 0 and timeout >= 0:
                for at, records in self._consumer.poll(timeout * 1000, limit).items():
                    found[at.topic] += records
                    limit -= len(records)
                timeout = deadline - time.monotonic()
            for partition, known in self.positions.items():
                position = self._consumer.position(TopicPartition(*partition), timeout_ms=0)
                self.positions[partition] = known if position is None else position
        return [_columns(topic, records) for topic, records in found.items()]

    def pause(self, partitions: set[Partition]) -> None:
        self._consumer.resume(*self._consumer.paused())
        self._consumer.pause(*(TopicPartition(*partition) for partition in partitions))

    def close(self) -> None:
        self._consumer.close()


def _columns(topic: str, records: list[Any]) -> Messages:
    def column(name: str) -> list[Any]:
        return list(map(attrgetter(name), records))

    return Messages(
        topic,
        column("key"),
        column("value"),
        np.array(column("partition"), np.int32),
        np.array(column("offset"), np.int64),
        np.array(column("timestamp"), np.int64) * 1000,
    )


class _Member(ConsumerRebalanceListener):
    def __init__(self, consumer: KafkaConsumer, topic: str) -> None:
        self._consumer = consumer
        self._assignment: Assignment | None = None
        consumer.subscribe([topic], listener=self)
        with _trying(f"describe topic {topic}"):
            consumer.partitions_for_topic(topic)  # or the first assignment is an empty one

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        numbers = frozenset(at.partition for at in assigned)
        self._assignment = Assignment(numbers, self._consumer.group_metadata())

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self._assignment = None

    def poll(self, timeout: float) -> Assignment | None:
        with _trying(f"join group {self._consumer.config['group_id']}"):
            self._consumer.poll(timeout * 1000)
            if self._assignment is None:
                # The client throws away a join that ends between two polls, and starts another.
                self._consumer.poll(250)
        return self._assignment

    def close(self) -> None:
        self._consumer.close(timeout_ms=REQUEST_SECONDS * 1000)


class _Writer:
    BUFFER_BYTES = 32 << 20
    """The client's own buffer has no bound."""

    def __init__(self, producer: KafkaProducer, transactional_id: str | None) -> None:
        self._producer = producer
        if transactional_id:
            try:
                action = f"write as {transactional_id}"
                _within(TRANSACTION_SECONDS, action, producer.init_transactions)
            except Exception:
                self.close()
                raise

    def send(self, records: Iterable[Record]) -> None:
        sent, size = [], 0
        for topic, key, value, partition, headers in records:
            with _trying(f"write to topic {topic}"):
                # The client refuses a message with neither a key nor a value.
                value = b"" if key is None and value is None else value
                sent.append((topic, self._producer.send(topic, value, key, [*headers], partition)))
            size += len(value or b"")
            if size > self.BUFFER_BYTES:
                self._flush(sent)
                sent, size = [], 0
        self._flush(sent)

    def _flush(self, sent: list[tuple[str, Any]]) -> None:
        with _trying("write"):
            self._producer.flush(TRANSACTION_SECONDS)
        for topic, outcome in sent:
            if not outcome.succeeded():
                with _trying(f"write to topic {topic}"):
                    outcome.get(REQUEST_SECONDS)

    def commit(
        self, records: Iterable[Record], offsets: Mapping[Partition, int], assignment: Assignment
    ) -> None:
        def finish() -> None:
            native = {TopicPartition(*at): OffsetAndMetadata(offsets[at], "", -1) for at in offsets}
            self._producer.send_offsets_to_transaction(native, assignment.generation)
            self._producer.commit_transaction()

        with _trying("commit"):
            self._producer.begin_transaction()
        self.send(records)
        _within(TRANSACTION_SECONDS, "commit", finish)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)
