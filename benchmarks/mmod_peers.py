"""What MMOD is compared with. Each takes training pairs and gives a function that scores pairs."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from oddwatch.models.mmod.estimator import MMOD
from oddwatch.models.mmod.fit import shared_space, whitener
from oddwatch.models.mmod.packed import DIRECTIONS, NEIGHBOURS
from oddwatch.models.mmod.solver import Matrix, Moments, Solution, curvilinear_step

Scorer = Callable[[Matrix, Matrix], Matrix]
Method = Callable[[Matrix, Matrix], Scorer]


def mmod(**parameters: float) -> Method:
    return lambda x, y: MMOD(**parameters).fit(x, y).decision_function


def unit_length(rows: Matrix) -> Matrix:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def affine_weights(x: Matrix, y: Matrix) -> Callable[[Matrix], Matrix]:
    """Equation 4 as printed, giving W for suspects. M is 0, which is where its minimum lies."""
    x, y, k = unit_length(x), unit_length(y), min(DIRECTIONS, x.shape[1], y.shape[1])
    random = np.random.default_rng(0)
    A, B = (np.linalg.qr(random.normal(size=(feed.shape[1], k)))[0] for feed in (x, y))
    moments, solution = Moments(x.T @ x, y.T @ y, x.T @ y), Solution(A, B, np.zeros((k, k)))
    for _ in range(100):
        solution = curvilinear_step(moments, solution)
    inverse = np.linalg.pinv(y @ solution.B)
    return lambda suspects: unit_length(suspects) @ solution.A @ inverse


def as_printed(x: Matrix, y: Matrix) -> Scorer:
    """The paper flags any negative weight; the score is how much negative weight there is."""
    weights = affine_weights(x, y)
    return lambda x, _: np.maximum(-weights(x), 0).sum(axis=1)


def cca(x: Matrix, y: Matrix) -> Scorer:
    """The Mahalanobis distance between the two feeds' canonical variates."""
    scale_x, scale_y = StandardScaler().fit(x).transform, StandardScaler().fit(y).transform
    white_x, white_y = whitener(scale_x(x)), whitener(scale_y(y))
    A, B, _ = shared_space(scale_x(x) @ white_x, scale_y(y) @ white_y, iterations=0)

    def apart(x: Matrix, y: Matrix) -> Matrix:
        return scale_x(x) @ white_x @ A - scale_y(y) @ white_y @ B

    metric = np.linalg.inv(np.cov(apart(x, y).T))
    return lambda x, y: np.sum(apart(x, y) @ metric * apart(x, y), axis=1)


def knn(x: Matrix, y: Matrix) -> Scorer:
    scale = StandardScaler().fit(np.hstack([x, y])).transform
    index = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(scale(np.hstack([x, y])))
    return lambda x, y: index.kneighbors(scale(np.hstack([x, y])))[0][:, -1]


def isolation_forest(x: Matrix, y: Matrix) -> Scorer:
    forest = IsolationForest(random_state=0).fit(np.hstack([x, y]))
    return lambda x, y: -forest.score_samples(np.hstack([x, y]))


def distance_from_mean(x: Matrix, y: Matrix) -> Scorer:
    mean = np.hstack([x, y]).mean(axis=0)
    return lambda x, y: np.linalg.norm(np.hstack([x, y]) - mean, axis=1)
