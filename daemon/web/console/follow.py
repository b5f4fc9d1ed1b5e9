"""Follow the alert and status topics in a thread, and keep what they say in memory."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import msgspec
import structlog

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Log, LogError, partitions_of
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.live.status.read import Reports
from oddwatch.daemon.live.topics import require
from oddwatch.daemon.settings.live import TopicNames
from oddwatch.daemon.web.console.history import History

log = structlog.get_logger()

LAST_OFFSETS = 200_000
"""Of each partition of the alert topic: how far back a start reads."""

POLL_SECONDS, RETRY_SECONDS = 0.2, 1.0

PROBE_EVERY = 5.0
"""Seconds. A reader would wait for ever, without a word, for a cluster that has gone."""


class Known:
    """What the topics say. Hold the `lock` to read it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.history, self.reports = History(), Reports()
        self.trouble = "Still reading from Kafka."
        """Why this may be out of date, or empty."""

    def add_alerts(self, messages: Messages) -> None:
        for value in messages.values:
            try:
                alert = msgspec.json.decode(value or b"", type=Alert)
                if not (alert.time.tzinfo and alert.started.tzinfo):
                    raise ValueError("a time has no zone")
            except (ValueError, RecursionError) as error:
                log.warning("skipped a message that is not an alert", error=str(error))
            else:
                self.history.add(alert)

    def add_reports(self, messages: Messages) -> None:
        for name in self.reports.add(messages):
            if not self.history.find(name) and (latest := self.reports.incident(name)):
                self.history.recall(latest)


@contextmanager
def following(
    source: Log, names: TopicNames, clock: Callable[[], float] = time.time
) -> Iterator[Callable[[], Known]]:
    """Gives a function for what is known now. It outlasts any absence of Kafka or the topics."""
    follower = _Follower(source, names, clock)
    thread = threading.Thread(target=follower.run, name="follow", daemon=True)
    thread.start()
    try:
        yield lambda: follower.known
    finally:
        follower.stopping.set()
        thread.join()


class _Follower:
    def __init__(self, source: Log, names: TopicNames, clock: Callable[[], float]) -> None:
        self._source, self._names, self._clock = source, names, clock
        self.known = Known()
        self.stopping = threading.Event()

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._read()
            except (LogError, UserError) as error:
                log.warning("cannot read the detector's topics", error=str(error))
                self.known.trouble = f"Cannot read from Kafka: {error}"
            except Exception:
                log.exception("failed to follow the detector's topics")
                self.known.trouble = "The console has failed to read from Kafka. See its log."
            self.stopping.wait(RETRY_SECONDS)

    def _read(self) -> None:
        """From the start, as the topics may have been replaced. The old view shows meanwhile."""
        source, names, known = self._source, self._names, Known()
        topics = names.status, names.alerts
        for topic in topics:
            require(source, topic)
        partitions = [each for topic in topics for each in partitions_of(source, topic)]
        starts, ends = source.offsets(partitions, "first"), source.offsets(partitions, "stable")
        for at in partitions_of(source, names.alerts):
            starts[at] = max(starts[at], ends[at] - LAST_OFFSETS)

        probed = self._clock()
        with closing(source.reader()) as reader:
            reader.assign(starts)
            while not self.stopping.is_set():
                if known.trouble and all(reader.positions[at] >= ends[at] for at in partitions):
                    known.trouble, self.known = "", known
                for each in reader.poll(1000, POLL_SECONDS):
                    with known.lock:
                        add = known.add_alerts if each.topic == names.alerts else known.add_reports
                        add(each)
                if abs(self._clock() - probed) >= PROBE_EVERY:
                    probed = self._clock()
                    if sum(map(source.partitions, topics)) != len(partitions):
                        raise LogError("the topics have changed")
