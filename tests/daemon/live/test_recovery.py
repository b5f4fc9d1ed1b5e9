"""Crashes, rebalances and damaged state on the in-process log, against an undisturbed run."""

import random
import struct
import zlib
from dataclasses import replace

import pytest
from crc32c import crc32c
from structlog.testing import capture_logs

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import LogError, Partition, Record, partition_for, read_topic
from oddwatch.connectors.memory import MemoryLog
from oddwatch.daemon.live import merge, shard, source, tenure
from oddwatch.daemon.live.packing import pack
from tests.daemon.live.story import Story, essence


class FlakyLog(MemoryLog):
    """Some commits fail, and some succeed but say that they failed."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.failures = random.Random(seed), 0.08

    def writer(self, transactional_id=None):
        writer = super().writer(transactional_id)
        commit = writer.commit

        def flaky(*arguments):
            luck = self.random.random()
            if luck > self.failures / 2:
                commit(*arguments)
            if luck < self.failures:
                raise LogError("no answer")

        writer.commit = flaky
        return writer


def stored(story):
    """The state topic as compaction would leave it: message key to partition and value."""
    story.log.clean()
    polled = read_topic(story.log, story.names.state)
    rows = (row for m in polled for row in zip(m.partition.tolist(), m.keys, m.values, strict=True))
    return {(number, key): value for number, key, value in rows}


def overwrite(story, at, value):
    story.log.writer().send([Record(story.names.state, at[1], value, at[0])])


def said(logs, words):
    return [line for line in logs if words in line["event"]]


@pytest.mark.parametrize(
    ("seed", "partitions", "settings"),
    [(1, (3,), {}), (2, (1,), {}), (3, (4,), {"rekey": "always"}), (4, (3, 5), {})],
)
def test_any_mix_of_crashes_rebalances_and_lost_commits_changes_no_alert(
    start, monkeypatch, seed, partitions, settings
):
    monkeypatch.setattr(source, "POLL_LIMIT", 300)
    monkeypatch.setattr(shard, "CHUNK_BYTES", 20_000)
    log, dice = FlakyLog(seed), random.Random(seed)
    story = Story(log, "pumps", partitions=partitions, **settings)
    replicas = [start(story)]
    with capture_logs() as logs:
        while story.unsent:
            story.send(dice.randint(1, 40))
            monkeypatch.setattr(tenure, "COMMIT_EVERY", dice.choice([0, 0, 1e-9, 0.05]))
            for replica in dice.choices(replicas, k=dice.randint(0, 4)):
                replica.step()
            match dice.randrange(8):
                case 0:
                    replicas.pop(dice.randrange(len(replicas))).close()
                    replicas = replicas or [start(story)]
                case 1 if len(replicas) < 3:
                    replicas.append(start(story))
                case 2:
                    log.clean()
        for replica in replicas:
            replica.close()
        log.failures = 0
        monkeypatch.setattr(tenure, "COMMIT_EVERY", 0)
        start(story).settle()
    story.check()
    assert not [line for line in logs if line["log_level"] == "error"]


def test_a_backlog_of_two_topics_gives_the_pairs_of_a_live_run(start, memory, monkeypatch):
    monkeypatch.setattr(source, "POLL_LIMIT", 500)
    monkeypatch.setattr(merge, "HELD_VALUES", 4000)
    story = Story(memory, "pumps", keys=4, partitions=(3, 5))
    # Another partitioner for the second topic, and all of it written after the first.
    first = [record for record in story.records if record.topic == "pumps"]
    second = [record for record in story.records if record.topic != "pumps"]
    memory.writer().send(first + [r._replace(partition=zlib.crc32(r.key) % 5) for r in second])
    story.sent = len(story.records)
    replica = start(story).settle()
    story.check()
    assert replica.pipeline.stages[0].unpaired == [0, 0]
    assert replica.count("records_total") == len(story.records)


def test_a_frozen_replica_cannot_commit_after_its_partitions_have_moved(start, memory, monkeypatch):
    story = Story(memory, "pumps")
    story.send(350)
    frozen = start(story).settle()
    monkeypatch.setattr(tenure, "COMMIT_EVERY", 1000)
    frozen.step()
    frozen.step()  # it now has work in hand, and will not look at the group before it commits
    other = start(story)
    story.send()
    other.settle()
    frozen.step()
    assert frozen.count("aborted_commits_total") == 1
    monkeypatch.setattr(tenure, "COMMIT_EVERY", 0)
    frozen.settle()
    story.check()


def test_a_restore_counts_nothing_twice_and_keeps_partitions_that_come_back(start, memory):
    story = Story(memory, "pumps", keys=12, steps=720)
    first = start(story)
    for _ in range(20):
        story.send(35)
        first.settle()
    before = sorted(first.pipeline.status())
    first.close()
    second = start(story).settle()
    assert sorted(second.pipeline.status()) == before
    assert second.count("records_total") == sum(second.pipeline.stats.score_counts) == 0

    restored = []
    restore = second.pipeline.restore
    second.pipeline.restore = lambda key, snapshot: restored.append(key) or restore(key, snapshot)
    third = start(story).settle()
    second.settle()
    assert not restored
    assert sorted(second.pipeline.status() + third.pipeline.status()) == before


def test_the_state_topic_stays_near_twice_the_live_state(start, memory):
    story = Story(memory, "pumps", keys=8, steps=4000, partitions=(1,), faults=[], window=512)
    replica, live, kept = start(story), [], []
    while story.unsent:
        story.send(50)
        replica.step()
        live.append(sum(len(pack(*replica.pipeline.snapshot(key))) for key in story.fleet.keys))
        kept.append(sum(map(len, stored(story).values())))
    assert max(kept) < 2.2 * max(live)
    assert 1.2 * sum(live) < sum(kept) < 2.2 * sum(live)


def test_a_corrupt_snapshot_costs_that_key_alone_and_says_so(start, memory):
    story = Story(memory, "pumps", steps=1400)
    story.send(700)
    start(story).settle().close()
    at, value = next(item for item in stored(story).items() if item[0][1] == b"key/pump-0/0")
    overwrite(story, at, value[:900] + bytes([value[900] ^ 1]) + value[901:])
    story.send()
    with capture_logs() as logs:
        replica = start(story).settle()
        replica.close()
        start(story).settle()
    assert [line["key"] for line in said(logs, "corrupt snapshot")] == ["pump-0"]
    assert replica.count("corrupt_snapshots_total") == 1
    records = {each.key: each.records for each in replica.pipeline.status()}
    assert records == {**dict.fromkeys(story.fleet.keys, 1400), "pump-0": 700}
    found, expected = essence(story.alerts()), essence(story.undisturbed())
    assert all(found[key] == expected[key] for key in story.fleet.keys[1:])


def test_a_corrupt_head_falls_back_on_the_groups_offsets(start, memory):
    story = Story(memory, "pumps")
    story.send(600)
    start(story).settle().close()
    overwrite(story, (1, b"head"), b"rubbish")
    story.send()
    with capture_logs() as logs:
        start(story).settle()
    assert said(logs, "corrupt head")
    story.check()


def test_a_torn_transaction_is_noticed(start, memory):
    story = Story(memory, "pumps", keys=20, steps=400, partitions=(1,))
    replica = start(story)
    story.send(10)
    replica.settle()
    head = stored(story)[0, b"head"]
    story.send(10)
    replica.settle().close()
    overwrite(story, (0, b"head"), head)
    with capture_logs() as logs:
        start(story).settle()
    assert said(logs, "part of a transaction")


def test_state_from_a_newer_version_stops_the_start_and_is_kept(start, memory):
    story = Story(memory, "pumps", steps=50)
    story.send()
    start(story).settle().close()
    newer = struct.pack("<H", 99) + stored(story)[0, b"head"][6:]
    overwrite(story, (0, b"head"), struct.pack("<I", crc32c(newer)) + newer)
    before = stored(story)
    with pytest.raises(UserError, match=r"version 99.*upgrade"):
        start(story).settle()
    assert stored(story) == before


def test_settings_that_no_longer_fit_stop_the_start(start, memory):
    story = Story(memory, "pumps", steps=50, rekey="always", group="plant")
    story.send()
    start(story).settle().close()
    memory.create("valves", 3, {})
    for changes, advice in (
        ({"topic": "valves"}, "holds the state of pumps"),
        ({"rekey": "auto"}, "add --rekey always"),
    ):
        replica = start(story, **changes)
        with pytest.raises(UserError, match=advice):
            replica.settle()
        replica.close()


def test_another_window_or_sensitivity_keeps_what_was_learned(start, memory):
    story = Story(memory, "pumps", steps=600, faults=[])
    story.send()
    start(story).settle().close()
    replica = start(story, window=512, sensitivity=0.5).settle()
    assert {(each.state, each.records) for each in replica.pipeline.status()} == {("healthy", 600)}


def test_offsets_that_were_set_back_teach_nothing_twice(start, memory):
    story = Story(memory, "pumps")
    story.send(700)
    start(story).settle().close()
    offsets = memory.group_offsets[story.names.group]
    offsets.update(dict.fromkeys(offsets, 0))
    story.send()
    with capture_logs() as logs:
        replica = start(story).settle()
    assert said(logs, "set back")
    assert replica.count("records_total") == 500 * 6
    story.check()


@pytest.mark.parametrize("running", [False, True])
def test_records_lost_to_retention_are_counted_and_the_rest_read(start, memory, running):
    story = Story(memory, "pumps", keys=1, steps=500, partitions=(1,))
    story.send(100)
    replica = start(story).settle()
    if not running:
        replica.close()
        replica = start(story)
    story.send()
    memory.truncate(Partition("pumps", 0), 130)
    assert replica.settle().count("retention_gap_records_total") == 30
    assert replica.pipeline.status()[0].records == 470


def test_added_partitions_stop_the_daemon_with_advice_that_keeps_the_state(start, memory):
    story = Story(memory, "pumps", keys=8, partitions=(2,))
    # The producer's partitioner is not ours, so the advice has to move keys.
    place = [
        r._replace(partition=r.key[-1] % (2 if n < 650 * 8 else 3))
        for n, r in enumerate(story.records)
    ]
    assert any(r.partition != partition_for(r.key, 2) for r in place[:8])
    story.records = place
    story.send(650)
    replica = start(story).settle()
    segments = memory.topics["pumps"]
    segments.append(replace(segments[0], entries=[], end=0))
    story.send(100)
    with pytest.raises(UserError, match="start one with --rekey always"):
        replica.settle()
    replica.close()
    first = start(story, rekey="always").settle()
    second = start(story, rekey="always").settle()
    story.send()
    first.settle()
    second.settle()
    story.check()
