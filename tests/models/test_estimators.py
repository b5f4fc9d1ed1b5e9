import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils import estimator_checks

from oddwatch.models.l0ae import L0AE
from oddwatch.models.mmod.estimator import MMOD


def table(rows=400, columns=8, seed=0):
    random = np.random.default_rng(seed)
    clean = random.uniform(-1, 1, (rows, 2)) @ np.random.default_rng(9).normal(size=(2, columns))
    return clean + random.normal(0, 0.03, clean.shape)


def inputs(estimator, values):
    """The arguments of `fit`, as data frames."""
    frame = pd.DataFrame(values, columns=list("abcdefgh"))
    return [frame] if isinstance(estimator, L0AE) else [frame.iloc[:, :4], frame.iloc[:, 4:]]


@pytest.fixture(params=[L0AE(steps=50), MMOD()], ids=repr)
def estimator(request):
    return clone(request.param)


@estimator_checks.parametrize_with_checks([L0AE(steps=5, members=2)])
def test_l0ae_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    # The others fit fewer rows than MMOD needs, or score without a second feed.
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_fit_check_is_fitted",
        "check_n_features_in",
        "check_fit1d",
        "check_fit2d_1sample",
        "check_complex_data",
        "check_estimators_empty_data_messages",
    ],
)
def test_mmod_passes_scikit_learns_checks(check):
    getattr(estimator_checks, check)("MMOD", MMOD())


def test_a_saved_estimator_scores_the_same_and_knows_its_columns(estimator, tmp_path):
    data = inputs(estimator, table())
    estimator.set_params(seed=np.int64(3)).fit(*data).save(tmp_path / "model")
    loaded = type(estimator).load(tmp_path / "model")
    assert loaded.get_params() == estimator.get_params()
    assert np.array_equal(loaded.decision_function(*data), estimator.decision_function(*data))
    with pytest.raises(ValueError, match=r"feature names|columns"):
        loaded.decision_function(*data[:-1], data[-1].iloc[:, ::-1])


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "model"
    MMOD().fit(*inputs(MMOD(), table())).save(path)
    with pytest.raises(ValueError, match="holds MMOD, not L0AE"):
        L0AE.load(path)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="not a saved"):
        MMOD.load(path)
    save_file({}, path, {"oddwatch": json.dumps({"version": 2})})
    with pytest.raises(ValueError, match="newer oddwatch"):
        MMOD.load(path)


def test_a_damaged_mmod_is_refused_before_it_is_read():
    data = inputs(MMOD(), table())
    model = MMOD().fit(*data)
    model.packed_ = model.packed_[:100]
    with pytest.raises(ValueError, match="not a whole MMOD"):
        model.decision_function(*data)


def test_the_seed_decides_the_result(estimator):
    data = inputs(estimator, table())
    a, b, c = (estimator.set_params(seed=s).fit(*data).decision_function(*data) for s in (1, 1, 2))
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_bad_input_is_named(estimator):
    values = table()
    with pytest.raises(NotFittedError):
        estimator.decision_function(*inputs(estimator, values))
    with pytest.raises(ValueError, match="trim must be"):
        clone(estimator).set_params(trim=1).fit(*inputs(estimator, values))
    values[3, 7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        estimator.fit(*inputs(estimator, values))


def test_a_huge_value_or_a_constant_column_that_moves_scores_highest(estimator):
    values = table()
    values[:, 0] = 0.1
    estimator.fit(*inputs(estimator, values))
    values[5, 6], values[9, 0] = 1e300, 50
    scores = estimator.decision_function(*inputs(estimator, values))
    assert np.isfinite(scores).all()
    assert np.argsort(-scores)[:2].tolist() == [5, 9]


def test_trimming_keeps_a_cluster_of_outliers_from_being_learned():
    X, odd = table(1000, 12), np.arange(1000) < 100
    X[odd] = np.random.default_rng(0).normal(X.std(axis=0) * 2, 0.03, (100, 12))
    trimmed, plain = (L0AE(trim, steps=400).fit(X).decision_function(X) for trim in (0.3, 0))
    assert roc_auc_score(odd, trimmed) > 0.99
    assert roc_auc_score(odd, plain) < 0.95


def test_the_element_mask_finds_the_bad_cell_when_every_row_has_one():
    X = table(600, 30)
    bad = np.random.default_rng(1).integers(30, size=600)
    X[np.arange(600), bad] += 3
    model = L0AE(trim=0.1, mask="element", whiten=False, members=1).fit(X)
    cells = model.element_scores(X)
    assert np.mean(cells.argmax(axis=1) == bad) > 0.98
    np.testing.assert_allclose(cells.sum(axis=1), model.decision_function(X), rtol=1e-5)


def test_a_lone_column_is_judged_by_its_distance_from_the_bulk():
    X = np.random.default_rng(0).normal(size=(300, 1))
    scores = L0AE(steps=100).fit(X).decision_function([[0], [-3], [6]])
    assert scores[0] < scores[1] < scores[2]


def test_mmod_scores_its_own_rows_as_it_scores_new_ones():
    seen, unseen = (inputs(MMOD(), table(seed=seed)) for seed in (0, 1))
    model = MMOD().fit(*seen)
    own, new = (np.median(model.parts(*data), axis=0) for data in (seen, unseen))
    np.testing.assert_allclose(own, new, atol=0.4)


def test_mmod_uses_time_to_leave_out_a_lasting_fault():
    values = table(1000)
    values[500:580, 0] += 2
    X, Y = inputs(MMOD(), values)
    model = MMOD().fit(X, Y, time=pd.date_range("2024-01-01", periods=1000, freq="s"))
    assert set(model.verdicts(X[500:580], Y[500:580])) == {"first"}
