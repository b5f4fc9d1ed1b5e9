from itertools import pairwise

import numpy as np
import pytest

from oddwatch.models.mmod import solver
from oddwatch.models.mmod.fit import shared_space
from oddwatch.models.mmod.solver import Moments, Solution


def problem(seed, dx=7, dy=5, k=3):
    random = np.random.default_rng(seed)
    cause = random.normal(size=(200, 3))
    a, b = (cause @ random.normal(size=(3, d)) + random.normal(size=(200, d)) for d in (dx, dy))
    A, B = (np.linalg.qr(random.normal(size=(d, k)))[0] for d in (dx, dy))
    start = Solution(A, B, solver.project(random.normal(size=(k, k))))
    return a, b, Moments(a.T @ a / 200, b.T @ b / 200, a.T @ b / 200), start


def test_the_objective_is_equation_4():
    a, b, moments, (A, B, M) = problem(0)
    printed = np.sum((a @ A @ M @ B.T @ b.T) ** 2) / 200**2 + np.sum((a @ A - b @ B) ** 2) / 200
    assert solver.objective(moments, Solution(A, B, M)) == pytest.approx(printed)


def test_gradients_match_finite_differences():
    *_, moments, at = problem(1)
    for name, gradient in zip("AB", solver.gradients(moments, at), strict=True):
        step = 1e-6 * np.random.default_rng(0).normal(size=gradient.shape)
        up, down = (at._replace(**{name: getattr(at, name) + s}) for s in (step, -step))
        change = solver.objective(moments, up) - solver.objective(moments, down)
        assert change == pytest.approx(2 * np.sum(gradient * step), rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("start", ["random", "closed form"])
def test_every_step_is_feasible_and_the_objective_never_rises(seed, start):
    a, b, moments, at = problem(seed)
    at = at if start == "random" else shared_space(a, b, iterations=0)
    values = [solver.objective(moments, at)]
    for step in [solver.curvilinear_step, solver.descend_metric] * 15:
        at = step(moments, at)
        values.append(solver.objective(moments, at))
        for frame in at.A, at.B:
            np.testing.assert_allclose(frame.T @ frame, np.eye(len(at.M)), atol=1e-9)
        assert np.linalg.eigvalsh(at.M).min() > -1e-12
        assert np.trace(at.M) == pytest.approx(1)
    assert all(after <= before for before, after in pairwise(values))
    assert values[-1] < 0.95 * values[0]


def test_the_closed_form_is_what_the_search_finds_on_white_feeds():
    a, b, _, at = problem(2, dx=20, dy=18, k=16)
    a, b = (np.linalg.qr(feed)[0] * np.sqrt(200) for feed in (a, b))
    moments = Moments(np.eye(20), np.eye(18), a.T @ b / 200)
    for _ in range(300):
        at = solver.iterate(moments, at)
    closed = solver.objective(moments, shared_space(a, b, iterations=0)._replace(M=at.M))
    assert closed <= solver.objective(moments, at) < closed * 1.02


def test_the_projection_is_the_nearest_feasible_metric():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(4, 4))
    distance = np.linalg.norm(solver.project(matrix) - matrix)
    for _ in range(200):
        root = random.normal(size=(4, random.integers(1, 5)))
        assert distance <= np.linalg.norm(root @ root.T / np.sum(root**2) - matrix)
