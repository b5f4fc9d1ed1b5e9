"""One receiver's turn at the alert topic: read, send what is due, and commit."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from math import inf
from threading import Thread

import msgspec
import structlog

from oddwatch.connectors.batch import SECOND, Messages
from oddwatch.connectors.log import Assignment, Log, Partition, partitions_of, read_until
from oddwatch.daemon.notify.alert import Alert, decode
from oddwatch.daemon.notify.group import Waits
from oddwatch.daemon.notify.message import Message, compose
from oddwatch.daemon.notify.metrics import Metrics
from oddwatch.daemon.notify.outbox import Outbox
from oddwatch.daemon.notify.routes import Receiver
from oddwatch.daemon.notify.senders import Failure, Sender
from oddwatch.daemon.notify.store import Store

log = structlog.get_logger()

POLL_SECONDS = 0.1
POLL_ALERTS = 5000
COMMIT_EVERY = 1.0
PROBE_EVERY = 15.0
"""A reader does not notice that Kafka has gone, or that the topic has more partitions."""

ATTEMPT_SECONDS = 60.0
"""For a whole attempt. A socket's time limit does not stop a receiver that trickles its answer."""

LONGEST_BACKOFF = 30.0
LONGEST_RETRY_AFTER = 3600.0


@dataclass(frozen=True)
class Job:
    """What stays the same for a receiver while the process lives."""

    receiver: Receiver
    sender: Sender
    alerts: str  # the topics
    state: str
    waits: Waits
    console: str | None
    metrics: Metrics
    clock: Callable[[], float]
    started: float

    @property
    def group(self) -> str:
        """The consumer group, and the transactional id."""
        return f"{self.state}.{self.receiver.name}"


class Restart(Exception):
    """Drop this delivery, and begin again from the last commit if there is still cause to."""


class Delivery:
    """Lasts for one assignment. After any error it is only good for closing."""

    def __init__(
        self, kafka: Log, job: Job, assignment: Assignment, meanwhile: Callable[[], None]
    ) -> None:
        """Restores and catches up. `meanwhile` is called while that goes on, and may raise."""
        self._kafka, self._job, self._assignment = kafka, job, assignment
        self._name = job.receiver.name
        self._store = Store(job.state, self._name)
        self._failures, self._retry_at = 0, -inf
        self._next_commit, self._next_probe = -inf, job.clock() + PROBE_EVERY
        self._committed: dict[Partition, int] = {}
        with ExitStack() as stack:
            self._writer = stack.enter_context(closing(kafka.writer(job.group)))
            self._reader = stack.enter_context(closing(kafka.reader()))
            self._catch_up(meanwhile)
            self._commit()
            self.close = stack.pop_all().close

    def turn(self) -> None:
        """Blocks for a poll, a commit and at most one attempt."""
        job = self._job
        polled = self._reader.poll(POLL_ALERTS, POLL_SECONDS)
        for alert, json, _ in self._decode(polled):
            self._outbox.add(alert, json, job.clock())

        now = job.clock()
        due, notification = self._outbox.next(now)
        job.metrics.overdue.labels(self._name).set(max(0, now - due))
        # Sending comes before committing: a crash between the two repeats it, and never loses it.
        if notification and now >= self._retry_at:
            if self._attempt(compose(notification, job.console)):
                self._outbox.sent(notification, job.clock())
            self._commit()
        elif now >= self._next_commit:
            self._commit()
        if now >= self._next_probe:
            self._next_probe = now + PROBE_EVERY
            if self._kafka.partitions(job.alerts) != len(self._reader.positions):
                raise Restart

    def _catch_up(self, meanwhile: Callable[[], None]) -> None:
        """Read to the end before anything is sent, so that what has piled up goes as one."""
        job, kafka = self._job, self._kafka
        head, incidents = self._store.read(kafka, meanwhile)
        self._outbox = Outbox(job.receiver.wants, job.waits, incidents, head.paged if head else ())
        partitions = partitions_of(kafka, job.alerts)
        starts, ends = kafka.offsets(partitions, "first"), kafka.offsets(partitions, "stable")
        stored = head.offsets if head and head.topic == job.alerts else {}
        for at, first in starts.items():
            offset = stored.get(at.number, first)
            if offset < first:
                log.error("Kafka deleted alerts unread", receiver=self._name, count=first - offset)
                job.metrics.skipped.labels(self._name).inc(first - offset)
            elif offset <= ends[at]:  # or else the topic was made anew
                starts[at] = offset
        self._reader.assign(starts)

        # A new receiver hears of what is still open, and not of what was over before we started.
        found: dict[str, list[tuple[Alert, str]]] = {}
        for polled in read_until(self._reader, ends):
            meanwhile()
            for alert, json, published in self._decode(polled):
                if head:
                    self._outbox.add(alert, json, job.clock())
                elif alert.resolved and published < job.started:
                    found.pop(alert.incident, None)
                elif alert.incident in found or job.receiver.wants(alert):
                    found.setdefault(alert.incident, []).append((alert, json))
        for alerts in found.values():
            for alert, json in alerts:
                self._outbox.add(alert, json, job.clock())

    def _decode(self, polled: list[Messages]) -> list[tuple[Alert, str, float]]:
        """Each alert, its JSON, and when it was published."""
        found = []
        for messages in polled:
            for value, stamp in zip(messages.values, messages.timestamp.tolist(), strict=True):
                try:
                    json = (value or b"").decode()
                    found.append((decode(json), json, stamp / SECOND))
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    log.warning("skipped a message that is not an alert", error=str(error))
                    self._job.metrics.skipped.labels(self._name).inc()
        return found

    def _attempt(self, message: Message) -> bool:
        metrics = self._job.metrics
        if failure := attempt(self._job.sender, message):
            backoff = min(2.0 ** min(self._failures, 10), LONGEST_BACKOFF)
            pause = max(backoff, min(failure.retry_after, LONGEST_RETRY_AFTER))
            self._failures, self._retry_at = self._failures + 1, self._job.clock() + pause
            metrics.failures.labels(self._name).inc()
            log.warning("could not notify", receiver=self._name, cause=str(failure), retry_in=pause)
            return False
        self._failures = 0
        metrics.sent.labels(self._name).inc()
        log.info("notified", receiver=self._name, title=message.title, alerts=len(message.alerts))
        return True

    def _commit(self) -> None:
        job, outbox, positions = self._job, self._outbox, dict(self._reader.positions)
        self._next_commit = job.clock() + COMMIT_EVERY
        if outbox.changed or positions != self._committed:
            waiting = sum(len(each.unsent) for each in outbox.incidents.values())
            job.metrics.waiting.labels(self._name).set(waiting)
            records = self._store.changes(outbox, job.alerts, positions)
            self._writer.commit(records, positions, self._assignment)
            self._committed = positions
            outbox.changed.clear()


def attempt(sender: Sender, message: Message, seconds: float = ATTEMPT_SECONDS) -> Failure | None:
    """Send it, within a time limit. Gives the failure, if there was one."""
    outcome: Future[Failure | None] = Future()

    def send() -> None:
        try:
            sender.send(message)
            outcome.set_result(None)
        except Failure as failure:
            outcome.set_result(failure)
        except Exception as error:  # its text may quote the URL
            outcome.set_result(Failure(type(error).__name__))

    Thread(target=send, name="send", daemon=True).start()
    return outcome.result() if wait([outcome], seconds).done else Failure("no answer in time")
