"""What a user might run instead. Each takes rows and a warm-up length, and gives a score a row."""

import numpy as np
from pysad.models import LODA
from river import anomaly, preprocessing


def half_space_trees(rows: np.ndarray, _: int) -> np.ndarray:
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    scores = []
    for row in rows.tolist():
        x = dict(enumerate(row))
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores)


def loda(rows: np.ndarray, warmup: int) -> np.ndarray:
    model = LODA(random_state=0)
    return np.array([model.fit_score_partial(row) for row in _standard(rows, warmup)])


def mahalanobis(rows: np.ndarray, warmup: int) -> np.ndarray:
    """Frozen at the end of the warm-up."""
    z = _standard(rows, warmup)
    precision = np.linalg.inv(z[:warmup].T @ z[:warmup] / warmup + 1e-3 * np.eye(z.shape[1]))
    return np.sqrt((z @ precision * z).sum(axis=1))


def _standard(rows: np.ndarray, warmup: int) -> np.ndarray:
    deviation = rows[:warmup].std(axis=0)
    return (rows - rows[:warmup].mean(axis=0)) / np.where(deviation > 1e-12, deviation, 1)


PEERS = {"river HalfSpaceTrees": half_space_trees, "PySAD LODA": loda, "Mahalanobis": mahalanobis}
