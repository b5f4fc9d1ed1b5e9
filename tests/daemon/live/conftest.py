from contextlib import ExitStack

import pytest

from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.memory import MemoryLog
from oddwatch.daemon.live import cursor, relay, runner, tenure
from tests.daemon.live.stepped import Stepped


@pytest.fixture
def memory():
    return MemoryLog()


@pytest.fixture
def kafka(broker):
    with connect(KafkaSettings(bootstrap=broker)) as log:
        yield log


@pytest.fixture(params=["confluent", "kafka-python"])
def client(request):
    return request.param


@pytest.fixture
def start(monkeypatch):
    """Starts a replica that waits for nothing, and moves only when the test steps it."""
    for module, names in (
        (tenure, ["POLL_SECONDS", "COMMIT_EVERY", "TICK_EVERY", "STATUS_EVERY"]),
        (runner, ["RETRY_SECONDS", "WAIT_SECONDS"]),
        (cursor, ["PROBE_EVERY"]),
        (relay, ["PULSE_EVERY"]),
    ):
        for name in names:
            monkeypatch.setattr(module, name, 0)
    with ExitStack() as stack:

        def start(story, log=None, clock=None, **changes):
            settings = story.settings.model_copy(update=changes)
            replica = Stepped(log or story.log, settings, clock=clock or story.log.clock)
            stack.callback(replica.close)
            return replica

        yield start
