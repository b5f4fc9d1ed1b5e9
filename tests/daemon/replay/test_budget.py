import pytest

from oddwatch.daemon.replay.budget import MAX_TRIALS, near, search


def searched(curve, wanted):
    trials = []

    def count_at(sensitivity):
        trials.append(sensitivity)
        return curve(sensitivity)

    return search(count_at, 1.0, count_at(1.0), wanted), len(trials)


@pytest.mark.parametrize("wanted", [1, 5, 20, 60, 400, 3000])
def test_a_steep_tail_over_a_few_real_faults_takes_few_trials(wanted):
    def curve(sensitivity):
        return round(10 * sensitivity + sensitivity**12)

    found, trials = searched(curve, wanted)
    assert near(curve(found), wanted)
    assert trials <= 6


def test_a_start_that_fits_is_kept():
    assert searched(lambda _: 21, 20) == (1.0, 1)


@pytest.mark.parametrize("wanted", [0, 50])
def test_a_count_that_nothing_changes_keeps_the_start(wanted):
    found, trials = searched(lambda _: 7, wanted)
    assert found == 1.0
    assert trials <= MAX_TRIALS


def test_the_search_stays_below_where_incidents_merge():
    found, _ = searched(lambda s: round(10 * s**4) if s < 3 else 5, 100)
    assert found == pytest.approx(1.78, abs=0.05)
