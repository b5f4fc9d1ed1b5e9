"""When the detector asks for more evidence: of smooth young channels, after a pause, and of a key
that is often surprised."""

import numpy as np
import pytest

from tests.daemon.pipeline.timeline import Timeline, batch_of, machine, named, record_of


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


def wandering(seed, records):
    """Four temperatures that each drift at random, and so keep finding new ground."""
    return np.random.default_rng(seed).normal(size=(records, 4)).cumsum(axis=0)


def test_young_channels_that_wander_out_of_their_range_are_quiet(seed):
    values = wandering(seed, 3000)
    values[600:, 0] += np.linspace(0, 2400, 2400) * 0.2  # it sets off in earnest
    assert Timeline(values).alerts == []


def test_a_small_lasting_step_in_a_young_steady_channel_is_caught(seed):
    values = np.c_[wandering(seed, 900), np.random.default_rng(seed + 50).normal(size=900)]
    values[600:, 4] -= 2.5
    (opened,) = Timeline(values).opened
    assert (named(opened), opened.channels[0].symptom) == (["e"], "low")
    assert 600 < record_of(opened) < 700


@pytest.mark.parametrize(("pause", "caught"), [(600, True), (600_000, False)])
def test_only_a_pause_that_is_long_beside_its_life_makes_a_key_young_again(seed, pause, caught):
    values = machine(seed, 12_000)
    values[6000:, 2] += 1
    values[11_000:, 4] += 2
    run = Timeline(values[:6000]).process(batch_of(values[6000:], 6000 + pause))
    opened = [(record_of(a) - pause) // 200 for a in run.having(status="open", kind="anomaly")]
    assert opened == ([30, 55] if caught else [55])


def test_a_machine_that_keeps_changing_is_seldom_in_alert_and_still_tells_of_a_gross_fault(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(12_000, 8))
    for start in range(500, 11_000, 250):
        values[start:, random.integers(8)] += random.choice([-1, 1]) * random.lognormal(1.5, 0.7)
    values[11_500:, 3] += 500
    run = Timeline(values, period=60)
    assert run.alert[4000:11_500].mean() < 0.06
    assert [run.record(a) for a in run.since(11_400) if named(a)[0] == "d"] == [11_500]


def test_a_restless_channel_counts_for_less_and_a_fault_in_another_is_still_caught():
    notices = {"damped": 0, "undamped": 0}
    for seed in range(6):
        random, values = np.random.default_rng(seed), machine(seed, 12_000)
        values[:, 5] = random.normal(size=12_000)
        for start in range(400, 10_000, 1000):
            values[start : start + 300, 5] += random.choice([-3, 3]) * 1.5 ** (start / 1000)
        values[11_500:, 1] += 1.2
        run = Timeline(values)
        assert [named(alert)[0] for alert in run.since(11_500)] == ["b"]
        notices["damped"] += len(run.opened)
        notices["undamped"] += len(Timeline(values, tuning={"channel_surprise": 0}).opened)
    assert notices["damped"] < notices["undamped"]


def test_a_huge_spike_does_not_hide_a_fault_soon_after_it(seed):
    values = machine(seed, 6000)
    values[5000, 0] = 1e9
    values[5300:, 3] += 3
    assert [record_of(a) // 100 for a in Timeline(values).opened] == [50, 53]


def test_a_machine_that_reports_only_during_its_shift_grows_up(seed):
    values, run = machine(seed, 20 * 480), Timeline(period=60)
    values[-440:, 2] += 1
    for day in range(20):
        run.process(batch_of(values[480 * day :][:480], 1440 * day, period=60))
    opened = run.having(status="open", kind="anomaly")
    assert [(run.record(a) // 1440, named(a)) for a in opened] == [(19, ["c"])]
    assert not run.pipeline.status()[0].learning
