"""What becomes of a fault that stays, and what it takes to page. A record is a minute."""

import numpy as np
import pytest

from tests.daemon.pipeline.timeline import Timeline, machine, named, record_of, untidy

pytestmark = pytest.mark.parametrize("seed", range(3))
HOUR, DAY = 60, 1440


def by_minute(values, **settings):
    return Timeline(values, period=60, **settings)


def changes(run):
    """Each new kind and severity, and the reason at the end."""
    steps = [a.reason or (a.kind, a.severity) for a in run.alerts]
    return [step for before, step in zip([None, *steps], steps, strict=False) if step != before]


@pytest.mark.parametrize("start", [800, 3000])
@pytest.mark.parametrize("channel", ["coupled", "white", "wandering"])
def test_a_lasting_step_is_one_incident_until_the_channel_returns(seed, channel, start):
    values, end = machine(seed, start + 21_000), start + 20_000
    if channel != "coupled":
        values[:, 2] = machine(seed + 50, len(values), 0 if channel == "white" else 0.97)[:, 0]
    values[start:end, 2] += 8
    run = by_minute(values)
    (opened,) = run.opened
    assert named(opened)[0] == "c"
    assert run.alert[start + 20 : start + HOUR].all()
    assert not run.alert[start + 3 * DAY :].any()
    assert (run.alerts[-1].kind, run.alerts[-1].reason) == ("shift", "recovered")
    assert end < run.record(run.alerts[-1]) < end + 150


def test_a_step_that_only_the_level_shows_pages_once_and_its_end_is_no_incident(seed):
    values = machine(seed, 15_500)
    values[:, 2] = np.random.default_rng(seed).normal(size=15_500)
    values[:4000, 2] += 1000 * np.sin(np.linspace(0, 20 * np.pi, 4000))  # the model's scale
    values[14_000:14_720, 2] += 2000
    run = Timeline(values, period=10)
    assert changes(run) == [("anomaly", "warning"), ("anomaly", "critical"), "recovered"]
    assert (len(run.having(page=True)), run.record(run.alerts[-1]) // 100) == (1, 147)


def test_a_critical_fault_pages_once_and_stands_as_a_warning_after_a_day(seed):
    values = machine(seed, 5000 + 32 * DAY)
    values[5000:, 2] += 8
    run = by_minute(values)
    assert changes(run) == [
        ("anomaly", "warning"),
        ("anomaly", "critical"),
        ("shift", "warning"),
        "new_normal",
    ]
    assert len(run.having(page=True)) == 1
    assert run.alert[5000 : 5000 + DAY].all()
    assert run.record(run.alerts[-1]) == pytest.approx(5000 + 31 * DAY, abs=8 * HOUR)


@pytest.mark.parametrize(("fault", "symptom"), [("noise", "noisy"), ("step", "high")])
def test_mild_lasting_faults_are_not_absorbed_and_called_recovered(seed, fault, symptom):
    random, values = np.random.default_rng(seed), machine(seed, 25_000)
    values[:, 2] = random.normal(size=len(values))
    values[5000:, 2] += 4 * (random.normal(size=20_000) if fault == "noise" else 1)
    run = by_minute(values)
    assert len(run.opened) == 1
    assert (run.alerts[-1].kind, run.alerts[-1].status) == ("shift", "update")
    assert run.alerts[-1].channels[0].symptom == symptom
    assert symptom in run.alerts[-1].summary


@pytest.mark.parametrize(("step", "noise"), [(4, 0), (8, 0), (0, 4)])
def test_a_lasting_fault_never_seems_over_by_chance(seed, step, noise):
    for own in range(3 + 4 * seed, 7 + 4 * seed):
        random, values = np.random.default_rng(own), machine(own, 16_000)
        values[:, 2] = random.normal(size=len(values))
        values[4000:, 2] += step + noise * random.normal(size=12_000)
        run = by_minute(values)
        fault = run.having(incident=run.since(4000)[0].incident)
        assert (fault[-1].kind, fault[-1].status) == ("shift", "update")


@pytest.mark.parametrize(("channel", "fault"), [(4, "step"), (2, "noise")])
def test_a_fault_during_a_shift_is_an_incident_of_its_own(seed, channel, fault):
    values = machine(seed, 13_000)
    values[5000:, 2] += 8
    noise = np.random.default_rng(seed).normal(size=200)
    values[12_000:12_200, channel] -= 6 * (noise if fault == "noise" else 1)
    run = by_minute(values)
    shift, second = run.opened
    assert (run.record(second) // 20, named(second)[0]) == (600, "abcde"[channel])
    assert [a.incident for a in run.having(status="resolved")] == [second.incident]
    assert run.having(incident=shift.incident)[-1].kind == "shift"


def test_a_stop_during_a_gross_fault_is_not_blamed_on_a_curved_channel(seed):
    values = untidy(seed, 9000)
    values[5000:, 2] += 30
    assert [alert for alert in by_minute(values).since(5100) if named(alert) == ["f"]] == []


def test_a_shift_that_gets_much_worse_pages_again(seed):
    values = machine(seed, 13_000)
    values[5000:, 2] += 6
    values[12_000:, 2] += 50
    run = by_minute(values)
    assert len(run.opened) == 1
    assert [run.record(a) // 200 for a in run.having(page=True)] == [25, 60]


@pytest.mark.parametrize(("period", "records"), [(60, 30 * DAY), (600, 20_000)])
def test_slow_wear_escalates_with_its_size(seed, period, records):
    values = machine(seed, 10_000 + records)
    values[10_000:, 3] += np.linspace(0, 30, records)
    run = Timeline(values, period=period)
    assert changes(run)[:3] == [("drift", "info"), ("drift", "warning"), ("drift", "critical")]
    assert [(c.name, c.symptom) for c in run.alerts[0].channels] == [("d", "high")]
    assert not run.having(reason="recovered")


def test_wear_that_takes_only_days_pages_within_hours_of_reaching_its_size(seed):
    values = machine(seed, 14 * DAY)
    values[:, 3] = np.random.default_rng(seed).normal(size=len(values))
    values[10 * DAY :, 3] += np.linspace(0, 24, 4 * DAY)  # 12 deviations after two days
    assert (run := by_minute(values)).record(run.having(page=True)[0]) < 12.75 * DAY


def test_a_swing_of_some_hours_is_no_wear_to_warn_of(seed):
    values = machine(seed, 40_000)
    values[:, 3] = np.random.default_rng(seed).normal(size=40_000)
    values[30_000:33_600, 3] += 8 * np.sin(np.linspace(0, np.pi, 3600)) ** 2
    wear_alone = {"threshold": 1e6}  # an anomaly may come first, and would then stand for it
    told, with_no_wait = (
        {a.severity for a in Timeline(values, period=10, tuning=wear_alone | wait).alerts}
        for wait in ({}, {"drift_hours": 0})
    )
    assert told <= {"info"}
    assert told < with_no_wait


def test_wear_in_a_machine_that_often_stops_pages_too(seed):
    values = untidy(seed, 30_000)
    values[10_000:, 3] += np.linspace(0, 60, 20_000)
    run = by_minute(values)
    assert "d" in [named(a)[0] for a in run.having(page=True) if run.record(a) > 10_000]


@pytest.mark.parametrize(("period", "soonest", "latest"), [(1, 60, 120), (3600, 3, 8)])
def test_the_wait_for_a_page_makes_sense_at_any_pace(seed, period, soonest, latest):
    values = machine(seed, 5200)
    values[5000:, 2] += 8
    run = Timeline(values, period=period)
    (page,) = run.having(page=True)
    assert soonest <= run.record(page) - 5000 <= latest


def test_a_young_key_is_slower_to_page_and_says_that_it_is_learning(seed):
    waits = []
    for start in 400, 8000:
        values = machine(seed, start + 300)
        values[start:, 2] += 20
        run = by_minute(values)
        waits.append(run.record(run.having(page=True)[0]) - start)
        assert run.pipeline.status()[0].learning == (start == 400)
    assert waits[0] > 1.5 * waits[1]


def test_the_opening_and_the_page_show_the_channel_from_before_the_fault(seed):
    values = machine(seed, 5300)
    values[5000:, 2] += 8
    run = Timeline(values)
    shown = [a for a in run.alerts if a.evidence]
    assert shown == [*run.opened, *run.having(page=True)]
    for alert in shown:
        times, trace = alert.evidence.times, alert.evidence.channels[0]
        off = np.subtract(trace.observed, trace.expected)
        assert (trace.name, len(off)) == ("c", len(times))
        assert times[0] < alert.started <= times[-1] == alert.time
        assert (off[0], off[-1]) == pytest.approx((0, 8), abs=2)
        assert record_of(alert) >= 5000
