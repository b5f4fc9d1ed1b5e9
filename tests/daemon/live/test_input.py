"""Input that is valid but awkward, on its way from the topic to the pipeline."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

from oddwatch.connectors import batch
from oddwatch.connectors.log import OutMessage, Partition
from oddwatch.daemon.live.input import merge
from tests.daemon.live.story import Story


def test_a_stale_message_timestamp_does_not_reject_a_right_time(start, memory):
    story = Story(memory, "pumps", keys=1, steps=1, partitions=(1,))
    memory.clock = lambda: time.time() - 30 * 86_400
    story.write([OutMessage("pumps", b"p", json.dumps({"time": time.time(), "a": 1}).encode())])
    memory.clock = time.time
    replica = start(story).catch_up()
    assert replica.count("records_total") == 1
    assert not replica.count("rejected_records_total", reason="future_time")


@pytest.mark.parametrize("rekey", ["auto", "always"])
def test_a_wide_record_pads_no_large_batch_and_loses_no_other(start, memory, monkeypatch, rekey):
    limit, sizes, join = 20_000, [], batch.Batch.join
    for module in batch, merge:
        monkeypatch.setattr(module, "MAX_CELLS", limit)

    def measured_join(batches):
        joined = join(batches)
        sizes.append((len(joined), joined.values.shape[1]))
        return joined

    story = Story(memory, "pumps", keys=3, steps=800, rekey=rekey)
    wide = {"time": story.fleet.time_of(300) / 1e6} | {f"c{n}": n for n in range(100)}
    story.send(300)
    story.write([OutMessage("pumps", b"wide", json.dumps(wide).encode())])
    story.send(200)
    with monkeypatch.context() as patch:
        patch.setattr(batch.Batch, "join", measured_join)
        replica = start(story).catch_up()
        assert replica.count("records_total") == story.sent + 1
        replica.close()
        story.send()
        start(story).catch_up()
    assert max(rows * width for rows, width in sizes) <= 2 * limit
    story.check()


@pytest.mark.parametrize("partitions", [(1, 1), (3, 5)])
def test_a_burst_that_comes_during_a_poll_is_paired_though_one_feed_is_read_first(
    start, memory, monkeypatch, partitions
):
    story = Story(memory, "pumps", keys=2, steps=900, partitions=partitions)
    readers, new_reader, bursts = [], memory.reader, [500]

    def kept(gather=False):
        readers.append(new_reader(gather))
        return readers[-1]

    monkeypatch.setattr(memory, "reader", kept)
    story.send(400)
    replica = start(story).catch_up()
    (reader,) = (each for each in readers if Partition("pumps-b", 0) in each.positions)
    poll = reader.poll

    def poll_with_one_feed_slow(limit, timeout):
        if bursts:
            story.send(bursts.pop())
            reader.pause({at for at in reader.positions if at.topic == "pumps-b"})
        return poll(limit, timeout)

    reader.poll = poll_with_one_feed_slow
    (join,) = (stage for stage in replica.catch_up().pipeline.stages if stage.name == "join")
    assert (join.paired, join.unpaired) == (2 * (900 - 11), [0, 0])  # the last 11 s are held


def test_a_busy_partition_with_a_slow_clock_holds_the_others_up_for_one_poll():
    order, slow = merge.Merge(["t"]), [Partition("t", 1)]
    released = []
    for turn in range(3):
        times = np.array([1000 + turn, turn])
        rows = batch.Batch.of(["k"], np.zeros(2, int), ("a",), np.zeros((2, 1)), times, 2 * turn)
        order.add(replace(rows, partition=np.arange(2, dtype=np.int32)))
        released.append(order.release(lagging=slow, lagged=[]).time.tolist())
    assert released == [[0], [1, 1000], [2, 1001]]
