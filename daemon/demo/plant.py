"""A simulated fleet, its topics, and the detector that watches them."""

import time
from collections.abc import Callable

from oddwatch.connectors.batch import SECOND
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Log
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.demo.simulator import Fleet
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.clock import Clock
from oddwatch.daemon.live.encoding import to_records
from oddwatch.daemon.live.runner import Runner
from oddwatch.daemon.settings.live import RunnerSettings

PATIENCE = 60.0  # seconds to wait for a detector that reads nothing


class Plant:
    def __init__(
        self,
        log: Log,
        fleet: Fleet,
        feeds: list[str],
        on_commit: Callable[[list[Alert]], None],
        hurried: bool = False,
        **settings: object,
    ) -> None:
        """A `hurried` detector also commits and reports by the fleet's time, not by real time."""
        self.fleet, self._feeds, self._sent = fleet, feeds, 0
        for topic in feeds:
            topics.create(log, topic, 1)
        names = dict(zip(("topic", "pair_topic"), feeds, strict=False))
        self.runner = Runner(
            log,
            RunnerSettings.model_validate(names | {"rekey": "never", **settings}),
            clock=Clock(self.now, self.now if hurried else time.monotonic),
            on_commit=on_commit,
        )
        self._writer = log.writer()
        self.runner.step()  # so that the first records are not taken for a backlog

    def now(self) -> float:
        return self.fleet.time_of(self.fleet.step) / SECOND

    def advance(self, steps: int) -> None:
        """Send so many steps, and wait until the detector has read them."""
        batch = self.fleet.next(steps)
        self._writer.send(to_records(batch, self._feeds))
        self._sent += len(batch)
        read, deadline = self.read, time.monotonic() + PATIENCE
        while read < self._sent:
            if time.monotonic() > deadline:
                raise UserError(f"nothing came back from {self._feeds[0]}: is Kafka up?")
            self.runner.step()
            if self.read > read:
                read, deadline = self.read, time.monotonic() + PATIENCE

    @property
    def read(self) -> int:
        return sum(status.records for status in self.runner.pipeline.status())

    def close(self) -> None:
        """Commit what is left."""
        self._writer.close()
        self.runner.stop()
        self.runner.run()
