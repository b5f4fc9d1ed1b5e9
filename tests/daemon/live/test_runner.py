"""Controls, backlog, silence, limits and topic checks, on the in-process log."""

import time

import msgspec
import pytest
from structlog.testing import capture_logs

from oddwatch.connectors.codecs.decoder import Decoder
from oddwatch.connectors.codecs.registry import RegistryUnavailable
from oddwatch.connectors.log import OutMessage, Partition, read_topic
from oddwatch.daemon.demo.simulator import Fault
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.controls.schema import Control
from tests.daemon.live.story import Story, said


def lasting(memory, **settings):
    """Three keys, of which 0 and 1 are in a fault from step 400 on."""
    faults = [Fault("step", key, 400, 10_000, size=30) for key in (0, 1)]
    return Story(memory, "pumps", keys=3, steps=700, faults=faults, **settings)


def tell(story, *control):
    story.write([OutMessage(story.names.controls, None, msgspec.json.encode(Control(*control)), 0)])


def events(story, key):
    alerts = (alert for alert in story.alerts() if alert.key == key and alert.kind != "verdict")
    return [(a.status, a.reason) for a in alerts if a.status != "update"]


@pytest.mark.parametrize("rekey", ["never", "always"])
def test_a_backlog_is_marked_and_what_is_still_open_is_confirmed_once(start, memory, rekey):
    faults = [Fault("step", 0, 400, 60, size=30), Fault("step", 1, 600, 999, size=30)]
    faults.append(Fault("step", 2, 720, 999, size=30))
    story = Story(memory, "pumps", keys=3, steps=800, faults=faults, rekey=rekey)
    story.send(700)
    start(story).catch_up().close()
    replica = start(story).catch_up()
    *old, confirmation = story.alerts()
    assert {alert.key for alert in old} == {"pump-0", "pump-1"}
    assert all(alert.backlog for alert in old)
    assert (confirmation.key, confirmation.status, confirmation.backlog) == (
        "pump-1",
        "update",
        False,
    )
    story.send()
    replica.catch_up()
    live = story.alerts()[len(old) + 1 :]
    assert live
    assert not any(alert.backlog for alert in live)


def test_accept_and_retire_happen_once_even_if_sent_while_no_replica_runs(start, memory):
    story = lasting(memory)
    story.send(500)
    start(story).catch_up().close()
    story.write([OutMessage(story.names.controls, None, b"not a control", 0)])
    tell(story, "accept", "*-0")
    tell(story, "retire", "pump-1")
    start(story).catch_up().close()
    assert events(story, "pump-0") == [("open", None), ("resolved", "accepted")]
    assert events(story, "pump-1") == [("open", None), ("resolved", "retired")]
    replica = start(story).catch_up()
    assert {each.key for each in replica.pipeline.status()} == {"pump-0", "pump-2"}
    story.send(100)
    replica.catch_up().close()
    records = {each.key: each.records for each in start(story).catch_up().pipeline.status()}
    assert records == {"pump-0": 600, "pump-1": 100, "pump-2": 600}


def test_a_mute_outlives_a_crash_and_can_be_cut_short(start, memory):
    story = lasting(memory)
    story.send(350)
    replica = start(story).catch_up()
    tell(story, "mute", "pump-0", story.fleet.time_of(380), story.fleet.time_of(9000))
    story.send(100)
    replica.catch_up().close()
    story.send(100)
    replica = start(story).catch_up()
    assert not events(story, "pump-0")
    assert events(story, "pump-1")
    tell(story, "mute", "pump-0", story.fleet.time_of(560), story.fleet.time_of(560))
    story.send()
    replica.catch_up()
    assert events(story, "pump-0") == [("open", None)]


def test_a_restore_does_not_apply_a_mute_to_rows_scored_before_it_came(start, memory):
    story = Story(memory, "pumps", keys=3, steps=420, partitions=(1,), faults=[])
    story.send(400)
    replica = start(story).catch_up()
    while story.unsent:
        story.send(5)
        replica.catch_up()
    before = [replica.catch_up().pipeline.snapshot(key) for key in story.fleet.keys]
    replica.close()
    tell(story, "mute", "*", story.fleet.time_of(0), story.fleet.time_of(9000))
    assert any(key.startswith(b"delta/") for _, key in story.stored())
    restored = start(story).catch_up().pipeline
    for key, snapshot in zip(story.fleet.keys, before, strict=True):
        arrays = restored.snapshot(key).arrays
        assert all(
            arrays[name].tobytes() == array.tobytes() for name, array in snapshot.arrays.items()
        )


def test_a_quiet_feed_is_one_incident_and_our_own_absence_is_none(start, memory):
    story = Story(memory, "pumps", keys=3, steps=480, faults=[])
    story.send(400)
    now = time.time()
    start(story, clock=lambda: now).catch_up().close()
    now += 3600
    story.send(10)
    replica = start(story, clock=lambda: now).catch_up()
    assert not story.alerts()
    for _ in range(100):
        now += 1
        replica.step()
    assert [(alert.key, alert.kind) for alert in story.alerts()] == [("*", "silent")]
    replica.close()
    story.send()
    start(story, clock=lambda: now).catch_up()
    assert events(story, "*") == [("open", None), ("resolved", "recovered")]


def test_a_flood_of_keys_is_refused_and_stays_out_of_the_state(start, memory):
    story = Story(memory, "pumps", keys=3, steps=10, max_keys=4)
    story.send()
    replica = start(story).catch_up()
    story.write(story.records[0]._replace(key=b"%d" % n) for n in range(500))
    assert replica.catch_up().pipeline.stats.refused.total() == 499
    before = sorted(replica.pipeline.status())
    replica.close()
    assert sorted(start(story, max_keys=1000).catch_up().pipeline.status()) == before


def test_a_topic_where_nothing_parses_is_loud_and_not_ready(start, memory):
    story = Story(memory, "pumps", steps=1)
    story.write([OutMessage("pumps", b"pump", b"<xml/>")])
    with capture_logs() as logs:
        replica = start(story).catch_up()
    assert replica.health.phase == "unreadable"
    [line] = said(logs, "NOTHING")
    assert "<xml/>" in line["example"]
    assert "oddwatch inspect" in line["next"]
    story.send()
    assert replica.catch_up().health.phase == "running"


def test_a_dead_letter_says_where_it_came_from_and_why(start, memory, monkeypatch):
    story = Story(memory, "pumps", steps=1, partitions=(1,))
    story.send()
    story.write([OutMessage("pumps", b"pump", bytes(2 << 20))])
    written, writer = [], type(memory.writer())
    send = writer.send
    monkeypatch.setattr(writer, "send", lambda self, some: written.extend(some) or send(self, some))
    start(story).catch_up()
    [letter] = [record for record in written if record.topic == story.names.rejected]
    headers = {name: value.decode() for name, value in letter.headers}
    assert headers.pop("detail")
    origin = {"topic": "pumps", "partition": "0", "offset": "6"}
    assert headers == {**origin, "reason": "too_large", "size": str(2 << 20)}
    assert len(letter.value) == 500_000


def test_a_registry_that_is_down_holds_records_back_and_rejects_none(start, memory, monkeypatch):
    story = Story(memory, "pumps", steps=5, partitions=(1,))
    replica = start(story).catch_up()
    story.send()

    def down(*_):
        raise RegistryUnavailable("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "decode", down)
        replica.step()
        replica.step()
    assert replica.health.phase == "disconnected"
    assert memory.committed(story.names.group, [at := Partition("pumps", 0)]) == {at: 0}
    assert replica.catch_up().count("records_total") == 30
    assert not list(read_topic(memory, story.names.rejected))


def test_a_missing_input_is_waited_for(start, memory):
    story = Story(memory, "pumps", steps=5)
    replica = start(story, topic="later")
    with capture_logs() as logs:
        replica.step()
        replica.step()
    assert [line["topic"] for line in said(logs, "waiting")] == ["later"]
    topics.create(memory, "later", 2)
    story.write(record._replace(topic="later") for record in story.records)
    assert replica.catch_up().count("records_total") == 30


def test_an_empty_poll_before_the_commit_does_not_hide_the_latency(start, memory):
    story = Story(memory, "pumps", steps=2)
    memory.clock = lambda: story.fleet.time_of(2) / 1e6
    replica = start(story, clock=lambda: memory.clock() + 3).catch_up()
    replica.stride = 0.3
    story.send()
    for _ in range(4):
        replica.step()
    assert replica.count("alert_latency_seconds_count") == 1
    assert replica.count("alert_latency_seconds_sum") == 3
