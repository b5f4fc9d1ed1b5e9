"""What one assignment adds to the status topic with each commit."""

from collections.abc import Callable, Collection, Sequence

from oddwatch.connectors.log import OutMessage, read_topic
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.live.replica import Replica
from oddwatch.daemon.live.status import pages
from oddwatch.daemon.live.status.details import Details
from oddwatch.daemon.live.status.read import Reports
from oddwatch.daemon.live.status.schema import report_seconds
from oddwatch.daemon.service.logs import logged


class Reporter:
    def __init__(
        self, replica: Replica, partitions: Collection[int], heartbeat: Callable[[], None]
    ) -> None:
        """Blocks to read the topic, so that traces go on across restarts and rebalances."""
        self._replica, self._partitions = replica, sorted(partitions)
        self._topic = topic = replica.settings.names.status
        earlier = Reports()
        if "READ" in replica.log.rights(topic):
            for messages in read_topic(replica.log, topic):
                earlier.add(messages)
                heartbeat()
        self._details = Details(topic, self._partitions, earlier)
        self._next = replica.clock.monotonic()

    def is_due(self, now: float) -> bool:
        return now >= self._next

    def messages(self, alerts: Sequence[Alert], backlog: bool, now: float) -> list[OutMessage]:
        pipeline, partition_of = self._replica.pipeline, self._replica.changelog.partition_of
        found: list[OutMessage] = []
        with logged("could not report the keys' status"):
            found += self._details.follow(alerts, partition_of)
            if self.is_due(now):
                self._next = now + report_seconds(len(partition_of))
                keys, incidents = pipeline.status(), pipeline.open_incidents()
                self._replica.metrics.use_walk(keys)
                time = self._replica.clock.micros()
                found += pages.report(
                    self._topic, self._partitions, partition_of, keys, incidents, time, backlog
                )
                opened = pipeline.open_alerts()
                found += self._details.report(keys, opened, pipeline.readings, partition_of)
        return found
