"""Damaged state, moved offsets and changed topics. `make faults` runs these on real Kafka too."""

import json
import struct

import pytest
from crc32c import crc32c
from structlog.testing import capture_logs

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import OutMessage, Partition, partition_for, read_topic
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.status.read import read_status
from tests.daemon.live.story import Story, essence, said
from tests.waiting import until


def test_a_corrupt_snapshot_costs_that_key_alone_and_says_so(start, cluster, topic):
    story = Story(cluster.log, topic, steps=1400)
    story.send(700)
    start(story).catch_up().close()
    at, value = next(item for item in story.stored().items() if item[0][1] == b"key/pump-0/0")
    story.overwrite(at, value[:900] + bytes([value[900] ^ 1]) + value[901:])
    story.send()
    with capture_logs() as logs:
        replica = start(story).catch_up()
        replica.close()
        start(story).catch_up()
    assert [line["key"] for line in said(logs, "corrupt snapshot")] == ["pump-0"]
    assert replica.count("corrupt_snapshots_total") == 1
    records = {each.key: each.records for each in replica.pipeline.status()}
    assert records == {**dict.fromkeys(story.fleet.keys, 1400), "pump-0": 700}
    found, expected = essence(story.alerts()), essence(story.undisturbed())
    assert all(found[key] == expected[key] for key in story.fleet.keys[1:])


def test_the_open_incident_of_a_corrupt_snapshot_is_resolved_once(start, cluster, topic):
    story = Story(cluster.log, topic)
    story.send(450)
    start(story).catch_up().close()
    at = next(at for at in story.stored() if at[1] == b"key/pump-0/0")
    story.overwrite(at, b"rubbish")
    for _ in range(2):
        start(story).catch_up().close()
    opened, *_, resolved = story.alerts()
    assert [alert.reason for alert in story.alerts() if alert.reason] == ["lost"]
    assert (opened.key, resolved.incident) == ("pump-0", opened.incident)


def test_a_corrupt_head_falls_back_on_the_groups_offsets(start, cluster, topic):
    story = Story(cluster.log, topic)
    story.send(600)
    start(story).catch_up().close()
    story.overwrite((1, b"head"), b"rubbish")
    story.send()
    with capture_logs() as logs:
        start(story).catch_up()
    assert said(logs, "corrupt head")
    story.check()


def test_a_torn_transaction_is_noticed(start, cluster, topic):
    story = Story(cluster.log, topic, keys=20, steps=400, partitions=(1,))
    replica = start(story)
    story.send(10)
    replica.catch_up()
    head = story.stored()[0, b"head"]
    story.send(10)
    replica.catch_up().close()
    story.overwrite((0, b"head"), head)
    with capture_logs() as logs:
        start(story).catch_up()
    assert said(logs, "part of a transaction")


def test_state_from_a_newer_version_stops_the_start_and_is_kept(start, cluster, topic):
    story = Story(cluster.log, topic, steps=50)
    story.send()
    start(story).catch_up().close()
    newer = struct.pack("<H", 99) + story.stored()[0, b"head"][6:]
    story.overwrite((0, b"head"), struct.pack("<I", crc32c(newer)) + newer)
    before = story.stored()
    with pytest.raises(UserError, match=r"version 99.*upgrade"):
        start(story).catch_up()
    assert story.stored() == before


def test_settings_that_no_longer_fit_stop_the_start(start, cluster, topic):
    story = Story(cluster.log, topic, steps=50, rekey="always", group=f"{topic}-group")
    story.send()
    start(story).catch_up().close()
    topics.create(cluster.log, f"{topic}-other", 3)
    for changes, advice in (
        ({"topic": f"{topic}-other"}, f"holds the state of {topic}"),
        ({"rekey": "auto"}, "add --rekey always"),
    ):
        replica = start(story, **changes)
        with pytest.raises(UserError, match=advice):
            replica.catch_up()
        replica.close()


def test_another_window_or_sensitivity_keeps_what_was_learned(start, cluster, topic):
    story = Story(cluster.log, topic, steps=600, faults=[])
    story.send()
    start(story).catch_up().close()
    replica = start(story, window=512, sensitivity=0.5).catch_up()
    assert {(each.state, each.records) for each in replica.pipeline.status()} == {("healthy", 600)}


def test_offsets_that_were_set_back_teach_nothing_twice(start, cluster, topic):
    story = Story(cluster.log, topic)
    story.send(700)
    start(story).catch_up().close()
    cluster.rewind(story.names.group, topic)
    story.send()
    with capture_logs() as logs:
        replica = start(story).catch_up()
    assert said(logs, "set back")
    assert replica.count("records_total") == 500 * 6
    story.check()


def test_records_lost_to_retention_are_counted_and_the_rest_read(start, cluster, topic):
    story = Story(cluster.log, topic, keys=1, steps=500, partitions=(1,))
    story.send(100)
    start(story).catch_up().close()
    story.send()
    cluster.truncate(Partition(topic, 0), 130)
    replica = start(story)
    assert replica.catch_up().count("retention_gap_records_total") == 30
    assert replica.pipeline.status()[0].records == 470


def test_added_partitions_stop_the_daemon_with_advice_that_keeps_the_state(start, cluster, topic):
    story = Story(cluster.log, topic, keys=8, partitions=(2,))
    # The producer's partitioner is not ours, so the advice has to move keys.
    place = [
        r._replace(partition=r.key[-1] % (2 if n < 650 * 8 else 3))
        for n, r in enumerate(story.records)
    ]
    assert any(r.partition != partition_for(r.key, 2) for r in place[:8])
    story.records = place
    story.send(650)
    replica = start(story).catch_up()
    cluster.add_partition(topic)
    story.writer = cluster.log.writer()  # one that knows of it
    story.send(100)
    with pytest.raises(UserError, match="start one with --rekey always"):
        replica.catch_up()
    replica.close()
    start(story, rekey="always").catch_up().close()
    story.send()
    moved = start(story, rekey="always").catch_up()
    for page in read_status(cluster.log, story.names.status).pages():
        assert {partition_for(each.key.encode(), 2) for each in page.keys} == {page.partition}
    assert {each.records for each in moved.pipeline.status()} == {1200}
    story.check()


def test_a_restore_after_compaction_finds_every_key(start, cluster, topic):
    story = Story(cluster.log, topic, partitions=(1,))
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "100"}
    topics.create(cluster.log, story.names.state, 1, topics.STATE | eager)
    replica = start(story)
    for _ in range(16):
        story.send(50)
        replica.catch_up()

    def compacted():
        cluster.clean()
        replica.step()
        keys = [key for each in read_topic(cluster.log, story.names.state) for key in each.keys]
        return not any(key.startswith(b"delta/2/") for key in keys) and keys[0] != b"head"

    until(compacted)
    replica.close()
    story.send()
    with capture_logs() as logs:
        start(story).catch_up()
    assert not [line for line in logs if line["log_level"] == "error"]
    story.check()


def test_poison_is_dead_lettered_and_odd_times_move_no_clock(start, cluster, topic):
    story = Story(cluster.log, topic, keys=1, steps=800, partitions=(1,))
    good = story.records[349]
    reading = json.loads(good.value)
    bad = [
        (
            good.key,
            b"\xff{not json",
        ),
        (
            good.key,
            b"",
        ),
        (
            None,
            good.value,
        ),
        (good.key, json.dumps({**reading, "time": "2200-01-01T00:00:00Z"}).encode()),
    ]
    # The same time twice, then a late record: both belong to the undisturbed run as well.
    story.records[350:350] = [good, story.records[300]]
    story.send(352)
    story.write([OutMessage(topic, key, value) for key, value in [*bad, (good.key, None)]])
    replica = start(story).catch_up()
    assert replica.count("records_total") == 352 + len(bad)
    assert replica.count("rejected_records_total", reason="empty") == 1
    assert replica.count("rejected_records_total", reason="future_time") == 1
    assert replica.pipeline.stats.late == 1
    [status] = replica.pipeline.status()
    assert (status.records, status.last_time) == (352, story.fleet.time_of(349))
    replica.close()
    story.send()
    start(story).catch_up()
    story.check()
    letters = list(read_topic(cluster.log, story.names.rejected))
    found = [pair for each in letters for pair in zip(each.keys, each.values, strict=True)]
    assert found == [(key, value) for key, value in bad]
