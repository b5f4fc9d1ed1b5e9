"""`Log` on confluent-kafka, the default client."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from oddwatch.connectors.kafka.confluent_clients import (
    ConfluentMember,
    ConfluentReader,
    ConfluentWriter,
    trying,
)
from oddwatch.connectors.kafka.tuning import REQUEST_SECONDS
from oddwatch.connectors.log import (
    Edge,
    LogError,
    Partition,
)

# librdkafka's own lines repeat the errors that we raise. Its `debug` property turns them back on.
_QUIET = {"log_level": 0}


def _result(answer: Future[Any], unless: int) -> Any:
    try:
        return answer.result()
    except KafkaException as exception:
        if exception.args[0].code() != unless:
            raise
        return None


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
        with trying("use these client properties"):
            return AdminClient(ours | self._properties)

    @contextmanager
    def _asking(self, action: str) -> Iterator[None]:
        self._admin.poll(0)
        self._causes.clear()
        try:
            with trying(action):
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

    def reader(self, gather: bool = False) -> ConfluentReader:
        with trying("read with these client properties"):
            return ConfluentReader(self._properties, gather)

    def join(self, group: str, topic: str) -> ConfluentMember:
        with trying("join with these client properties"):
            return ConfluentMember(self._properties, group, topic)

    def writer(self, transactional_id: str | None = None) -> ConfluentWriter:
        return ConfluentWriter(self._properties, transactional_id)

    def close(self) -> None:
        """The admin client has no close: it goes with this object."""
