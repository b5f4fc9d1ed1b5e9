import numpy as np
import pytest

from oddwatch.models.mmod.fit import MIN_ROWS, fit_packed
from oddwatch.models.mmod.packed import PARTS, packed_size
from oddwatch.models.mmod.score import ODD, Verdict, pair_parts, scratch_size, table_parts, verdict


def feeds(n, dx=4, dy=4, seed=0):
    """Two feeds that follow the same two causes."""
    random, mixing = np.random.default_rng(seed), np.random.default_rng(100)
    cause = random.uniform(-2, 2, (n, 2))
    return [cause @ mixing.normal(size=(2, d)) + random.normal(0, 0.05, (n, d)) for d in (dx, dy)]


def fit(x, y, rows=256, **options):
    return fit_packed(x, y, np.arange(len(x)), rows, **options)


def parts(packed, x, y):
    return table_parts(packed, x, y, np.zeros((len(x), 2), np.int64))


@pytest.mark.parametrize("seed", range(3))
def test_each_type_is_caught_and_named(seed):
    packed = fit(*feeds(2048, seed=seed))
    x, y = feeds(300, seed=9)
    bump = np.array([3.0, -3.0, 0, 0])
    assert np.mean(parts(packed, x, y).max(axis=1) > ODD) < 0.1
    for expected, pair in {
        Verdict.BOTH: (x + bump, y + bump),
        Verdict.FIRST: (x + bump, y),
        Verdict.SECOND: (x, y + bump),
        Verdict.MISMATCH: (x, np.roll(y, 1, axis=0)),
    }.items():
        found = parts(packed, *pair)
        assert np.mean(found.max(axis=1) > ODD) > 0.9
        assert np.mean([verdict(row) == expected for row in found]) > 0.9


def test_a_lasting_fault_in_the_window_does_not_explain_itself():
    x, y = feeds(1000)
    x[600:680, 0] += 2
    faulty = x[600:680] + 0.01, y[600:680]
    assert np.median(parts(fit(x, y), *faulty).max(axis=1)) > 2 * ODD
    assert np.median(parts(fit(x, y, trim=0), *faulty).max(axis=1)) < ODD


def test_a_fit_repeats_bit_for_bit_however_the_window_is_stored():
    x, y = feeds(700)
    shuffle = np.random.default_rng(0).permutation(700)
    assert fit(x, y).tobytes() == fit_packed(x[shuffle], y[shuffle], shuffle, 256).tobytes()


def test_units_do_not_matter():
    x, y = feeds(600)
    expected = parts(fit(x[:500], y[:500]), x[500:], y[500:])
    x, y = x * [1e-9, 1, 1000, 1e12], y + 1e9
    found = parts(fit(x[:500], y[:500]), x[500:], y[500:])
    assert np.quantile(np.abs(found - expected), 0.95) < 0.05


@pytest.mark.parametrize(("dx", "dy"), [(1, 1), (1, 6), (5, 1), (4, 4), (40, 25)])
@pytest.mark.parametrize("n", [MIN_ROWS, 300])
@pytest.mark.parametrize("flaw", ["none", "constant", "all constant", "copy", "coarse", "huge"])
def test_awkward_windows_give_finite_parts_within_the_stated_memory(dx, dy, n, flaw):
    x, y = feeds(n, dx, dy)
    match flaw:
        case "constant":
            x[:, 0] = 0.1
        case "all constant":
            x[:], y[:] = 0.1, 7
        case "copy":
            x[:, -1] = y[:, 0] = x[:, 0]
        case "coarse":
            x, y = np.sign(x), np.sign(y)
        case "huge":
            x[3, 0] = 1e30
    assert np.isfinite(parts(fit(x, y, 64, trim=0.5), x, y)).all()
    packed = fit(x, y, 64)
    assert len(packed) == packed_size(dx, dy, 64)
    x[0] = 1e30
    expected = parts(packed, x, y)
    assert np.isfinite(expected).all()
    assert np.median(expected.max(axis=1)) < ODD

    size, out = scratch_size(dx, dy, 64), np.zeros(PARTS, np.float32)
    scratch = np.full(size + 100, np.nan, np.float32)
    for i in 0, 1:
        pair_parts(packed, x[i], y[i], scratch, out)
        np.testing.assert_allclose(out, expected[i], rtol=1e-5, atol=1e-5)
    assert np.isnan(scratch[size:]).all()


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match="at least 32 pairs"):
        fit(*feeds(MIN_ROWS - 1))
