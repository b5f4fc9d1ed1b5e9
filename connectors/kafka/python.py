"""`Log` on kafka-python 3."""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.range import RangePartitionAssignor

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka import tuning
from oddwatch.connectors.kafka.python_clients import (
    PythonMember,
    PythonReader,
    PythonWriter,
    trying,
    within,
)
from oddwatch.connectors.kafka.tuning import REQUEST_SECONDS
from oddwatch.connectors.log import (
    LARGEST_BYTES,
    Edge,
    LogError,
    Partition,
)

_NAMES = {
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
}
_CLIENTS = (KafkaAdminClient, KafkaConsumer, KafkaProducer)


class _LastComplaint(logging.Handler):
    """The client logs every retry, and is the only one to know why a connection failed."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and "Authent" not in self.text:
            cause = record.getMessage().partition("failed: ")[2].rpartition(" (backoff")[0]
            # The deadline may cut the last attempt short, which hides why the others failed.
            if not self.text or not re.search("Timed?Out", cause, re.IGNORECASE):
                self.text = cause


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
            cause = complaint.text or str(error)
            # A broker hangs up on a wrong password, and the client may see that before the answer.
            if "disconnected" in cause and "sasl_plain_username" in self._config:
                cause += ", as happens when authentication fails"
            raise LogError(cause) from error

    def _client(self, kind: Any, ours: Mapping[str, Any]) -> Any:
        limit = {"bootstrap_timeout_ms": REQUEST_SECONDS * 1000, "metrics_enabled": False}
        config = limit | _translate(ours) | self._config
        with trying("connect"):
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

        return within(REQUEST_SECONDS, f"describe topic {topic}", ask)

    def config(self, topic: str) -> dict[str, str]:
        def ask() -> dict[str, str]:
            resource = ConfigResource("topic", topic)
            found = self._admin.describe_configs([resource], config_filter="all")["topic"][topic]
            if not found:  # the client drops the error code
                raise errors.TopicAuthorizationFailedError()
            return {name: entry["value"] for name, entry in found.items()}

        return within(REQUEST_SECONDS, f"describe the configuration of topic {topic}", ask)

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        def ask() -> None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics(
                    {topic: {"num_partitions": partitions, "configs": config}}
                )

        within(REQUEST_SECONDS, f"create topic {topic}", ask)

    def offsets(self, partitions: Iterable[Partition], edge: Edge) -> dict[Partition, int]:
        spec = OffsetSpec.EARLIEST if edge == "first" else OffsetSpec.LATEST
        asked = {TopicPartition(*partition): spec for partition in partitions}
        level = "read_committed" if edge == "stable" else "read_uncommitted"
        found = within(
            REQUEST_SECONDS,
            "list offsets",
            lambda: self._admin.list_partition_offsets(asked, level, REQUEST_SECONDS * 1000),
        )
        return {Partition(*at): answer.offset for at, answer in found.items()}

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        asked = {group: [TopicPartition(*partition) for partition in partitions]}
        action = f"read the offsets of group {group}"
        found = within(REQUEST_SECONDS, action, lambda: self._admin.list_group_offsets(asked))
        return {Partition(*at): got.offset for at, got in found[group].items() if got.offset >= 0}

    def reader(self, gather: bool = False) -> PythonReader:
        ours = {
            "auto.offset.reset": "none",
            "fetch.max.wait.ms": tuning.GATHER_MS if gather else tuning.FETCH_MS,
            "fetch.min.bytes": tuning.GATHER_BYTES if gather else 1,
        }
        return PythonReader(self._client(KafkaConsumer, tuning.CONSUMER | ours))

    def join(self, group: str, topic: str) -> PythonMember:
        ours = {"group.id": group, "partition.assignment.strategy": [RangePartitionAssignor]}
        return PythonMember(
            self._client(KafkaConsumer, tuning.CONSUMER | tuning.MEMBER | ours), topic
        )

    def writer(self, transactional_id: str | None = None) -> PythonWriter:
        ours = {
            "transactional.id": transactional_id,
            "linger.ms": 5,
            "retry.backoff.ms": 20,
            "max.request.size": LARGEST_BYTES,
        }
        return PythonWriter(self._client(KafkaProducer, tuning.WRITER | ours), transactional_id)

    def close(self) -> None:
        self._admin.close()
