"""A record or a state that makes our own code raise costs that record or key, and no more."""

import json

import numpy as np
import pytest
from structlog.testing import capture_logs

from oddwatch.connectors.codecs.bulk import BulkReader
from oddwatch.connectors.log import read_topic
from oddwatch.daemon.live.guard import FAILURES_IN_A_ROW
from oddwatch.daemon.live.packing import pack, unpack
from oddwatch.daemon.pipeline.pipeline import Pipeline
from tests.daemon.live.story import Story, said
from tests.daemon.live.test_runner import events, lasting, tell

POISON = 123.456


@pytest.fixture(autouse=True)
def logs():
    """Also spares the tests the time to print tracebacks."""
    with capture_logs() as lines:
        yield lines


def poisoned(message):
    return message._replace(
        value=json.dumps(json.loads(message.value) | {"flow_m3h": POISON}).encode()
    )


def fail_after(monkeypatch, owner, method, when):
    """Raise once the work is done, which leaves the most to undo."""
    real = getattr(owner, method)

    def failing(self, given, *rest, **options):
        result = real(self, given, *rest, **options)
        if when(given):
            raise ArithmeticError("no good")
        return result

    monkeypatch.setattr(owner, method, failing)


def has_poison(batch):
    return (batch.values == POISON).any()


def dead_letters(story):
    found = read_topic(story.log, story.names.rejected)
    return [json.loads(value)["flow_m3h"] for each in found for value in each.values]


def records(replica):
    return {each.key: each.records for each in replica.pipeline.status()}


@pytest.mark.parametrize(
    ("where", "partitions"), [("decode", (3,)), ("process", (3,)), ("process", (2, 2))]
)
def test_a_record_that_raises_is_dead_lettered_and_changes_no_alert(
    start, memory, monkeypatch, where, partitions
):
    fail_after(
        monkeypatch,
        *{
            "decode": (BulkReader, "read", lambda got: any(b" 123.456," in v for v in got)),
            "process": (Pipeline, "process", has_poison),
        }[where],
    )
    story = Story(memory, "pumps", keys=3, steps=800, partitions=partitions)
    story.send(390)
    replica = start(story).catch_up()
    for _ in range(3):  # as an incident opens on the same key, and while it is open
        story.send(20)
        story.write([poisoned(story.records[story.sent])])
        story.send(20)
        replica.catch_up()
    assert replica.count("rejected_records_total", reason="internal_error") == 3
    assert replica.count("records_total") == story.sent + 3
    assert replica.count("restore_duration_seconds_count") <= 2
    replica.close()
    story.send()
    start(story).catch_up()
    story.check()
    assert dead_letters(story) == [POISON] * 3


def test_stored_rows_that_raise_after_an_upgrade_do_not_stop_the_start(
    start, memory, monkeypatch, logs
):
    story = Story(memory, "pumps", keys=3, steps=60, partitions=(1,))
    story.send(50)
    replica = start(story).catch_up()
    story.write([poisoned(story.records[story.sent])])
    replica.catch_up().close()
    fail_after(monkeypatch, Pipeline, "process", has_poison)
    story.send()
    start(story).catch_up().close()
    assert set(records(start(story).catch_up()).values()) == {60}
    assert len(said(logs, "could not be scored")) == 1


def test_a_key_whose_state_always_raises_starts_afresh(start, memory, monkeypatch):
    story = Story(memory, "pumps", keys=2, steps=60 + FAILURES_IN_A_ROW, partitions=(1,))
    story.send(50)
    replica = start(story).catch_up()

    def stuck(batch):
        return "pump-0" in batch.keys and records(replica).get("pump-0", 0) > 50

    fail_after(monkeypatch, Pipeline, "process", stuck)
    story.send()
    assert records(replica.catch_up()) == {"pump-0": 10, "pump-1": 60 + FAILURES_IN_A_ROW}
    assert len(dead_letters(story)) == FAILURES_IN_A_ROW


def test_a_snapshot_that_cannot_be_loaded_costs_that_key_alone(start, memory):
    story = lasting(memory, partitions=(1,))
    story.send(500)
    start(story).catch_up().close()
    at = (0, b"key/pump-0/0")
    meta, arrays = unpack(story.stored()[at])
    story.overwrite(at, pack(meta, {"no/such": np.zeros(1), **arrays}))
    replica = start(story).catch_up()
    assert replica.count("corrupt_snapshots_total") == 1
    assert records(replica) == {"pump-1": 500, "pump-2": 500}
    assert events(story, "pump-0")[-1] == ("resolved", "lost")


def test_a_key_that_cannot_be_snapshotted_stops_no_commit(start, memory, monkeypatch):
    story = lasting(memory)
    story.send(500)
    fail_after(monkeypatch, Pipeline, "snapshot", lambda key: key == "pump-0")
    assert records(start(story).catch_up()) == {"pump-1": 500, "pump-2": 500}
    assert events(story, "pump-0") == [("open", None), ("resolved", "retired")]


def test_a_control_that_raises_is_undone_and_the_rest_applied(start, memory, monkeypatch):
    fail_after(monkeypatch, Pipeline, "judge", lambda key: key == "pump-0")
    story = lasting(memory)
    story.send(500)
    replica = start(story).catch_up()
    tell(story, "accept", "*")
    replica.catch_up()
    assert events(story, "pump-0") == [("open", None)]
    assert events(story, "pump-1") == [("open", None), ("resolved", "accepted")]
    assert {each.key for each in replica.pipeline.open_incidents()} == {"pump-0"}


def test_a_failure_that_no_record_causes_is_not_hidden(start, memory, monkeypatch):
    story = Story(memory, "pumps", steps=5)
    story.send()
    fail_after(monkeypatch, Pipeline, "process", lambda batch: True)
    with pytest.raises(ArithmeticError):
        start(story).catch_up()
