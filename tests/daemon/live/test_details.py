"""What the status topic says of channels and incidents, and the scores topic."""

import json

import pytest

from oddwatch.connectors.log import read_topic
from oddwatch.daemon.alerts.schema import micros
from oddwatch.daemon.demo.simulator import Fault
from oddwatch.daemon.live.status import details
from oddwatch.daemon.live.status.read import read_status
from tests.daemon.live.story import Story
from tests.daemon.web.console.plant import Plant


def test_a_crash_costs_no_part_of_a_trace_and_repeats_no_score(memory, start):
    fault = Fault("step", 1, 900, 1000, size=30)
    story = Story(memory, "t", 2, 1000, (1,), [fault], scores_topic="scores")
    story.send(940)
    for _ in range(3):
        replica = start(story).catch_up()
        story.send(20)
        replica.step()
        replica.close()
    start(story).catch_up()

    opened = next(alert for alert in story.alerts() if alert.key == "pump-1")
    reports = read_status(memory, story.names.status)
    evidence = reports.incident(opened.incident).evidence
    times, lead = list(map(micros, evidence.times)), evidence.channels[0]
    assert times[0] < story.fleet.time_of(fault.start)
    assert {story.fleet.time_of(step) for step in (939, 959, 979, 999)} <= set(times)
    assert lead.name == "flow_m3h" and lead.observed[-1] > lead.expected[-1] + 100
    healthy = reports.readings("pump-0").channels
    assert sorted(each.name for each in healthy) == sorted(story.fleet.channels)

    scores = [json.loads(value) for each in read_topic(memory, "scores") for value in each.values]
    theirs = [each for each in scores if each["key"] == "pump-1"]
    assert len({each["time"] for each in theirs}) == len(theirs) > 100
    assert theirs[-1]["time"] == "2026-01-01T00:16:39.000000Z"
    assert max(each["score"] for each in theirs[-100:]) > 1 and any(s["alert"] for s in theirs)


@pytest.fixture
def flood():
    plant = Plant()
    for number in range(300):
        plant.add(f"pump-{number}")
        if number < 120:
            plant.alert(f"pump-{number}")
    return plant


def test_a_flood_makes_no_report_larger_and_starves_no_key(flood):
    segment = flood.log.topics[flood.names.status][0]
    for _ in range(3):
        before = segment.end
        flood.wait(seconds=2)
        flood.report()
        assert segment.end - before <= 1 + 2 * (
            details.READINGS_A_SECOND + 2 * details.TRACES_A_SECOND
        )
    reports = read_status(flood.log, flood.names.status)
    assert all(map(reports.readings, flood.keys))
    for alert in flood.open.values():
        assert reports.incident(alert.incident).evidence.times[-1] > alert.time


def test_the_topic_does_not_keep_what_is_gone(flood, monkeypatch):
    monkeypatch.setattr(details, "MOST_RESOLVED", 2)
    flood.report()
    flood.details = details.Details(
        flood.names.status, [0], read_status(flood.log, flood.names.status)
    )
    last = [flood.alert(key, "resolved").incident for key in list(flood.open)][-2:]
    flood.keys = {"pump-0": flood.keys["pump-0"]}
    flood.report()
    kept = {name for _, name in read_status(flood.log, flood.names.status).details}
    assert kept == {"pump-0", *last}
