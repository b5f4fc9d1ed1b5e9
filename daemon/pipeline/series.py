"""A series as the pipeline runs it: under its key's rules, and speaking of angles in degrees."""

from collections.abc import Collection

from oddwatch.daemon.pipeline import angles
from oddwatch.daemon.pipeline.rules.book import Policy
from oddwatch.models.stream import explain
from oddwatch.models.stream.detector import Detector
from oddwatch.models.stream.incidents import Event
from oddwatch.models.stream.reports import TRACED, Report
from oddwatch.models.stream.verdicts import JudgedSeries


class RuledSeries(JudgedSeries):
    policy: Policy | None = None

    def configure(
        self, sensitivity: float | None = None, context: Collection[str] | None = None
    ) -> None:
        """It is called again whenever the series gains a channel, which a pattern may match."""
        if self.policy:
            sensitivity = self.policy.rule.sensitivity
            context = list(filter(self.policy.is_context, self.names))
        super().configure(sensitivity, context)

    def called(self, channel: str) -> list[str]:
        """The channels that a user means by the name: of either feed, or an angle's parts."""
        assert self.policy
        return [name for name in self.names if self.policy.plain(name) == channel]

    def readings(self) -> list[explain.Finding]:
        assert self.policy
        every = {each.channel: each for each in super().readings()}
        fed = (each for name, each in every.items() if not self.policy.withholds(name))
        return angles.joined_findings(fed, every)

    def apply(self, events: list[Event]) -> list[Report]:
        return [self._in_degrees(report) for report in super().apply(events)]

    def _in_degrees(self, report: Report) -> Report:
        names = [each.channel for each in report.findings]
        if not any(map(angles.is_part, names)):
            return report
        where = self.arrays, self.slot
        every = explain.findings(
            *where, self.places(angles.completed(names)), report.event.incident
        )
        trace = report.trace and angles.joined_trace(
            explain.trace(*where, self.places(angles.completed(names[:TRACED])))
        )
        found = angles.joined_findings(report.findings, {each.channel: each for each in every})
        return report._replace(findings=found, trace=trace)


class RuledDetector(Detector):
    def add(self) -> RuledSeries:
        number = super().add().number
        self.series[number] = series = RuledSeries(number, self.retrainer, self._sensitivity)
        return series
