"""Seeded properties of the stored form, and of the merge of partitions by time."""

from dataclasses import replace

import numpy as np
import pytest

from oddwatch.connectors.batch import Batch
from oddwatch.connectors.log import Partition
from oddwatch.daemon.live.input.merge import Merge
from oddwatch.daemon.live.packing import Corrupt, pack, pack_batch, split, unpack, unpack_batch


def any_batch(random, rows):
    def column(choices, dtype):
        return random.integers(0, random.integers(1, choices + 1), rows).astype(dtype)

    layouts, layout = [("a",), ("a", "é\n"), ("x", "y", "z")], column(3, np.int32)
    values = random.normal(size=(rows, 3))
    values[np.arange(3) > layout[:, None]] = np.nan
    keys = ["pump/1", "ポンプ", "*", "head"]
    batch = Batch.of(keys, column(4, np.int32), (), values, column(1 << 60, np.int64))
    more = {"feed": column(2, np.int8), "states": ["", "idle"], "state": column(2, np.int32)}
    return replace(batch, layouts=layouts, layout=layout, **more)


def rows_of(batch):
    return [
        (
            batch.offset[row],
            batch.keys[batch.key[row]],
            dict(zip(batch.layouts[batch.layout[row]], batch.values[row], strict=False)),
            batch.states[batch.state[row]],
            batch.time[row],
            batch.feed[row],
        )
        for row in range(len(batch))
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_survives_being_split_and_packed(seed):
    random = np.random.default_rng(seed)
    batch, groups = any_batch(random, seed * 3), random.integers(0, 3, 4)
    parts = {n: unpack_batch(pack_batch(part, n=n)) for n, part in split(batch, groups)}
    assert sum(len(part) for part, _ in parts.values()) == len(batch)
    for number, (part, meta) in parts.items():
        assert meta == {"n": number}
        assert rows_of(part) == rows_of(batch.take(groups[batch.key] == number))


def test_a_view_of_an_array_is_not_stored_as_the_numbers_around_it():
    table = np.arange(24.0).reshape(4, 6)
    views = {"cut": table[:, :2], "back": table[::-1], "turned": table.T, "one": table[1, 1, ...]}
    _, stored = unpack(pack({}, views))
    for name, view in views.items():
        np.testing.assert_array_equal(stored[name], view, strict=True)


def test_any_changed_or_missing_byte_is_noticed():
    data = pack_batch(any_batch(np.random.default_rng(0), 3))
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]:
            with pytest.raises(Corrupt):
                unpack_batch(damaged)


@pytest.mark.parametrize("seed", range(12))
def test_partitions_read_in_any_order_come_out_in_time_order_at_whole_messages(seed):
    random, merge, rows = np.random.default_rng(seed), Merge(["t"]), 60
    logs = {}
    for number in range(3):
        offset = np.arange(rows) // 2  # two rows a message
        time = random.integers(0, 5 * number + 2, rows // 2).cumsum()[offset]
        batch = Batch.of(["k"], np.zeros(rows, int), ("a",), np.zeros((rows, 1)), time)
        logs[Partition("t", number)] = replace(batch, offset=offset, partition=batch.key + number)
    positions, released = dict.fromkeys(logs, 0), []
    while lagging := [at for at in logs if positions[at] < rows // 2]:
        at = lagging[random.integers(len(lagging))]
        start, positions[at] = positions[at], min(positions[at] + random.integers(1, 9), rows // 2)
        merge.add(logs[at].take(slice(2 * start, 2 * positions[at])))
        unread = [at for at in logs if positions[at] < rows // 2]
        if batch := merge.release(unread, unread):
            released += zip(batch.time, batch.partition, strict=True)
        for each, offset in merge.offsets(positions).items():
            assert sum(number == each.number for _, number in released) == 2 * offset
    times = [time for time, _ in released]
    assert len(times) == 3 * rows
    assert times == sorted(times)
