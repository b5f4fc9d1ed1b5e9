"""What the daemon tells Prometheus. docs/operations.md lists every metric."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, product
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from oddwatch.connectors.codecs.limits import Reason
from oddwatch.daemon.alerts.schema import Alert, Severity, Status
from oddwatch.daemon.pipeline.pipeline import Pipeline
from oddwatch.daemon.pipeline.stages.assemble import Assemble
from oddwatch.daemon.pipeline.stages.join import Join
from oddwatch.daemon.pipeline.stats import KEYS_A_SECOND, SCORE_BUCKETS, KeyStatus, Stats
from oddwatch.daemon.service.fleet_metrics import FleetMetrics

PUBLISH_EVERY = 1.0
"""Seconds, at the least. The incidents, which page, and the totals are published ten times as often
as a large fleet is walked."""

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class Metrics:
    """The runner's thread writes these. A scrape reads them, and never touches the pipeline."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()
        self._clock = clock
        self._next_publish = self._next_walk = clock()
        self._keys: Sequence[KeyStatus] = ()
        self._published: Sequence[Iterable[Metric]] = ()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"oddwatch_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"oddwatch_{name}", text, registry=registry)

        def timer(name: str, text: str) -> Histogram:
            return Histogram(f"oddwatch_{name}_seconds", text, buckets=SECONDS, registry=registry)

        self.records = counter("records", "Input records committed, rejected ones included.")
        self.rejected = counter("rejected_records", "Records skipped, by reason.", "reason")
        self.alerts = counter("alerts", "Alerts committed.", "status", "severity")
        self.lag = gauge("lag_records", "Records not yet read in this replica's partitions.")
        self.partitions = gauge("assigned_partitions", "Partitions that this replica owns.")
        self.latency = timer(
            "alert_latency", "From the broker time of a commit's oldest record to that commit."
        )
        self.commits = timer("commit_duration", "Transactions that were committed.")
        self.aborted_commits = counter("aborted_commits", "Transactions that failed.")
        self.restores = timer("restore_duration", "Restores of state from the changelog.")
        self.corrupt_snapshots = counter("corrupt_snapshots", "Keys whose state was unreadable.")
        self.retention_gap = counter(
            "retention_gap_records", "Records that Kafka deleted before they were read."
        )
        # Prometheus cannot see the increase that brings a series into being.
        for labels in product(get_args(Status), get_args(Severity)):
            self.alerts.labels(*labels)
        for reason in get_args(Reason):
            self.rejected.labels(reason)
        ProcessCollector(namespace="oddwatch", registry=registry)
        registry.register(self)

    def committed(self, records: int, reasons: Iterable[str], alerts: Iterable[Alert]) -> None:
        """Count what a commit held. `reasons` has one entry for each rejected record."""
        self.records.inc(records)
        for reason, count in Tally(reasons).items():
            self.rejected.labels(reason).inc(count)
        for alert in alerts:
            self.alerts.labels(alert.status, alert.severity).inc()

    def use_walk(self, keys: list[KeyStatus]) -> None:
        """Take a walk over the keys that was made anyway. While they come, `publish` makes none."""
        self._keys, self._next_walk = keys, self._clock() + 2 * len(keys) / KEYS_A_SECOND

    def publish(self, pipeline: Pipeline) -> None:
        """Summarise the pipeline if that is due. Call on every turn of the pipeline's thread."""
        if (now := self._clock()) < self._next_publish:
            return
        if now >= self._next_walk:
            self._keys = pipeline.status()
            self._next_walk = now + len(self._keys) / KEYS_A_SECOND
        self._next_publish = now + max(PUBLISH_EVERY, len(self._keys) / KEYS_A_SECOND / 10)
        self._published = (
            FleetMetrics(pipeline, self._keys),
            [*_passed_over(pipeline), *_models(pipeline.stats), *_pairing(pipeline)],
        )

    def collect(self) -> list[Metric]:
        """Prometheus' collector protocol."""
        return [metric for part in self._published for metric in part]


def _passed_over(pipeline: Pipeline) -> Iterator[Metric]:
    stats = pipeline.stats
    assemblers = [stage for stage in pipeline.stages if isinstance(stage, Assemble)]
    yield CounterMetricFamily(
        "oddwatch_refused_records",
        "Records, or tag readings, past the limit on keys, channels or memory.",
        stats.refused.total() + sum(stage.refused for stage in assemblers),
    )
    yield CounterMetricFamily(
        "oddwatch_out_of_memory_records",
        "Those of them that the memory budget had no room for.",
        stats.refused["out_of_memory"],
    )
    yield GaugeMetricFamily(
        "oddwatch_state_bytes", "What the keys' state can come to take.", stats.used_memory
    )
    yield GaugeMetricFamily(
        "oddwatch_state_budget_bytes", "Past this, new keys are refused.", stats.memory_budget
    )
    yield CounterMetricFamily(
        "oddwatch_late_records", "Records that came too late to be learned.", stats.late
    )
    yield CounterMetricFamily(
        "oddwatch_late_readings",
        "Tag readings that came after their row was closed.",
        sum(stage.late for stage in assemblers),
    )


def _models(stats: Stats) -> Iterator[Metric]:
    for name, text, value in (
        ("retrains", "Models retrained.", stats.retrains),
        (
            "retrain_failures",
            "Retrains that failed, keeping the old model.",
            stats.retrain_failures,
        ),
        ("retrain_seconds", "Time spent retraining.", stats.retrain_seconds),
        ("trained_rows", "Window rows given to retrains.", stats.trained_rows),
        ("trimmed_rows", "Those of them that the loss left out.", stats.trimmed_rows),
    ):
        yield CounterMetricFamily(f"oddwatch_{name}", text, value)
    yield GaugeMetricFamily(
        "oddwatch_retrain_backlog", "Keys waiting for a retrain.", stats.retrain_backlog
    )
    bounds = map(floatToGoString, SCORE_BUCKETS)
    yield HistogramMetricFamily(
        "oddwatch_score",
        "Scores of records. 1 is the alert threshold.",
        buckets=list(zip(bounds, accumulate(stats.score_counts), strict=True)),
        sum_value=stats.score_sum,
    )


def _pairing(pipeline: Pipeline) -> Iterator[Metric]:
    for stage in pipeline.stages:
        if isinstance(stage, Join):
            yield CounterMetricFamily("oddwatch_pairs", "Pairs formed.", stage.paired)
            unpaired = CounterMetricFamily(
                "oddwatch_unpaired_records", "Records that found no partner.", labels=["feed"]
            )
            for feed, count in zip(pipeline.feeds, stage.unpaired, strict=True):
                unpaired.add_metric([feed], count)
            yield unpaired
