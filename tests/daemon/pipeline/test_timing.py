"""Faults that only the clock shows, and keys that report rarely."""

from datetime import timedelta

import numpy as np
import pytest

from tests.daemon.pipeline.timeline import Timeline, machine, named

pytestmark = pytest.mark.parametrize("seed", range(3))
DAY = 288  # records, of five minutes each
HOURS = np.arange(60 * DAY) / 12


def noisy(seed, *channels, size=0.03):
    values = np.stack(channels, axis=1)
    return values + np.random.default_rng(seed).normal(0, size, values.shape)


def daylight(hours):
    return (1 - np.cos(hours * 2 * np.pi / 24)) / 2


def test_a_night_time_value_at_noon_is_caught_after_a_few_days(seed):
    load = daylight(HOURS[: 7 * DAY])
    load[6 * DAY :] *= 1 - np.exp(-(((HOURS[:DAY] - 12) / 3) ** 2))  # it sags, with no step
    run = Timeline(noisy(seed, load), period=300)
    (opened,) = run.opened
    assert 8 < (run.record(opened) - 6 * DAY) / 12 < 13
    assert opened.channels[0].symptom == "timing"


def test_a_weekday_that_looks_like_a_weekend_is_caught_after_a_few_weeks(seed):
    hours = HOURS[: 36 * DAY]
    day = hours // 24
    load = daylight(hours) * np.where((day % 7 > 4) | (day == 30), 0.2, 1)
    run = Timeline(noisy(seed, load), period=300)
    assert [run.record(a) // DAY for a in run.since(21 * DAY)] == [30]


def test_a_schedule_that_moves_by_an_hour_is_no_incident(seed):
    hours = HOURS[: 30 * DAY]
    hours = hours - (hours > 24 * 24)
    shift = (hours % 24 > 8) & (hours % 24 < 17)
    assert Timeline(noisy(seed, shift * 1.0, daylight(hours)), period=300).since(7 * DAY) == []


def test_a_season_that_lifts_every_day_is_no_incident_and_hides_no_odd_noon(seed):
    load = daylight(HOURS)
    load[55 * DAY : 56 * DAY] *= 1 - np.exp(-(((HOURS[:DAY] - 12) / 3) ** 2))
    run = Timeline(noisy(seed, load + np.clip(HOURS / 24 - 45, 0, None) / 40), period=300)
    assert [run.record(alert) // DAY for alert in run.since(7 * DAY)] == [55]


def test_a_wild_reading_does_not_keep_the_calendar_from_following_the_season(seed):
    values = noisy(seed, daylight(HOURS) + np.clip(HOURS / 24 - 45, 0, None) / 40)
    values[50 * DAY] = 1e12
    run = Timeline(values, period=300)
    assert [run.record(alert) for alert in run.since(7 * DAY)] == [50 * DAY]


def test_a_daily_job_becomes_normal(seed):
    job = np.arange(10 * 86_400 // 10) % 8640 // 60 == 36
    run = Timeline(noisy(seed, job * 1.0), period=10)
    assert run.opened
    assert run.since(7 * 8640) == []


def test_a_broken_relation_is_caught_under_a_large_daily_swing(seed):
    sun = np.sin((HOURS[: 14 * DAY] - 6) * 2 * np.pi / 24).clip(0) * 1000
    share = np.where(abs(HOURS[: 14 * DAY] - 13 * 24 - 12) < 2.5, 0.85, 0.96)
    run = Timeline(noisy(seed, sun, sun * share, size=3), period=300)
    (opened,) = run.since(3 * DAY)
    assert 9.5 < run.record(opened) / 12 - 13 * 24 < 14.5


def compressor(seed, runs):
    on = np.concatenate([np.full(length, i % 2) for i, length in enumerate(runs)])
    return noisy(seed, on * 1.0, 2 + on * 0.5, size=0.01)


@pytest.mark.parametrize("fault", [[4, 4] * 60, [30, 400, 30]], ids=["short cycling", "long run"])
def test_starts_that_come_too_often_or_a_run_that_lasts_too_long(seed, fault):
    usual = np.random.default_rng(seed).integers(20, 40, 120)
    run = Timeline(compressor(seed, [*usual, *fault]), period=60)
    (opened,) = run.since(1000)
    assert run.record(opened) > usual.sum()
    assert run.alerts[-1].channels[0].symptom == "timing"


@pytest.mark.parametrize("a_day", [1, 4])
def test_a_key_that_reports_rarely_is_scored_within_two_weeks(seed, a_day):
    values = machine(seed, 60 * a_day, 0)[:, :1]
    values[55 * a_day :] *= 10
    run = Timeline(values, period=86_400 // a_day)
    assert np.isfinite(run.score[14 * a_day :]).all()
    assert [(run.record(a), named(a)) for a in run.opened] == [(55 * a_day, ["a"])]


@pytest.mark.parametrize("warmup", ["2d", timedelta(hours=48)])
def test_the_warm_up_may_be_a_duration(seed, warmup):
    scored = np.isfinite(Timeline(machine(seed, 3 * DAY), period=300, warmup=warmup).score)
    assert np.flatnonzero(scored).tolist() == list(range(2 * DAY, 3 * DAY))
