"""Input that is valid but awkward, on its way from the topic to the pipeline."""

import json
import time

import pytest

from oddwatch.connectors import batch
from oddwatch.connectors.log import OutMessage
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
