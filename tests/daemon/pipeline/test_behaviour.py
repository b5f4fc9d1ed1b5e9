"""The ways in which other detectors fail their users, each as a timeline over several seeds."""

from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from oddwatch.daemon.demo.simulator import Fault, Fleet
from tests.daemon.pipeline.timeline import (
    Timeline,
    batch_of,
    machine,
    named,
    record_of,
    stopped,
    untidy,
)

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_a_healthy_machine_is_quiet_and_scored_from_its_300th_record(seed):
    run = Timeline(machine(seed, 30_000))
    assert run.alerts == []
    assert np.isnan(run.score[:299]).all()
    assert np.isfinite(run.score[299:]).all()


@pytest.mark.parametrize(("channels", "noise"), [(8, 0.03), (8, 0.3), (38, 0.3)])
def test_tightly_coupled_channels_that_leave_their_range_together_are_quiet(seed, channels, noise):
    random = np.random.default_rng(seed)
    values = machine(seed, 10_000, 0.95)[:, :3] @ random.normal(size=(3, channels))
    values += noise * random.normal(size=values.shape)
    names = tuple(f"c{i:02}" for i in range(channels))
    assert Timeline().process(batch_of(values, names=names)).alerts == []


def test_a_machine_that_is_skewed_curved_and_sometimes_stopped_is_quiet_until_a_fault(seed):
    values = untidy(seed, 30_000)
    values[29_800:, 1] += 6
    run = Timeline(values)
    *others, last = run.since(10_000)
    assert (record_of(last) // 100, named(last)[0]) == (298, "b")
    assert len(others) <= 1
    assert not [a for a in run.having(page=True) if 10_000 < record_of(a) < 29_800]


def test_a_second_fault_during_the_first_is_named_in_an_update(seed):
    values = machine(seed, 5000)
    values[2000:, 0] += 6
    values[4000:, 4] -= 6
    run = Timeline(values)
    assert len(run.opened) == 1
    assert 4000 <= record_of(next(a for a in run.alerts if "e" in named(a))) < 4030
    assert set(named(run.alerts[-1])) == {"a", "e"}


@pytest.mark.parametrize("healthy", [machine, untidy])
def test_the_same_fault_three_times_is_caught_three_times(seed, healthy):
    values, starts = healthy(seed, 16_000), [10_000, 12_000, 14_000]
    for start in starts:
        values[start : start + 300, 1] += 6
    caught = [record_of(a) for a in Timeline(values).since(9000) if named(a)[0] == "b"]
    assert caught == pytest.approx(starts, abs=20)


def test_three_faults_in_a_young_key_are_all_caught(seed):
    values, starts = machine(seed, 9000), [2000, 4000, 6000]
    for start in starts:
        values[start : start + 300, 1] += 6
    assert [record_of(a) for a in Timeline(values).opened] == pytest.approx(starts, abs=10)


def test_two_spikes_two_records_apart_both_score_high(seed):
    values = machine(seed, 2000)
    values[[1500, 1502], 3] += 8
    run = Timeline(values)
    assert min(run.score[1500], run.score[1502]) > 1
    assert [a.severity for a in run.alerts] == ["warning", "warning"]


def test_channels_that_stay_in_range_but_stop_agreeing_are_one_incident(seed):
    values = machine(seed, 7000)
    values[3000:6000, 1] = machine(seed + 50, 3000)[:, 1]
    run = Timeline(values)
    assert [named(a)[0] for a in run.opened] == ["b"]
    assert run.alert[3150:6000].all()
    assert not run.alert[6400:].any()
    assert run.alerts[-1].channels[0].symptom == "unrelated"


def off_its_curve(seed):
    """A pump whose head falls with the square of its flow, until it takes another's head."""
    random, flow = np.random.default_rng(seed), np.tanh(machine(seed, 9000)[:, 0] - 20)
    values = np.c_[flow, 2 * flow + 1, -3 * flow**2] + random.normal(0, 0.02, (9000, 3))
    values[8000:8400, 2] = values[4000:4400, 2]
    return values


@pytest.mark.parametrize(("steps", "caught"), [({}, True), ({"steps": 0}, False)])
def test_only_a_trained_network_sees_a_pump_leave_its_curve(seed, steps, caught):
    run = Timeline(off_its_curve(seed), tuning=steps)
    assert (run.alert[8000:8400].mean() > 0.8) == caught
    assert not run.alert[2000:8000].any()


@pytest.mark.parametrize("warmup", [None, 2000])
def test_a_fault_in_the_warm_up_hides_no_later_one(seed, warmup):
    values, length = machine(seed, 5500), warmup or 299
    values[100 + np.arange(length // 10), 2] += 6
    for start in length + 1500, 5000:
        values[start : start + 30, 2] += 6
    run = Timeline(values, warmup=warmup)
    assert [record_of(a) for a in run.opened] == pytest.approx([length + 1500, 5000], abs=15)


@pytest.mark.parametrize(("trimmed", "caught"), [({}, True), ({"trimmed": 0}, False)])
def test_without_the_mask_a_fault_in_the_warm_up_is_learned(seed, trimmed, caught):
    values = machine(seed, 3000)
    for start in 100, 2500:
        values[start : start + 190, 2] += 2.5
    assert Timeline(values, tuning=trimmed).alert[2500:2690].any() == caught


def test_a_dirty_warm_up_hides_nothing_in_independent_channels_either(seed):
    values = np.random.default_rng(seed).normal(size=(2500, 5))
    values[100:130, 0] += 6
    values[2000:2030, 0] += 6
    assert [record_of(a) for a in Timeline(values).opened] == pytest.approx([2000], abs=15)


@pytest.mark.parametrize(("period", "warmup"), [(60, None), (500, 2500)])
def test_a_cycle_seen_during_warm_up_is_quiet_at_once(seed, period, warmup):
    spans = [(start, start + period // 3) for start in range(period // 2, 12_000, period)]
    assert Timeline(stopped(machine(seed, 12_000), *spans), warmup=warmup).alerts == []


def test_day_and_night_seen_during_warm_up_are_quiet(seed):
    sun = np.sin(np.arange(20_000) * 2 * np.pi / 1440)[:, None] * [6, 8, 0, 4, -5, 3]
    assert Timeline(machine(seed, 20_000) + sun, warmup=2000).alerts == []


@pytest.mark.parametrize("gap", [1500, 6000])
def test_irregular_stops_become_normal_and_hide_no_fault(seed, gap):
    starts = 2000 + (np.random.default_rng(seed).uniform(0.5, 1.5, 16) * gap).cumsum().astype(int)
    values = stopped(machine(seed, starts[-1] + 2000), *[(s, s + 300) for s in starts])
    values[-500:, 0] += 8
    run = Timeline(values)
    assert record_of(run.opened[0]) == starts[0]
    assert list(map(record_of, run.since(starts[8]))) == pytest.approx([len(values) - 500], abs=20)


def test_each_operating_state_has_its_own_normal(seed):
    state = np.random.default_rng(seed).integers(2, size=60).repeat(100).astype(np.int32)
    values = machine(seed, 6000) + 30 * state[:, None]
    state[5500:], values[5500:] = 1, machine(seed, 500)  # says "high", reads "low"
    run = Timeline().process(replace(batch_of(values), states=["low", "high"], state=state))
    assert [(record_of(a), a.state) for a in run.opened] == [(5500, "high")]


def test_a_constant_channel_pages_for_a_large_change_and_not_for_a_flick(seed):
    values = machine(seed, 6000)
    values[:, 5] = 5.0
    values[2000, 5], values[5000:, 5] = 5.1, 50.0
    run = Timeline(values)
    assert [(record_of(a) // 100, named(a)[0]) for a in run.opened] == [(50, "f")]
    assert run.alerts[-1].severity == "critical"


@pytest.mark.parametrize("seen_before", [[], [50, 120, 121, 200]])
def test_a_constant_channel_that_moves_by_a_step_pages_nobody(seed, seen_before):
    values = machine(seed, 6000)
    values[:, 5] = 5.0
    values[seen_before, 5] = values[3000:4000, 5] = 5.1
    assert not Timeline(values).having(severity="critical")


def test_a_channel_that_appears_later_joins_the_model(seed):
    values = machine(seed, 5000)
    values[:2000, 1] = np.nan
    values[2050:2070, 4] += 8
    values[4000:, 1] += 6
    run = Timeline(values)
    assert np.isfinite(run.score[299:]).all()
    assert [(record_of(a) // 20, named(a)[0]) for a in run.opened] == [(102, "e"), (200, "b")]


@pytest.mark.parametrize("when", [0, 100, 1000])
def test_one_value_of_1e30_harms_nothing_after_it(seed, when):
    values = machine(seed, 5000)
    values[when, 0] = 1e30
    values[4000:, 0] += 6
    run = Timeline(values)
    assert [record_of(a) // 20 for a in run.opened] == ([50, 200] if when > 299 else [200])
    assert not run.alert[1100:4000].any()
    assert np.isfinite(run.score[299:]).all()


def test_units_do_not_matter(seed):
    values = machine(seed, 5000)
    values[2000:2500, 0] += 6
    values[4000:4200, 1] -= 6
    story = Timeline(values).story()
    assert len(story) >= 4
    assert Timeline(values * [1000, 1, 1e-6, 1, 1, 1] + [0, 1e9, 0, -1e9, 0, 0]).story() == story


def test_a_counter_is_watched_by_its_rate(seed):
    values = machine(seed, 6000)
    values[5000:, 0] += 8
    values[:, 0] = 1e6 + values[:, 0].cumsum()
    values[3000:, 0] -= values[2999, 0]  # the counter is reset
    values[1000, 0] -= 100  # and one reading is a little behind
    (opened,) = Timeline(values).opened
    assert (record_of(opened) // 20, named(opened)[0]) == (250, "a")
    assert opened.channels[0].observed == pytest.approx(28, abs=4)


def test_a_bursty_channel_that_began_by_rising_is_no_counter(seed):
    values = machine(seed, 1000)
    values[:, 0] = np.r_[np.arange(40) / 40, np.random.default_rng(seed).exponential(size=960)]
    assert Timeline(values).pipeline.readings("pump")[0].observed == pytest.approx(values[-1, 0])


def test_a_daily_total_whose_reset_is_averaged_over_two_records_stays_a_counter(seed):
    values = machine(seed, 3000)
    totals = values[:, 0].reshape(-1, 100).cumsum(axis=1)
    totals[:, -1] *= 0.8
    values[:, 0] = totals.ravel()
    rate = Timeline(values[:2950]).pipeline.readings("pump")[0]
    assert (rate.name, rate.observed) == ("a", pytest.approx(20, abs=4))


def test_results_depend_neither_on_other_keys_nor_on_batch_size(seed):
    faults = [Fault("step", 1, 1500, 300), Fault("stuck", 1, 2500, 200, channel=1)]
    whole = Fleet(6, seed=seed, faults=faults).next(3000)
    together = Timeline().process(whole)
    alone, own = Timeline(), whole.take(whole.key == 1)
    cuts = np.unique([0, *np.random.default_rng(seed).integers(3000, size=40), 3000])
    for start, end in pairwise(cuts):
        alone.process(own.take(slice(start, end)))
    np.testing.assert_array_equal(alone.score, together.score[whole.key == 1])
    assert len(alone.alerts) >= 4
    assert msgspec.json.encode(alone.alerts) == msgspec.json.encode(together.having(key="pump-1"))


def long_tailed(seed, kind, records):
    random = np.random.default_rng(seed)
    if kind == "spiky":
        return random.standard_t(5, (records, 6))
    slow = machine(seed, records, 0.9) - 20
    return np.exp(0.6 * slow) if kind == "lognormal" else slow**2


@pytest.mark.parametrize("kind", ["spiky", "lognormal", "squared"])
def test_long_tails_fall_quiet_and_still_show_a_lasting_fault(seed, kind):
    values = long_tailed(seed, kind, 21_000)
    values[20_000:, 2] += 10 * values[:, 2].std()
    run = Timeline(values)
    assert len([alert for alert in run.opened if 3000 < record_of(alert) < 20_000]) <= 2
    assert run.alert[20_060:].all()
    assert named(run.opened[-1])[0] == "c"
    assert len(run.having(status="resolved")) == len(run.opened) - 1


def test_a_channel_that_an_alert_has_named_stays_named(seed):
    values = machine(seed, 6000)
    values[2000:, 0] += 8
    values[2000:2010, 4] -= 8
    values[4000:, 4] -= np.linspace(0, 8, 2000)
    run = Timeline(values)
    alerts = run.having(incident=run.opened[0].incident)
    assert len(alerts) > 1
    assert all(set(named(a)) <= set(named(later)) for a, later in pairwise(alerts))


def test_a_counter_that_turns_out_to_be_none_does_not_upset_the_channels_that_follow_it(seed):
    values = machine(seed, 4000)
    values[:, 1] = values[:, 0] + np.random.default_rng(seed).normal(0, 0.02, 4000)
    values[:, 0] = values[:, 0].cumsum()
    values[[3000, 3010, 3020, 3030, 3040, 3050], 0] -= 100
    assert Timeline(values).score[3100:3600].max() < 1
