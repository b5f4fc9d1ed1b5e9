"""Bad clocks, told as timelines, on each path: whole rows, one tag a message, and a pair."""

import json
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from oddwatch.connectors.batch import SECOND, Batch
from oddwatch.connectors.input_settings import InputSettings
from oddwatch.daemon.pipeline.pipeline import Outcome, Pipeline
from oddwatch.daemon.pipeline.stages.assemble import Assemble
from oddwatch.daemon.pipeline.stages.join import Join
from oddwatch.daemon.pipeline.stages.stage import Snapshot
from oddwatch.daemon.settings.detection import DetectionSettings
from oddwatch.daemon.settings.join import JoinSettings
from tests.daemon.pipeline.timeline import NAMES, machine, time_of

HOUR, POLL = 3600, 10
PARTS = {"rows": 1, "tags": 6, "pair": 2, "paired tags": 6}  # the records of one poll
every_path = pytest.mark.parametrize("path", PARTS)


def pipeline_of(path, **settings):
    stages = [Assemble(InputSettings(step=timedelta(seconds=POLL)))] if "tags" in path else []
    stages += [Join(JoinSettings())] if "pair" in path else []
    feeds = ("one", "two") if "pair" in path else ("",)
    return Pipeline(DetectionSettings(**settings), stages, feeds=feeds, explain=True)


def polls(path, values, seconds, key="pump"):
    """A poll of six channels at each of the times."""
    parts = PARTS[path]
    part, width = np.tile(np.arange(parts), len(values)), 6 // parts
    time = time_of(np.repeat(seconds, parts).astype(np.int64))
    return replace(
        Batch.of([key], 0 * part, (), values.reshape(-1, width), time),
        layouts=[NAMES[first : first + width] for first in range(0, 6, width)],
        layout=part.astype(np.int32),
        feed=(2 * part // parts * ("pair" in path)).astype(np.int8),
    )


class Run:
    def __init__(self, path, **settings):
        self.path, self.pipeline, self.alerts = path, pipeline_of(path, **settings), []

    def play(self, values, seconds):
        return self.process(polls(self.path, values, seconds))

    def process(self, batch):
        self.outcome = self.pipeline.process(batch)
        self.alerts += self.outcome.alerts + self.pipeline.tick()
        return self

    @property
    def story(self):
        return [(a.kind, a.status) for a in self.alerts if a.status != "update"]

    @property
    def state(self):
        return self.pipeline.status()[0].state


def faulty(count, start):
    values = machine(0, count)
    values[start:, 0] += 12
    return values, POLL * np.arange(count)


@every_path
@pytest.mark.parametrize("strays", [1, 6])
def test_a_time_an_hour_ahead_blinds_nothing_and_is_no_silence(path, strays):
    batch = polls(path, *faulty(480, 450))
    batch.time[430 * PARTS[path] :][: min(strays, PARTS[path])] += HOUR * SECOND
    run = Run(path).process(batch)
    assert run.story == [("anomaly", "open")]
    assert run.pipeline.status()[0].last_time == batch.time[-1]


@every_path
@pytest.mark.parametrize("back", [HOUR, time_of(0) // SECOND])
def test_a_clock_set_back_shows_as_late_until_it_is_followed(path, back):
    values, seconds = faulty(500, 470)
    seconds[420:] -= back
    run = Run(path).play(values[:420], seconds[:420])
    assert run.state == "healthy"
    assert run.play(values[420:430], seconds[420:430]).state == "late"
    assert run.play(values[430:470], seconds[430:470]).state == "healthy"
    assert run.play(values[470:], seconds[470:]).story == [("anomaly", "open")]
    assert np.isfinite(run.outcome.expected).all()  # every row is whole: assembled, and paired


@every_path
@pytest.mark.parametrize("back", [4200, 500 * HOUR])
def test_no_backfill_is_long_enough_to_resolve_a_live_incident(path, back):
    values, seconds = faulty(500, 420)
    old = np.arange(min(back // POLL - 30, 5000)) * POLL + seconds[450] - back
    run = Run(path).play(values[:450], seconds[:450]).play(machine(1, len(old)), old)
    assert run.state == "incident"
    assert run.play(values[450:], seconds[450:]).story == [("anomaly", "open")]


def test_late_rows_from_within_an_incident_do_not_resolve_it():
    values, seconds = faulty(900, 420)
    run = Run("rows").play(values, seconds).play(machine(1, 400), seconds[480:880])
    assert run.story == [("anomaly", "open")]


def test_a_steady_incident_does_not_blind_a_key_whose_clock_is_set_back():
    values, seconds = machine(0, 1500), POLL * np.arange(1500)
    values[:, 5] = np.random.default_rng(0).normal(20, 1, 1500)
    values[500:, 5] = 20
    seconds[1400:] -= HOUR
    run = Run("rows").play(values, seconds)
    assert (run.story, run.pipeline.stats.late) == ([("stuck", "open")], 16)


@every_path
def test_a_clock_set_back_during_a_fault_is_followed_and_the_fault_can_end(path):
    values, seconds = faulty(800, 420)
    values[600:, 0] -= 12
    seconds[450:] -= 100 * HOUR
    run = Run(path).play(values[:600], seconds[:600])
    assert run.story == [("anomaly", "open")]
    assert np.isfinite(run.outcome.score[-50:]).all()
    assert run.pipeline.status()[0].last_time == time_of(seconds[599])
    assert run.play(values[600:], seconds[600:]).story[1:] == [("anomaly", "resolved")]


def test_a_backfill_that_passes_through_an_older_fault_resolves_nothing():
    values, seconds = faulty(450, 420)
    old = machine(1, 900)
    old[25:300, 0] += 12
    run = Run("rows").play(values, seconds).play(old, POLL * np.arange(900) - 100 * HOUR)
    assert run.story == [("anomaly", "open")]
    assert run.pipeline.stats.late == 900


def test_a_clock_that_an_incident_holds_up_is_reported_and_followed_once_accepted():
    values, seconds = faulty(540, 420)
    values[450:, 0] -= 12  # so these records might be a backfill
    run = Run("rows").play(values[:450], seconds[:450])
    for poll in range(450, 500):
        run.alerts += run.pipeline.process(
            polls("rows", values[[poll]], seconds[[poll]] - HOUR)
        ).alerts
        run.alerts += run.pipeline.tick(time_of(seconds[poll]))
    assert run.story == [("anomaly", "open"), ("silent", "open")]
    run.pipeline.accept(["pump"])
    assert run.play(values[500:], seconds[500:] - HOUR).state == "healthy"


def test_coming_back_from_a_backfill_is_no_silence():
    seconds = POLL * np.r_[1000:1400, 0:100, 1400:1450]
    assert Run("rows").play(machine(0, 550), seconds).story == []


@every_path
@pytest.mark.parametrize("early", [time_of(0) // SECOND, 100 * HOUR, -HOUR])
def test_a_wrong_first_time_or_a_long_pause_leaves_silence_watched(path, early):
    seconds = POLL * np.r_[0:400, 430:440]
    seconds[: 20 if early == 100 * HOUR else 1] -= early
    run = Run(path, warmup=350).play(machine(0, 410), seconds)
    assert run.story == [("silent", "open"), ("silent", "resolved")] * len(run.pipeline.feeds)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("path", ["rows", "tags"])
def test_a_slower_pace_is_one_notice(path, size):
    seconds = np.cumsum(np.r_[[POLL] * 400, 300 + np.random.default_rng(0).integers(-9, 9, 40)])
    values = machine(0, 440)
    run = Run(path).play(values[:400], seconds[:400])
    for start in range(400, 440, size):
        run.play(values[start : start + size], seconds[start : start + size])
    assert (run.story, run.state) == ([("silent", "open"), ("silent", "resolved")], "healthy")
    assert not any(alert.page for alert in run.alerts)


def test_two_swapped_rows_leave_a_counter_a_counter():
    values, seconds = machine(0, 900), POLL * np.arange(900)
    values[:, 5] = np.cumsum(values[:, 5])
    order = np.r_[0:500, 501, 500, 502:900]
    run = Run("rows").play(values[order], seconds[order])
    assert (run.story, run.pipeline.stats.late) == ([], 1)
    assert np.isfinite(run.outcome.score[502:]).all()


def test_rows_that_run_backwards_are_never_healthy():
    run = Run("rows").play(machine(0, 400), POLL * np.arange(400))
    for start in range(0, 500, 50):
        assert run.play(machine(1, 50), -POLL * np.arange(start, start + 50)).state == "late"


def test_tags_sent_once_after_a_pause_stand_in_the_rows_that_follow():
    run = Run("tags").play(np.ones((40, 6)), POLL * np.arange(40))
    after = polls("tags", np.full((5, 6), 2.0), 10 * HOUR + POLL * np.arange(5))
    rows = run.process(after.take((after.offset < 6) | (after.layout == 0))).outcome.batch
    assert rows.values.tolist() == [[1] * 6] * 2 + [[2] * 6] * 2


def test_a_tag_whose_clock_is_always_ahead_is_still_read():
    values = np.arange(100.0).repeat(6).reshape(-1, 6)
    batch = polls("tags", values, POLL * np.arange(100))
    batch.time[(batch.layout == 2) & (batch.offset > 6 * 30)] += HOUR * SECOND
    rows = Run("tags").process(batch).outcome.batch
    assert rows.values[:, 0].tolist() == list(range(98))
    assert (rows.values[:, 0] - rows.values[:, 2]).max() == 1


def test_a_clock_of_version_1_forgets_the_gap_since_1970():
    values, seconds = machine(0, 410), POLL * np.r_[0:400, 430:440]
    run = Run("rows").play(values[:400], seconds[:400])
    snapshot = run.pipeline.snapshot("pump")
    pace = {"records": 400, "last": time_of(3990), "usual": POLL * SECOND, "longest": time_of(0)}
    snapshot.meta["rhythms"] = [pace | {"silent": False, "excused": False}]
    run.pipeline.restore("pump", snapshot)
    assert run.play(values[400:], seconds[400:]).story[0] == ("silent", "open")


def unruly(random, path, key):
    values, seconds = faulty(900, 450)
    values[random.integers(500, 800) :, 0] -= 12
    for start in random.integers(900, size=8):
        span = slice(start, start + random.choice([1, 5, 60, 900]))
        seconds[span] += random.choice([-100 * HOUR, -HOUR, -200, -20, 200, HOUR])
    batch = polls(path, values, seconds, key)
    batch.time[random.integers(len(batch), size=8)] += HOUR * SECOND
    return batch


def results(outcomes, key):
    whole = Outcome.join(outcomes)
    own = np.array(whole.batch.keys)[whole.batch.key] == key
    alerts = [a for a in whole.alerts if a.key == key]
    return whole.batch.time[own], whole.batch.offset[own], whole.score[own], alerts


@every_path
@pytest.mark.parametrize("seed", range(2))
def test_neither_batches_nor_restarts_nor_other_keys_change_what_a_bad_clock_does(path, seed):
    random = np.random.default_rng(seed)
    own, other = unruly(random, path, "pump"), unruly(random, path, "fan")
    alone = pipeline_of(path)
    expected = results([alone.process(own)], "pump")

    mixed = Batch.join([own, other])
    order = np.argsort(mixed.offset, kind="stable")
    pipeline, outcomes = pipeline_of(path), []
    for rows in np.split(order, np.sort(random.integers(1, len(order), 30))):
        outcomes.append(pipeline.process(mixed.take(rows)))
        meta, arrays = pipeline.snapshot("pump")
        pipeline.restore("pump", Snapshot(json.loads(json.dumps(meta)), arrays))
    np.testing.assert_equal(results(outcomes, "pump"), expected)
    assert pipeline.snapshot("pump").meta["rhythms"] == alone.snapshot("pump").meta["rhythms"]
    assert np.isfinite(expected[2]).sum() > 50  # there was something to compare
