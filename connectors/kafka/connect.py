"""The way in to a cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka import sasl
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.log import Log, LogError
lazy from oddwatch.connectors.kafka.confluent import ConfluentLog
lazy from oddwatch.connectors.kafka.python import PythonLog


@contextmanager
def connect(settings: KafkaSettings) -> Iterator[Log]:
    """A `LogError` that nothing inside the block deals with becomes one line for the user."""
    try:
        log: Log
        if settings.client == "confluent":
            log = ConfluentLog(sasl.for_confluent(settings.properties()))
        else:
            sasl.check_kafka_python(settings.properties())
            log = PythonLog(settings.properties())
        with closing(log):
            yield log
    except LogError as error:
        raise UserError(
            f"cannot reach Kafka at {settings.bootstrap}: {error}; "
            "check --bootstrap and the security settings"
        ) from error
