import re
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from oddwatch.connectors.batch import SECOND
from oddwatch.connectors.input_settings import InputSettings
from oddwatch.daemon.alerts.schema import Alert, Channel, moment
from oddwatch.daemon.pipeline.stages.assemble import Assemble
from oddwatch.daemon.pipeline.stages.join import Join
from oddwatch.daemon.pipeline.stats import KEYS_A_SECOND, KeyStatus, Stats
from oddwatch.daemon.service.fleet_metrics import NAMED_INCIDENTS, NAMED_KEYS
from oddwatch.daemon.service.health import Health
from oddwatch.daemon.service.metrics import PUBLISH_EVERY, Metrics
from oddwatch.daemon.settings.join import JoinSettings
from tests.deploy.tools import DEPLOY, ROOT, run


class FakePipeline:
    feeds = ("vibration", "process")
    keys = "abc"

    def __init__(self, *incidents):
        self.incidents, self.asked = incidents, 0
        self.stats, self.stages = Stats(), [Assemble(InputSettings()), Join(JoinSettings())]

    def status(self):
        self.asked += 1
        return [KeyStatus(key, "healthy", 500, 1.0, 0, 1, score=0.5, trend=[]) for key in self.keys]

    def open_alerts(self):
        return list(self.incidents)

    def readings(self, key):
        return [Channel("flow", 90.0, 60.0, 0), Channel("speed", 1.0, 1.0, 0)]


def incident(key, severity="critical", started=5 * SECOND, **changes):
    fields = {"kind": "anomaly", "score": 3.0, "channels": [Channel("flow", 80.0, 60.0, 1)]}
    fields |= {"id": "", "incident": "", "status": "open", "summary": "", "time": moment(started)}
    return Alert(key=key, severity=severity, started=moment(started), **fields | changes)


def published(pipeline):
    metrics = Metrics()
    metrics.publish(pipeline)
    return metrics


def value(metrics, name, **labels):
    return metrics.registry.get_sample_value(f"oddwatch_{name}", labels)


def named_keys(metrics):
    (family,) = (f for f in metrics.collect() if f.name == "oddwatch_incident_start_time_seconds")
    return [sample.labels["key"] for sample in family.samples]


def test_a_commit_is_counted():
    metrics = Metrics()
    alert = SimpleNamespace(status="open", severity="warning")
    metrics.committed(10, ["no_key", "bad_json", "no_key"], [alert])
    assert value(metrics, "records_total") == 10
    assert value(metrics, "rejected_records_total", reason="no_key") == 2
    assert value(metrics, "rejected_records_total", reason="malformed") == 0
    assert value(metrics, "alerts_total", status="open", severity="warning") == 1
    assert value(metrics, "alerts_total", status="open", severity="critical") == 0


def test_a_control_code_in_a_name_is_spelled_out():
    assert named_keys(published(FakePipeline(incident("a\x1b[2J\r泵")))) == [r"a\x1b[2J\r泵"]


def test_the_pipeline_is_summarised():
    pipeline = FakePipeline(incident("a"))
    pipeline.stats.score_counts[:2] = 4, 3
    pipeline.stats.score_counts[-1] = 1
    pipeline.stats.refused.update(keys=2, channels=1)
    assemble, join = pipeline.stages
    assemble.refused, assemble.late, join.unpaired[1] = 10, 2, 6
    metrics = published(pipeline)
    assert value(metrics, "keys", state="healthy") == 3
    assert value(metrics, "keys", state="warming") == 0
    assert value(metrics, "score_bucket", le="0.25") == 7
    assert value(metrics, "score_count") == 8
    assert value(metrics, "refused_records_total") == 13
    assert value(metrics, "late_readings_total") == 2
    assert value(metrics, "unpaired_records_total", feed="process") == 6
    labels = {"key": "a", "kind": "anomaly", "severity": "critical", "channel": "flow"}
    assert value(metrics, "incident_score", **labels) == 3
    assert value(metrics, "incident_start_time_seconds", **labels) == 5


def test_the_pipeline_is_asked_once_a_second_and_never_by_a_scrape():
    now = 0
    metrics, pipeline = Metrics(lambda: now), FakePipeline(incident("a"))
    metrics.publish(pipeline)
    metrics.publish(pipeline)
    now += PUBLISH_EVERY
    pipeline.incidents = ()
    generate_latest(metrics.registry)
    assert (pipeline.asked, named_keys(metrics)) == (1, ["a"])
    metrics.publish(pipeline)
    assert (pipeline.asked, named_keys(metrics)) == (2, [])


def test_a_large_fleet_is_summarised_less_often():
    times = iter([0, 0, 2, 3])
    metrics, pipeline = Metrics(lambda: next(times)), FakePipeline()
    pipeline.keys = range(3 * KEYS_A_SECOND)
    for asked in (1, 1, 2):
        metrics.publish(pipeline)
        assert pipeline.asked == asked


def test_a_walk_that_was_made_for_the_status_topic_is_not_made_again():
    now = 0
    metrics, pipeline = Metrics(lambda: now), FakePipeline()
    pipeline.keys = list(map(str, range(3 * KEYS_A_SECOND)))
    metrics.use_walk(pipeline.status())
    for now, asked in (4, 1), (7, 2):  # noqa: B007 (the clock reads it)
        metrics.publish(pipeline)
        assert pipeline.asked == asked


def test_a_large_fleets_incident_does_not_wait_for_the_next_summary():
    now = 0
    metrics, pipeline = Metrics(lambda: now), FakePipeline()
    pipeline.keys = list(map(str, range(3 * KEYS_A_SECOND)))
    metrics.publish(pipeline)
    now, pipeline.incidents = PUBLISH_EVERY, [incident("a")]
    metrics.publish(pipeline)
    assert (pipeline.asked, named_keys(metrics)) == (1, ["a"])


def test_an_incident_from_a_backlog_is_counted_apart_and_has_no_series_to_page_on():
    metrics = published(FakePipeline(incident("old", backlog=True)))
    labels = {"kind": "anomaly", "severity": "critical"}
    assert value(metrics, "open_incidents", backlog="true", **labels) == 1
    assert value(metrics, "open_incidents", backlog="false", **labels) == 0
    assert named_keys(metrics) == []


def test_a_flood_of_incidents_is_capped_and_displaces_no_critical_one():
    flood = [incident(f"p{i}", "warning", started=i) for i in range(2 * NAMED_INCIDENTS)]
    metrics = published(FakePipeline(*reversed(flood), incident("worst")))
    assert named_keys(metrics) == ["worst", *(each.key for each in flood[: NAMED_INCIDENTS - 1])]
    labels = {"kind": "anomaly", "severity": "warning", "backlog": "false"}
    assert value(metrics, "open_incidents", **labels) == len(flood)


def test_the_cap_on_health_series_drops_the_healthiest_keys():
    pipeline = FakePipeline(incident("z"))
    pipeline.keys = [*map(str, range(NAMED_KEYS)), "z"]
    (family,) = (f for f in published(pipeline).collect() if f.name == "oddwatch_health_score")
    health = {sample.labels["key"]: sample.value for sample in family.samples}
    assert (len(health), health["z"], health["0"]) == (NAMED_KEYS, 24, 100)


def test_an_incidents_signals_are_its_channels_now_and_not_as_it_opened():
    metrics = published(FakePipeline(incident("a"), incident("a", kind="drift")))
    labels = {"key": "a", "channel": "flow", "feed": ""}
    assert value(metrics, "incident_observed", **labels) == 90
    assert value(metrics, "incident_expected", **labels) == 60
    assert generate_latest(metrics.registry).count(b"\noddwatch_incident_observed{") == 1


@pytest.fixture
def exposition():
    silent = incident("both feeds", "warning", kind="silent", score=None, channels=[])
    odd = incident('a"} 1\n# \\ \r\x00\x1b<b>泵')
    metrics = published(FakePipeline(odd, silent, silent))
    metrics.committed(1, ["no_key"], [])
    metrics.registry.register(Health())
    return generate_latest(metrics.registry).decode()


def test_promtool_accepts_every_metric_whatever_the_key(exposition):
    run("promtool", "check", "metrics", stdin=exposition)
    assert exposition.count('key="both feeds"') == 1


def test_the_docs_list_every_metric_and_the_rules_use_only_real_ones(exposition):
    names = set(re.findall(r"(?m)^# TYPE (\w+)", exposition))
    assert all(name.startswith("oddwatch_") for name in names)
    rules = (DEPLOY / "prometheus/rules.yml").read_text()
    assert set(re.findall(r"oddwatch_(?!notify_)\w+", rules)) <= names
    page = (ROOT / "docs/operations.md").read_text()
    for name in names:
        assert name.startswith("oddwatch_process_") or f"`{name.removeprefix('oddwatch_')}" in page
