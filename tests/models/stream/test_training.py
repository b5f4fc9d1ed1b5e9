import threading
from pathlib import Path

import numpy as np
import pytest

from oddwatch.models.stream import calendar
from oddwatch.models.stream.bank import BLANK_FIT
from oddwatch.models.stream.defaults import HOUR
from oddwatch.models.stream.retrainer import Retrainer
from oddwatch.models.stream.sample import prepare
from oddwatch.models.stream.state import Model
from oddwatch.models.stream.training import Job, train
from oddwatch.models.stream.tuning import Tuning

TUNING = Tuning()


def job(window):
    rows, width = window.shape
    last = Model(BLANK_FIT.repeat(width), *[np.zeros(0, np.float32)] * 6)
    window = window.astype(np.float32)
    return Job(window, np.arange(rows) * HOUR, window[:0], last, True, rows, 0, 0)


def sampled(window):
    given = job(window)
    return prepare(given.window, given.time, given.accepted, given.last, 0, TUNING)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 8, 9, 17, 38, 70])
def test_a_model_does_not_depend_on_its_stack(width):
    random = np.random.default_rng(width)
    windows = random.normal(size=(7, 150, 2)) @ random.normal(size=(2, width))
    windows[random.random(windows.shape) < 0.02] = np.nan
    jobs = [job(window) for window in windows]
    models = [
        train(stack, TUNING, TUNING.record()[0], "cpu")[place].model
        for stack, place in ((jobs, 5), (jobs[5:], 0), (jobs[5:6], 0))
    ]
    assert len({b"".join(part.tobytes() for part in model) for model in models}) == 1


@pytest.mark.parametrize("whole_rows", [0, 500])
def test_gaps_follow_the_other_channels(whole_rows):
    random = np.random.default_rng(0)
    full = random.normal(size=(1000, 1)) + random.normal(size=(1000, 4)) * 0.1
    window, gappy = full.copy(), np.arange(whole_rows, 1000)
    window[gappy, gappy % 4] = np.nan
    assert (sampled(window).values.T - full)[np.isnan(window)].std() < 0.35


def test_two_states_must_go_to_and_fro():
    rows = np.arange(1000)
    switching, one_step, blips = rows // 100 % 2, rows // 500, rows % 300 == 7
    window = np.c_[switching, one_step, blips, np.sin(rows), np.ones(1000), rows * np.nan]
    window[::9] = np.nan
    fit = sampled(window).fit
    np.testing.assert_allclose(fit["on"], [0.5, *[np.nan] * 5], atol=0.01)
    assert fit["flat"].tolist() == [False] * 4 + [True, False]
    assert fit["active"].tolist() == [True] * 5 + [False]


def test_only_a_channel_that_follows_the_clock_has_bands():
    hours = np.arange(24 * 30).repeat(3)
    noise = np.random.default_rng(0).normal(size=len(hours))
    values = np.array([hours % 24, hours % 168 < 48, noise, hours * 0 + 1e5 / 3], np.float32)
    bands = calendar.fit(values, hours * HOUR, TUNING.regular)
    np.testing.assert_array_equal(bands[5].T, [[4, 6], *[[np.nan] * 2] * 3])
    np.testing.assert_array_equal(bands[24 + 48].T, [[0, 23], [0, 1], *[[np.nan] * 2] * 2])


def test_no_thread_outlives_a_retrainer_to_hang_a_fork():
    given = job(np.random.default_rng(0).normal(size=(64, 8)))
    for _ in range(20):
        before, retrainer = set(threading.enumerate()), Retrainer(Tuning(steps=1), "cpu")
        retrain = retrainer.request(given)
        retrainer.start()
        assert retrainer.result(retrain)
        (thread,) = set(threading.enumerate()) - before
        task = Path(f"/proc/self/task/{thread.native_id}")
        retrainer.close()
        assert not task.exists()
