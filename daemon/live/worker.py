"""The work of one assignment: restore its partitions, then read, score and commit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import msgspec
import numpy as np
import structlog

from oddwatch.connectors.batch import SECOND, Batch
from oddwatch.connectors.log import Assignment, LogError, OutMessage, Partition
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.live.controls.follow import Controls
from oddwatch.daemon.live.controls.schema import Control
from oddwatch.daemon.live.encoding import to_records
from oddwatch.daemon.live.input.dead_letters import dead_letter
from oddwatch.daemon.live.input.opening import open_input
from oddwatch.daemon.live.models.loader import Loader
from oddwatch.daemon.live.packing import trimmed
from oddwatch.daemon.live.replica import Replica
from oddwatch.daemon.live.scores import score_messages
from oddwatch.daemon.live.state.restore import restore
from oddwatch.daemon.live.status.reporter import Reporter
from oddwatch.daemon.live.topics import PartitionCounts
from oddwatch.daemon.pipeline.keys import REFUSALS
from oddwatch.daemon.service.logs import logged

log = structlog.get_logger()

POLL_SECONDS = 0.16
"""How long records gather before they are scored: most of an alert's latency."""

COMMIT_EVERY, COMMIT_VALUES = 1.0, 4_000_000
"""Seconds, and readings. Progress is cheaper in bulk; an alert waits only if we are behind."""

TICK_EVERY = 1.0


@dataclass
class _Pending:
    """What has happened since the last commit."""

    alerts: list[Alert] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    messages: list[OutMessage] = field(default_factory=list)
    scores: list[Iterator[OutMessage]] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    records: int = 0
    oldest: int | None = None


class Worker:
    """After any exception, memory no longer matches Kafka: close this, and forget the state."""

    def __init__(self, replica: Replica, counts: PartitionCounts, assignment: Assignment) -> None:
        self._replica, self._counts, self._assignment = replica, counts, assignment
        self._names = replica.settings.names
        self._resources = ExitStack()
        self._pending = _Pending()
        self._now = replica.clock.monotonic
        self._next_commit = self._next_tick = self._next_score = self._now()
        self._backlog = True
        self.offsets: dict[Partition, int] = {}
        """How far the input had been read at the last poll. Empty until then."""
        self.committed = True
        """All is committed, so partitions may be given up."""

    def begin(self, heartbeat: Callable[[], None]) -> list[Alert]:
        """Restore the partitions, and commit. Gives the alerts of that commit."""
        replica, own = self._replica, self._resources.enter_context
        source, changelog, numbers = replica.log, replica.changelog, self._assignment.numbers

        # A writer is named after its lowest partition. Taking the name of one that died in a
        # transaction aborts it, where readers would otherwise wait for its timeout.
        self._writer = own(closing(source.writer(f"{self._names.group}.{min(numbers)}")))
        others = [Partition(self._names.state, number) for number in sorted(numbers)[1:]]
        ends = source.offsets(others, "end")
        for at, stable in source.offsets(others, "stable").items():
            if stable < ends[at]:
                source.writer(f"{self._names.group}.{at.number}").close()

        self._controls = controls = own(closing(Controls(source, self._names.controls)))
        controls.load(heartbeat)
        self._pending.alerts = restore(replica, numbers, controls, heartbeat)
        if controls.poll():  # the last owner may have applied some that came during the restore
            replica.pipeline.set_mutes(controls.mutes())
        for number, shard in changelog.shards.items():
            controls.applied[number] = min(shard.controls, controls.position)
        self._reporter = Reporter(replica, numbers, heartbeat)
        self.input = open_input(replica, numbers, self._counts, self._resources)
        self._loader = Loader(replica)
        return self.commit()

    def turn(self) -> list[Alert]:
        """Gives the alerts that it committed. Blocks for a poll, and for a commit if one is due."""
        replica, pending = self._replica, self._pending
        if self.committed:  # the rows of one commit are scored under one list of mutes
            if self._controls.poll():
                replica.pipeline.set_mutes(self._controls.mutes())
            if not self._backlog:  # "the present behaviour" is not known until then
                for due in self._controls.take_due(replica.changelog.partition_of):
                    self._apply(*due)
        scored, committed = self.offsets or self.input.offsets, []
        # Records have been gathering since the last poll, through any commit.
        polled = self.input.poll(max(self._next_score - self._now(), POLL_SECONDS / 4))
        self._next_score = self._now() + POLL_SECONDS
        self._backlog, self.offsets = polled.backlog, self.input.offsets
        if polled.batch:
            for alerts, deletions in self._loader.before(polled.batch):
                pending.alerts += alerts
                pending.messages += deletions
                committed += self.commit(scored)
                pending = self._pending
            self._score(polled.batch, polled.backlog)
        pending.messages += polled.dead_letters + polled.forwarded
        pending.reasons += polled.reasons
        pending.alerts += replica.guard.take_alerts()
        pending.oldest = min(filter(None, (pending.oldest, polled.oldest)), default=None)

        now = self._now()
        if polled.caught_up and now >= self._next_tick:
            self._next_tick = now + TICK_EVERY
            with logged("could not look for silence"):
                pending.alerts += replica.pipeline.tick(replica.clock.micros())
            replica.warnings.of_rules(replica.pipeline, now)
        replica.warnings.of_memory(replica.pipeline.stats, now)
        large = sum(batch.values.size for batch in pending.batches) >= COMMIT_VALUES
        urgent = large or pending.messages or (pending.alerts and not polled.full)
        self.committed = False
        return committed + (self.commit() if urgent or now >= self._next_commit else [])

    def commit(self, offsets: dict[Partition, int] | None = None) -> list[Alert]:
        """One transaction holds everything that the records since the last one have caused."""
        replica, pending = self._replica, self._pending
        offsets = self.input.offsets if offsets is None else offsets
        changelog, controls, started = replica.changelog, self._controls, self._now()

        # 1. Once partitions are added, a key's records may come by the wrong one.
        if pending.batches or self._reporter.is_due(started):
            for topic, count in self._counts.inputs.items():
                if replica.log.partitions(topic) != count:
                    raise LogError(f"the partitions of {topic} have changed")

        def messages() -> Iterator[OutMessage]:
            # 2. What others read: alerts, dead letters, re-keyed rows and scores.
            for alert in pending.alerts:
                yield OutMessage(self._names.alerts, alert.key.encode(), msgspec.json.encode(alert))
            yield from chain(pending.messages, *pending.scores)
            # 3. The state that follows from them. A key that alerted is snapshotted here, so
            #    that no restore can raise the alert again.
            changed = replica.guard.take_changed()
            changelog.begin(pending.batches, changed, offsets, controls.applied)
            for number, key in changelog.due():
                yield from changelog.put(number, key, replica.guard.snapshot(key))
            yield from changelog.end(pending.batches, controls.position)
            yield from self._reporter.messages(pending.alerts, self._backlog, started)

        # 4. The offsets, which the broker refuses if this assignment is over; then the commit.
        self._writer.commit(messages(), offsets, self._assignment)

        # 5. Only now has any of it happened.
        self._pending, self.committed = _Pending(), True
        self._next_commit = self._now() + COMMIT_EVERY
        if all(offsets.get(at, end) >= end for at, end in (replica.careful_until or {}).items()):
            replica.careful_until = None
        metrics = replica.metrics
        metrics.committed(pending.records + len(pending.reasons), pending.reasons, pending.alerts)
        metrics.commits.observe(self._now() - started)
        if pending.oldest is not None:
            metrics.latency.observe(max(0, replica.clock.micros() - pending.oldest) / SECOND)
        return pending.alerts

    def close(self) -> None:
        self._resources.close()

    def _apply(self, offset: int, control: Control, key: str) -> None:
        judge = partial(self._replica.pipeline.judge, key, control.verdict, offset)
        result = self._replica.guard.attempt(key, judge)
        if isinstance(result, Exception):
            log.error("a control failed", action=control.action, key=key, exc_info=result)
        else:
            log.info("applied", action=control.action, key=key)
            self._pending.alerts += result

    def _score(self, batch: Batch, backlog: bool) -> None:
        replica, pending = self._replica, self._pending
        scored = replica.guard.process(batch, backlog, replica.careful_until is not None)
        pending.alerts += scored.alerts
        if topic := replica.settings.scores_topic:
            pending.scores += [score_messages(topic, each) for each in scored.outcomes]
        pending.records += len(batch) - len(scored.failed)
        for row, reason in scored.refused[:1]:
            log.warning("refused records", key=batch.keys[batch.key[row]], reason=reason)
        for row, detail in scored.failed:
            self._reject(batch.take(slice(row, row + 1)), detail)
        unseen = [
            row
            for row, reason in scored.refused
            if reason in REFUSALS.values()
            and not replica.pipeline.holds(batch.keys[batch.key[row]])
        ]
        if unseen := unseen + [row for row, _ in scored.failed]:
            batch = batch.take(np.delete(np.arange(len(batch)), unseen))
        if batch:
            replica.changelog.admit(batch)
            pending.batches.append(batch)

    def _reject(self, row: Batch, detail: str) -> None:
        """The message is no longer at hand, so the dead letter has the row, as flat JSON."""
        topic, key, value, *_ = next(to_records(trimmed(row), self._replica.settings.feeds))
        facts = {"topic": topic, "partition": row.partition[0], "offset": row.offset[0]}
        if self._replica.rekeys:
            del facts["partition"]  # it is no longer the input's
        facts |= {"reason": "internal_error", "detail": detail}
        self._pending.messages.append(dead_letter(self._names.rejected, key, value, **facts))
        self._pending.reasons.append("internal_error")
