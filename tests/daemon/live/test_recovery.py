"""Crashes and rebalances on the in-process log, against an undisturbed run."""

import random
import zlib

import pytest
from structlog.testing import capture_logs

from oddwatch.daemon.live.input import merge, source
from oddwatch.daemon.live.packing import pack
from oddwatch.daemon.live.state import shard
from tests.daemon.live.cluster import FlakyLog
from tests.daemon.live.story import Story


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
            for replica in dice.choices(replicas, k=dice.randint(0, 4)):
                replica.stride = dice.choice([2, 2, 0.3])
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
        start(story).catch_up()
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
    replica = start(story).catch_up()
    story.check()
    assert replica.pipeline.stages[0].unpaired == [0, 0]
    assert replica.count("records_total") == len(story.records)


def test_a_frozen_replica_cannot_commit_after_its_partitions_have_moved(start, memory):
    story = Story(memory, "pumps")
    story.send(350)
    frozen = start(story).catch_up()
    frozen.stride = 0
    frozen.step()  # it now has work in hand, and will not look at the group before it commits
    other = start(story)
    story.send()
    other.catch_up()
    frozen.stride = 2
    frozen.step()
    assert frozen.count("aborted_commits_total") == 1
    frozen.catch_up()
    story.check()


def test_a_restore_counts_nothing_twice_and_keeps_partitions_that_come_back(start, memory):
    story = Story(memory, "pumps", keys=12, steps=720)
    first = start(story)
    for _ in range(20):
        story.send(35)
        first.catch_up()
    before = sorted(first.pipeline.status())
    first.close()
    second = start(story).catch_up()
    assert sorted(second.pipeline.status()) == before
    assert second.count("records_total") == sum(second.pipeline.stats.score_counts) == 0

    restored = []
    restore = second.pipeline.restore
    second.pipeline.restore = lambda key, snapshot: restored.append(key) or restore(key, snapshot)
    third = start(story).catch_up()
    second.catch_up()
    assert not restored
    assert sorted(second.pipeline.status() + third.pipeline.status()) == before


def test_the_state_topic_stays_near_twice_the_live_state(start, memory):
    story = Story(memory, "pumps", keys=8, steps=4000, partitions=(1,), faults=[], window=512)
    replica, live, kept = start(story), [], []
    while story.unsent:
        story.send(50)
        replica.step()
        live.append(sum(len(pack(*replica.pipeline.snapshot(key))) for key in story.fleet.keys))
        kept.append(sum(map(len, story.stored().values())))
    assert max(kept) < 2.2 * max(live)
    assert 1.2 * sum(live) < sum(kept) < 2.2 * sum(live)
