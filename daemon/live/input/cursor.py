"""A reader that starts in the right place, and knows how far behind it is."""

from collections.abc import Callable, Mapping

import structlog

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.log import Log, OutOfRange, Partition
from oddwatch.daemon.live.clock import Clock

log = structlog.get_logger()

PROBE_EVERY = 0.5
"""Seconds between questions to the broker about where the partitions end."""

CAUGHT_UP_WITHIN = 3.0
"""Having read all that was there this many seconds ago is zero lag: a busy topic allows no less."""

BACKLOG_AFTER = 30.0
"""Seconds behind at which records are a backlog. So is all that is waiting at the start."""


class Cursor:
    def __init__(
        self,
        source: Log,
        offsets: Mapping[Partition, int | None],
        on_gap: Callable[[int], None],
        clock: Clock,
    ) -> None:
        """An offset of None is the earliest. `on_gap` is told of offsets that retention took."""
        self._source, self._on_gap, self.clock = source, on_gap, clock
        self.reader = source.reader(gather=True)
        self.ends: dict[Partition, int] = {}
        self._wanted = offsets
        self._goal: tuple[float, dict[Partition, int]] | None = None
        self._probed = self._read_up_to = -float("inf")

    def start(self) -> None:
        firsts = self._source.offsets(self._wanted, "first")
        ends = self._source.offsets(self._wanted, "end")
        starts = {}
        for at, offset in self._wanted.items():
            where = {"topic": at.topic, "partition": at.number}
            if offset is not None and offset < firsts[at]:
                log.error("records were deleted unread", **where, count=firsts[at] - offset)
                self._on_gap(firsts[at] - offset)
            elif offset is not None and offset > ends[at]:
                log.error("the partition is shorter than it was: reading it afresh", **where)
                offset = None
            starts[at] = max(offset or 0, firsts[at])
        self.reader.assign(starts)
        self._goal = None
        self.probe()

    def probe(self) -> None:
        """The answer also shows that the broker is there, so that its absence is not silence."""
        self._probed = self.clock.monotonic()
        self.ends = self._source.offsets(self._wanted, "stable")
        self._goal = self._goal or (self._probed, self.ends)
        self._check_goal()

    def poll(self, limit: int, timeout: float) -> list[Messages]:
        if self.clock.monotonic() - self._probed >= PROBE_EVERY:
            self.probe()
        try:
            polled = self.reader.poll(limit, timeout)
        except OutOfRange:
            self._wanted = dict(self.reader.positions)
            self.start()
            return []
        self._check_goal()
        return polled

    def lagging(self) -> dict[Partition, int]:
        positions = self.reader.positions
        return {at: end - positions[at] for at, end in self.ends.items() if end > positions[at]}

    @property
    def caught_up(self) -> bool:
        return self.clock.monotonic() - self._read_up_to < CAUGHT_UP_WITHIN

    @property
    def backlog(self) -> bool:
        return self.clock.monotonic() - self._read_up_to > BACKLOG_AFTER

    def _check_goal(self) -> None:
        if self._goal and all(self.reader.positions[at] >= n for at, n in self._goal[1].items()):
            self._read_up_to, self._goal = self._goal[0], None
