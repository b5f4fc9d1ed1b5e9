"""The reader, group member and writer on kafka-python 3, and its errors as ours."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka.tuning import REQUEST_SECONDS, TRANSACTION_SECONDS
from oddwatch.connectors.log import (
    Assignment,
    LogError,
    OutMessage,
    OutOfRange,
    Partition,
)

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


@contextmanager
def trying(action: str) -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise UserError(f"cannot {action}: {error}") from error
    except errors.OffsetOutOfRangeError as error:
        raise OutOfRange(str(error)) from error
    except (errors.KafkaError, OSError) as error:
        raise LogError(f"could not {action}: {error!s:.300}") from error


def within[T](seconds: float, action: str, call: Callable[[], T]) -> T:
    """Bound a call that the client would wait on for ever, by leaving its thread behind."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    with trying(action):
        try:
            return outcome.result(seconds)
        except TimeoutError:
            raise LogError(f"could not {action}: no answer") from None


class PythonReader:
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
        with trying("read"):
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
        column("headers"),
    )


class PythonMember(ConsumerRebalanceListener):
    def __init__(self, consumer: KafkaConsumer, topic: str) -> None:
        self._consumer = consumer
        self._assignment: Assignment | None = None
        consumer.subscribe([topic], listener=self)
        with trying(f"describe topic {topic}"):
            consumer.partitions_for_topic(topic)  # or the first assignment is an empty one

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        numbers = frozenset(at.partition for at in assigned)
        self._assignment = Assignment(numbers, self._consumer.group_metadata())

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self._assignment = None

    def poll(self, timeout: float) -> Assignment | None:
        with trying(f"join group {self._consumer.config['group_id']}"):
            self._consumer.poll(timeout * 1000)
            if self._assignment is None:
                # The client throws away a join that ends between two polls, and starts another.
                self._consumer.poll(250)
        return self._assignment

    def close(self) -> None:
        self._consumer.close(timeout_ms=REQUEST_SECONDS * 1000)


class PythonWriter:
    BUFFER_BYTES = 32 << 20
    """The client's own buffer has no bound."""

    def __init__(self, producer: KafkaProducer, transactional_id: str | None) -> None:
        self._producer = producer
        if transactional_id:
            try:
                action = f"write as {transactional_id}"
                within(TRANSACTION_SECONDS, action, producer.init_transactions)
            except Exception:
                self.close()
                raise

    def send(self, records: Iterable[OutMessage]) -> None:
        sent, size = [], 0
        for topic, key, value, partition, headers in records:
            with trying(f"write to topic {topic}"):
                # The client refuses a message with neither a key nor a value.
                value = b"" if key is None and value is None else value
                sent.append((topic, self._producer.send(topic, value, key, [*headers], partition)))
            size += len(value or b"")
            if size > self.BUFFER_BYTES:
                self._flush(sent)
                sent, size = [], 0
        self._flush(sent)

    def _flush(self, sent: list[tuple[str, Any]]) -> None:
        with trying("write"):
            self._producer.flush(TRANSACTION_SECONDS)
        for topic, outcome in sent:
            if not outcome.succeeded():
                with trying(f"write to topic {topic}"):
                    outcome.get(REQUEST_SECONDS)

    def commit(
        self,
        records: Iterable[OutMessage],
        offsets: Mapping[Partition, int],
        assignment: Assignment,
    ) -> None:
        def finish() -> None:
            native = {TopicPartition(*at): OffsetAndMetadata(offsets[at], "", -1) for at in offsets}
            self._producer.send_offsets_to_transaction(native, assignment.generation)
            self._producer.commit_transaction()

        with trying("commit"):
            self._producer.begin_transaction()
        self.send(records)
        within(TRANSACTION_SECONDS, "commit", finish)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)
