"""The metrics that name keys: their health, and their open incidents. Each has a cap."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from oddwatch.connectors.batch import SECOND
from oddwatch.daemon.alerts.schema import SEVERITIES, Alert, Channel, Kind
from oddwatch.daemon.alerts.terminal import printable
from oddwatch.daemon.pipeline.pipeline import Pipeline
from oddwatch.daemon.pipeline.ranking import rank
from oddwatch.daemon.pipeline.stats import KeyState, KeyStatus, OpenIncident

NAMED_KEYS = 5000
"""Keys that get a health series, the least healthy first."""

NAMED_INCIDENTS = 500
"""Open incidents that get series of their own, the most severe first."""

NAMED_CHANNELS = 3
"""Of each of those incidents, the channels whose observed and expected values are series."""


class FleetMetrics:
    """Made in the pipeline's thread, from plain values. A scrape does the rest of the work."""

    def __init__(self, pipeline: Pipeline, keys: Sequence[KeyStatus]) -> None:
        self.keys, alerts = keys, pipeline.open_alerts()
        self._incidents = [OpenIncident.of(each) for each in alerts]
        # Oldest first within a severity, so that a new incident never displaces one that has paged.
        current = [each for each in alerts if not each.backlog]
        current.sort(key=lambda each: (-SEVERITIES.index(each.severity), each.started, each.key))
        self._named = current[:NAMED_INCIDENTS]
        self._readings = {a.key: pipeline.readings(a.key) for a in self._named if a.channels}

    def __iter__(self) -> Iterator[Metric]:
        yield from self._keys()
        yield _totals(self._incidents)
        yield from _incidents([OpenIncident.of(each) for each in self._named])
        yield from _signals(self._named, self._readings)

    def _keys(self) -> Iterator[Metric]:
        counts = Counter(key.state for key in self.keys)
        states = GaugeMetricFamily("oddwatch_keys", "Keys by state.", labels=["state"])
        for state in get_args(KeyState):
            states.add_metric([state], counts[state])
        yield states

        health = GaugeMetricFamily(
            "oddwatch_health_score", "A key's health, from 0 to 100.", labels=["key"]
        )
        worst = rank(self.keys, self._incidents)[:NAMED_KEYS]
        for name, value in {printable(k.status.key): k.health for k in reversed(worst)}.items():
            if value is not None:
                health.add_metric([name], value)
        yield health


def _totals(incidents: Sequence[OpenIncident]) -> Metric:
    counts = Counter((each.kind, each.severity, each.backlog) for each in incidents)
    totals = GaugeMetricFamily(
        "oddwatch_open_incidents",
        "Open incidents. Those from a backlog may have ended long ago.",
        labels=["kind", "severity", "backlog"],
    )
    for kind, severity, backlog in product(get_args(Kind), SEVERITIES, (False, True)):
        totals.add_metric([kind, severity, str(backlog).lower()], counts[kind, severity, backlog])
    return totals


def _incidents(incidents: Sequence[OpenIncident]) -> Iterator[Metric]:
    named = {
        (printable(each.key), each.kind, each.severity, printable(each.channel)): each
        for each in incidents
    }
    names = ["key", "kind", "severity", "channel"]
    started = GaugeMetricFamily(
        "oddwatch_incident_start_time_seconds", "When an open incident began.", labels=names
    )
    scores = GaugeMetricFamily(
        "oddwatch_incident_score", "An open incident's score, if it has one.", labels=names
    )
    for labels, incident in named.items():
        started.add_metric(labels, incident.started / SECOND)
        if incident.score is not None:
            scores.add_metric(labels, incident.score)
    yield started
    yield scores


def _signals(alerts: Sequence[Alert], readings: dict[str, list[Channel]]) -> Iterator[Metric]:
    """They have no kind or severity, so that a line in a graph goes on when those change."""
    leading = {(a.key, c.name, c.feed) for a in alerts for c in a.channels[:NAMED_CHANNELS]}
    named = {
        (printable(key), printable(channel.name), channel.feed or ""): channel
        for key, channels in readings.items()
        for channel in channels
        if (key, channel.name, channel.feed) in leading
    }
    for name in "observed", "expected":
        family = GaugeMetricFamily(
            f"oddwatch_incident_{name}",
            f"The latest {name} value of a channel in an open incident, in the sensor's units.",
            labels=["key", "channel", "feed"],
        )
        for labels, channel in named.items():
            if (value := getattr(channel, name)) is not None:
                family.add_metric(labels, value)
        yield family
