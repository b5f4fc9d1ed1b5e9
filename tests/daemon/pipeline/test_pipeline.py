"""Controls, limits, failures and stored state."""

import json
from dataclasses import replace

import numpy as np
import pytest

from oddwatch.connectors.batch import SECOND, Batch
from oddwatch.connectors.errors import UserError
from oddwatch.daemon.pipeline.mutes import Mute
from oddwatch.daemon.pipeline.pipeline import Pipeline
from oddwatch.daemon.pipeline.stages.stage import Snapshot
from oddwatch.daemon.settings.detection import DetectionSettings
from oddwatch.models.trainer import Stack
from tests.daemon.pipeline.timeline import Timeline, batch_of, machine, named, record_of, time_of

HOUR = 3600 * SECOND


def moved(run, **settings):
    """The same timeline, carried on by another pipeline."""
    meta, arrays = run.pipeline.snapshot("pump")
    run.pipeline.close()
    run.pipeline = Pipeline(DetectionSettings(**settings))
    run.pipeline.restore("pump", Snapshot(json.loads(json.dumps(meta)), arrays))
    return run


def one_record_each(names):
    return Batch.of(
        names,
        np.arange(len(names)),
        ("a",),
        np.ones((len(names), 1)),
        np.full(len(names), time_of(0)),
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("after", [30, 1000])
def test_accept_adds_a_normal_and_keeps_the_earlier_one(seed, after):
    values = machine(seed, 40_000)
    values[3000:30_000, 0] += 10
    values[38_000:, 3] += 6
    run = Timeline(values[: 3000 + after])
    (resolved,) = run.pipeline.accept(["pump", "nobody"])
    assert (resolved.reason, resolved.incident) == ("accepted", run.opened[0].incident)
    run.play(values[3000 + after :])
    assert [record_of(a) for a in run.opened] == pytest.approx([3000, 38_000], abs=10)


def test_an_accepted_frozen_channel_stays_quiet():
    values = machine(0, 6000)
    values[2000:, 1] = 20
    run = Timeline(values[:3000])
    assert "stuck" in [a.kind for a in run.pipeline.accept(["pump"])]
    run.alerts = []
    assert run.play(values[3000:]).alerts == []


def test_a_muted_key_neither_alerts_nor_learns():
    values = machine(0, 12_000)
    values[1900:10_000, 0] += 6
    values[11_000:, 0] += 6
    run = Timeline()
    run.pipeline.set_mutes(
        [Mute("pu*", time_of(2000), time_of(10_000)), Mute("fan", 0, time_of(10**6))]
    )
    run.play(values[:5000])
    assert [key.state for key in run.pipeline.status()] == ["muted"]
    run.play(values[5000:])
    assert [record_of(a) for a in run.opened] == pytest.approx([1900, 11_000], abs=10)
    assert [(record_of(a), a.reason) for a in run.having(status="resolved")] == [(2000, "muted")]


def test_a_backlog_is_marked_and_only_what_is_still_open_is_confirmed():
    values = machine(0, 3000)
    values[1000:1200, 0] += 6
    values[2500:, 1] += 6
    run = Timeline().play(values, backlog=True)
    assert all(a.backlog for a in run.alerts)
    (update,) = run.pipeline.tick(time_of(3000))
    assert (update.status, update.backlog, update.incident) == (
        "update",
        False,
        run.opened[1].incident,
    )
    assert update.id not in [a.id for a in run.alerts]
    assert run.pipeline.tick(time_of(3001)) == []


def test_status_follows_a_key_from_warming_to_an_incident():
    values, run, seen = machine(0, 1200), Timeline(), []
    values[1000:, 0] += 9
    for part in np.split(values, [150, 900]):
        (status,) = run.play(part).pipeline.status()
        seen.append((status.state, round(status.warmed, 1)))
    assert seen == [("warming", 0.5), ("healthy", 1), ("incident", 1)]


@pytest.mark.parametrize("failure", ["raises", "not finite"])
def test_a_failed_retrain_keeps_the_old_model_and_is_counted(monkeypatch, failure):
    values = machine(0, 4000)
    values[3500:, 0] += 9
    run = Timeline(values[:2000])
    generation = run.pipeline.status()[0].generation
    weights = Stack.weights
    monkeypatch.setattr(
        Stack, "weights", lambda s: 1 / 0 if failure == "raises" else weights(s) * np.nan
    )
    run.play(values[2000:])
    assert run.pipeline.stats.retrain_failures >= 1
    assert [(record_of(a) // 10, a.generation) for a in run.opened] == [(350, generation)]


def test_late_records_are_not_learned():
    values = machine(0, 1100)
    run = Timeline(values[:1000])
    before = run.pipeline.snapshot("pump").arrays["series.0/window"]
    run.process(batch_of(values[1000:], first=500))
    assert run.pipeline.stats.late == 100
    np.testing.assert_array_equal(run.pipeline.snapshot("pump").arrays["series.0/window"], before)


def test_a_flood_of_keys_is_refused_and_expires_without_harming_an_established_one():
    run = Timeline(machine(0, 400), max_keys=10)
    outcome = run.pipeline.process(one_record_each([f"junk-{i}" for i in range(100)]))
    assert outcome.refused == [(row, "too_many_keys") for row in range(9, 100)]
    assert run.pipeline.stats.refused == {"too_many_keys": 91}
    for now in time_of(400), time_of(400) + 2 * HOUR:
        run.pipeline.tick(now)
    assert [key.key for key in run.pipeline.status()] == ["pump"]


def test_too_many_channels_or_states_are_refused():
    wide = batch_of(np.ones((2, 1025)), names=tuple(f"c{i:04}" for i in range(1025)))
    assert Timeline().pipeline.process(wide).refused == [
        (0, "too_many_channels"),
        (1, "too_many_channels"),
    ]
    states = replace(
        batch_of(np.ones((17, 2))), states=list("abcdefghijklmnopq"), state=np.arange(17)
    )
    assert Timeline().pipeline.process(states).refused == [(16, "too_many_states")]


def test_an_established_key_ends_only_if_the_user_says_so():
    values = machine(0, 1200)
    values[1000:, 0] += 9
    kept, expiring = Timeline(values).pipeline, Timeline(values, expire_after=7200).pipeline
    for pipeline in kept, expiring:
        pipeline.tick(time_of(1200))
    assert kept.tick(time_of(1200) + 10_000 * HOUR) == []
    assert [a.reason for a in expiring.tick(time_of(1200) + 3 * HOUR)] == ["expired"]
    assert [a.reason for a in kept.retire(["pump"])] == ["retired"]
    assert kept.status() == expiring.status() == []
    assert kept.take_changed() == {"pump"}
    assert kept.snapshot("pump") is None


@pytest.mark.parametrize("seed", range(4))
def test_a_key_restored_at_any_record_goes_on_as_if_it_had_not_moved(seed):
    random, values = np.random.default_rng(seed), machine(seed, 9000)
    values[:1500, 5] = np.nan
    for start in range(2500, 8000, 1000):
        values[start : start + 200, 0] += 8
    values[8200:8500, 2] = 20
    run = Timeline()
    for part in np.split(values, np.unique([1, 285, *random.integers(1, 9000, 60)])):
        moved(run.play(part))
    whole = Timeline(values)
    np.testing.assert_array_equal(run.score, whole.score)
    assert run.alerts == whole.alerts
    assert whole.having(page=True)


@pytest.mark.parametrize("settings", [{"window": 512}, {"window": 8192}, {"sensitivity": 0.9}])
def test_another_window_or_sensitivity_keeps_what_was_learned(settings):
    values = machine(0, 12_000)
    values[3050:3100, 0] += 9
    values[11_000:, 1] += 9
    run = moved(Timeline(values[:3000]), **settings).play(values[3000:])
    assert np.isfinite(run.score[299:]).all()
    assert [(record_of(a) // 10, named(a)[0]) for a in run.opened] == [(305, "a"), (1100, "b")]
    assert run.pipeline.stats.retrains > run.pipeline.stats.retrain_failures == 0


def test_state_from_another_kind_of_input_is_refused_with_advice():
    snapshot = Timeline(machine(0, 400)).pipeline.snapshot("pump")
    with pytest.raises(UserError, match=r"one topic.*a pair of topics.*--group"):
        Pipeline(DetectionSettings(), feeds=("a", "b")).restore("pump", snapshot)


@pytest.mark.parametrize("seed", range(6))
def test_every_incident_opens_once_and_resolves_last_whatever_arrives(seed):
    random, values = np.random.default_rng(seed), machine(seed, 8000)
    for _ in range(25):
        start, length, channel = random.integers(8000), random.integers(1, 300), random.integers(6)
        values[start : start + length, channel] = random.choice(
            [np.nan, np.inf, 0, 20, 1e30, -1e300]
        )
    run = Timeline()
    run.pipeline.set_mutes([Mute("*", time_of(4000), time_of(4200))])
    for part in np.array_split(values, 20):
        run.play(part)
        run.alerts += run.pipeline.accept(["pump"] * (random.random() < 0.15))
    run.alerts += run.pipeline.retire(["pump"])
    assert len({a.id for a in run.alerts}) == len(run.alerts) > 0
    for opened in run.opened:
        first, *middle, last = [a.status for a in run.having(incident=opened.incident)]
        assert (first, set(middle) - {"update"}, last) == ("open", set(), "resolved")
    assert np.isfinite(run.score[4200:]).all()
    assert run.pipeline.stats.retrain_failures == 0


def test_a_device_that_cannot_train_is_refused_at_the_start():
    with pytest.raises(UserError, match="--device gpu7 cannot be used"):
        Pipeline(DetectionSettings(device="gpu7"))


def test_keys_may_each_have_their_own_channels_and_gain_more():
    run, values = Timeline(), machine(0, 1200)
    values[1000:, 1] += 9
    for width in range(2, 7):
        part = values[(width - 2) * 10 : (width - 1) * 10 if width < 6 else None, :width]
        for key in "xyz":
            names = tuple(key + name for name in "abcdef")
            run.process(batch_of(part, (width - 2) * 10, key, names))
    assert [(a.key, named(a)[0]) for a in run.opened] == [("x", "xb"), ("y", "yb"), ("z", "zb")]


def test_a_shift_that_one_reading_hides_is_reported_by_its_mean():
    values = np.random.default_rng(0).normal(20, 1, (2000, 3))
    values[1500:, 0] += np.tile([8.0, 0.0], 250)
    values[1501::2, 0] = 20
    run = Timeline(values, period=60)
    assert len(run.alerts) >= 2
    assert all(a.channels[0].observed > a.channels[0].expected + 0.5 for a in run.alerts)
