"""One replica: its place in the consumer group, and its way back from any failure."""

from collections.abc import Callable
from functools import partial

import structlog

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Assignment, Log, LogError, Member, Partition
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.clock import SYSTEM_CLOCK, Clock
from oddwatch.daemon.live.replica import Replica
from oddwatch.daemon.live.worker import Worker
from oddwatch.daemon.pipeline.pipeline import Pipeline
from oddwatch.daemon.service.health import Health
from oddwatch.daemon.service.logs import logged
from oddwatch.daemon.service.metrics import Metrics
from oddwatch.daemon.settings.live import RunnerSettings

log = structlog.get_logger()

RETRY_SECONDS = 1.5
"""After a failure. More than a heartbeat, so that a replica that was evicted has heard of it."""

WAIT_SECONDS = 0.1


class _Interrupted(Exception):
    """The restore under way is no longer wanted."""


class Runner:
    """`run` and `step` belong to one thread. `on_commit` is given each commit's alerts there."""

    def __init__(
        self,
        source: Log,
        settings: RunnerSettings,
        health: Health | None = None,
        metrics: Metrics | None = None,
        clock: Clock = SYSTEM_CLOCK,
        on_commit: Callable[[list[Alert]], None] = lambda alerts: None,
    ) -> None:
        self.health, self.metrics = health or Health(), metrics or Metrics()
        self._clock, self._on_commit = clock, on_commit
        self._new_replica = partial(
            Replica, source, settings, self.metrics, clock, self.health.beat
        )
        self._replica = self._new_replica()
        self._failed_at: dict[Partition, int] | None = None
        self._stopping = False
        self._member: Member | None = None
        self._assignment: Assignment | None = None
        self._worker: Worker | None = None
        self._awaited: list[str] = []

    @property
    def pipeline(self) -> Pipeline:
        return self._replica.pipeline

    def stop(self) -> None:
        """From any thread, or a signal handler. `run` commits what it has, and returns."""
        self._stopping = True

    def run(self) -> None:
        """Outlasts any absence of Kafka. Raises `UserError` for what a person must put right."""
        self.health.enter("starting")
        try:
            while not self._stopping:
                self.step()
            self.health.enter("stopping")
            if self._worker and not self._worker.committed:
                self._on_commit(self._worker.commit())
        except LogError as error:
            log.warning("the last commit failed: its records will be read again", error=str(error))
        finally:
            self.close()

    def step(self) -> None:
        try:
            if self._worker is None or self._worker.committed:
                self._follow_group()
            if self._worker:
                self._on_commit(self._worker.turn())
                self.health.enter(self._worker.input.phase)
                self.metrics.lag.set(self._worker.input.lag)
        except _Interrupted:
            self._start_over()
        except LogError as error:
            # An abort rewinds nothing, and a commit whose answer was lost may have happened.
            log.warning("Kafka failed: going back to the last commit", error=str(error))
            self.health.enter("disconnected")
            if self._worker:
                self.metrics.aborted_commits.inc()
            self._start_over()
            self._clock.sleep(RETRY_SECONDS)
        except UserError, BrokenPipeError:
            raise
        except Exception:
            read = dict(self._worker.offsets) if self._worker else {}
            if self._replica.careful_until is not None or read == self._failed_at:
                raise  # care did not help, so no record is the cause
            log.exception("scoring failed: going back to the last commit to find the record")
            self._end_worker()
            self.pipeline.close()
            self._replica, self._assignment = self._new_replica(), None
            self._replica.careful_until = self._failed_at = read
        self.health.beat()
        with logged("could not summarise the keys for Prometheus"):
            self.metrics.publish(self.pipeline)

    def close(self) -> None:
        """Leave the group, committing nothing."""
        self._end_worker()
        if self._member:
            self._member.close()
        self._member = None
        self.pipeline.close()

    def _follow_group(self) -> None:
        replica = self._replica
        if self._member is None:
            if not self._inputs_exist():
                return
            topics.prepare(replica.log, replica.settings, replica.rekeys)
            names = replica.settings.names
            shared = names.rekeyed if replica.rekeys else replica.settings.topic
            self._member = replica.log.join(names.group, shared)
        assignment = self._member.poll(0 if self._worker else WAIT_SECONDS)
        if assignment is self._assignment:
            return
        # Keys stay in memory through a rebalance, since most partitions come back.
        self._end_worker()
        self._assignment = assignment
        if assignment and assignment.numbers:
            self._take(assignment)
        elif assignment:
            log.info("standing by: the other replicas have every partition")
            replica.forget()
            self.health.enter("running")

    def _take(self, assignment: Assignment) -> None:
        replica = self._replica
        if not self._inputs_exist():
            raise _Interrupted
        self.health.enter("restoring")
        started = self._clock.monotonic()

        def heartbeat() -> None:
            self.health.beat()
            if self._stopping or not self._member or self._member.poll(0) is not assignment:
                raise _Interrupted

        counts = topics.prepare(replica.log, replica.settings, replica.rekeys)
        self._worker = Worker(replica, counts, assignment)
        self._on_commit(self._worker.begin(heartbeat))
        seconds = self._clock.monotonic() - started
        self.metrics.restores.observe(seconds)
        self.metrics.partitions.set(len(assignment.numbers))
        log.info(
            "watching",
            partitions=sorted(assignment.numbers),
            keys=len(replica.changelog.partition_of),
            restored_in=round(seconds, 2),
            alerts=replica.settings.names.alerts,
        )

    def _inputs_exist(self) -> bool:
        feeds = self._replica.settings.feeds
        missing = [topic for topic in feeds if not self._replica.log.partitions(topic)]
        if missing and missing != self._awaited:
            log.warning("waiting for a topic that does not exist yet", topic=", ".join(missing))
        self._awaited = missing
        if missing:
            self._clock.sleep(5 * WAIT_SECONDS)
        return not missing

    def _start_over(self) -> None:
        self._end_worker()
        self._assignment = None
        self._replica.forget()

    def _end_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
        self.metrics.partitions.set(0)
        self.metrics.lag.set(0)
