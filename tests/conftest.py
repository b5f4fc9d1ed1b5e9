import os
import sys
import uuid

import pytest

from tests.broker import Broker, NoBroker
from tests.missing import PREFIX, missing

# `torch.optim` would load this GPU compiler, which prints a page of leaks when Python ends.
sys.modules["triton"] = None


@pytest.fixture(scope="session")
def broker():
    """The `host:port` of a real Kafka: the one in ODDWATCH_TEST_BROKER, or one of our own."""
    if address := os.environ.get("ODDWATCH_TEST_BROKER"):
        yield address
        return
    try:
        own = Broker()
    except NoBroker as error:
        missing(f"no Kafka ({error}; ODDWATCH_TEST_BROKER can name one)")
    with own:
        yield own.address


@pytest.fixture
def topic():
    """A topic name that nothing else uses."""
    return f"t{uuid.uuid4().hex[:12]}"


def pytest_terminal_summary(terminalreporter):
    reasons = {report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}
    for reason in sorted(reasons):
        if PREFIX in reason:
            terminalreporter.write_line(reason.removeprefix("Skipped: "), red=True, bold=True)
