"""A log inside the process, with Kafka's groups, transactions and fencing. Threads may share it."""

import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from oddwatch.connectors.batch import SECOND, Messages
from oddwatch.connectors.log import (
    Assignment,
    Edge,
    LogError,
    OutMessage,
    OutOfRange,
    Partition,
    partition_for,
)


@dataclass
class _Segment:
    """One partition. An entry is (key, value, partition, offset, timestamp)."""

    entries: list[tuple[bytes | None, bytes | None, int, int, int]] = field(default_factory=list)
    first: int = 0
    end: int = 0

    def index(self, offset: int) -> int:
        return bisect_left(self.entries, offset, key=itemgetter(3))


class MemoryLog:
    """Implements `Log`. It keeps every record until `clean` or `truncate` is called."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.changed = threading.Condition()
        self.topics: dict[str, list[_Segment]] = {}
        self.members: dict[str, list[_Member]] = defaultdict(list)
        self.group_offsets: dict[str, dict[Partition, int]] = defaultdict(dict)
        self.writers: dict[str | None, _Writer] = {}
        self._configs: dict[str, dict[str, str]] = {}

    def partitions(self, topic: str) -> int:
        return len(self.topics.get(topic, ()))

    def config(self, topic: str) -> dict[str, str]:
        return {"cleanup.policy": "delete", **self._configs[topic]}

    def rights(self, topic: str) -> set[str]:
        return {"READ", "WRITE"}

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        self._configs.setdefault(topic, dict(config))
        self.topics.setdefault(topic, [_Segment() for _ in range(partitions)])

    def offsets(self, partitions: Iterable[Partition], edge: Edge) -> dict[Partition, int]:
        with self.changed:
            segments = {each: self.topics[each.topic][each.number] for each in partitions}
            return {each: s.first if edge == "first" else s.end for each, s in segments.items()}

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        known = self.group_offsets[group]
        return {each: known[each] for each in partitions if each in known}

    def reader(self, gather: bool = False) -> _Reader:
        return _Reader(self)

    def join(self, group: str, topic: str) -> _Member:
        return _Member(self, group, topic)

    def writer(self, transactional_id: str | None = None) -> _Writer:
        writer = self.writers[transactional_id] = _Writer(self, transactional_id)
        return writer

    def close(self) -> None:
        """There is nothing to release."""

    def clean(self) -> None:
        """Compact the compacted topics, tombstones and all."""
        with self.changed:
            for topic, segments in self.topics.items():
                for segment in (
                    segments if self.config(topic)["cleanup.policy"] == "compact" else ()
                ):
                    latest = {entry[0]: entry for entry in segment.entries}
                    kept = (entry for entry in latest.values() if entry[1] is not None)
                    segment.entries = sorted(kept, key=itemgetter(3))

    def truncate(self, partition: Partition, offset: int) -> None:
        """Delete the records before an offset, as retention does."""
        with self.changed:
            segment = self.topics[partition.topic][partition.number]
            del segment.entries[: segment.index(offset)]
            segment.first = offset


class _Reader:
    def __init__(self, log: MemoryLog) -> None:
        self._log = log
        self.assign({})

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self.positions = dict(offsets)
        self._paused: set[Partition] = set()

    def poll(self, limit: int, timeout: float) -> list[Messages]:
        active = [each for each in self.positions if each not in self._paused]
        found: dict[str, list[Any]] = defaultdict(list)
        with self._log.changed:
            self._log.changed.wait_for(lambda: self._waiting(active) >= limit, timeout)
            for partition in active:
                segment = self._log.topics[partition.topic][partition.number]
                if not segment.first <= self.positions[partition] <= segment.end:
                    raise OutOfRange(f"{partition} has no offset {self.positions[partition]}")
            for partition in active:
                segment = self._log.topics[partition.topic][partition.number]
                start = segment.index(self.positions[partition])
                entries = segment.entries[start : start + limit]
                limit -= len(entries)
                found[partition.topic] += entries
                following = segment.entries[start + len(entries) : start + len(entries) + 1]
                self.positions[partition] = following[0][3] if following else segment.end
        columns = {topic: list(zip(*rows, strict=True)) for topic, rows in found.items() if rows}
        return [
            Messages(
                topic,
                list(keys),
                list(values),
                np.array(at, np.int32),
                np.array(offsets),
                np.array(times),
            )
            for topic, (keys, values, at, offsets, times) in columns.items()
        ]

    def _waiting(self, partitions: list[Partition]) -> int:
        ends = self._log.offsets(partitions, "end")
        return sum(end - self.positions[partition] for partition, end in ends.items())

    def pause(self, partitions: set[Partition]) -> None:
        self._paused = partitions

    def close(self) -> None:
        """There is nothing to release."""


class _Member:
    """A rebalance is instant, and waits for no member."""

    def __init__(self, log: MemoryLog, group: str, topic: str) -> None:
        self._log, self.group, self._topic = log, group, topic
        self.assignment: Assignment | None = None
        with log.changed:
            log.members[group].append(self)
            self._rebalance()

    def poll(self, timeout: float) -> Assignment | None:
        return self.assignment

    def close(self) -> None:
        with self._log.changed:
            self._log.members[self.group].remove(self)
            self.assignment = None
            self._rebalance()

    def _rebalance(self) -> None:
        members = self._log.members[self.group]
        numbers = np.arange(self._log.partitions(self._topic))
        for member, share in zip(members, np.array_split(numbers, len(members) or 1), strict=False):
            member.assignment = Assignment(frozenset(share.tolist()), member)


class _Writer:
    def __init__(self, log: MemoryLog, transactional_id: str | None) -> None:
        self._log, self._id = log, transactional_id

    def send(self, records: Iterable[OutMessage]) -> None:
        now = round(self._log.clock() * SECOND)
        with self._log.changed:
            for topic, key, value, number, _ in records:
                segments = self._log.topics[topic]
                if number is None:
                    number = partition_for(key or b"", len(segments))
                segment = segments[number]
                segment.entries.append((key, value, number, segment.end, now))
                segment.end += 1
            self._log.changed.notify_all()

    def commit(
        self,
        records: Iterable[OutMessage],
        offsets: Mapping[Partition, int],
        assignment: Assignment,
    ) -> None:
        records, member = list(records), assignment.generation
        with self._log.changed:
            if self._log.writers[self._id] is not self or member.assignment is not assignment:
                raise LogError("the writer was fenced")
            self.send(records)
            self._log.group_offsets[member.group].update(offsets)

    def close(self) -> None:
        """There is nothing to release."""
