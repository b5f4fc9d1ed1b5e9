"""MMOD for tables."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from oddwatch.models.mmod.fit import ITERATIONS, MIN_ROWS, TRIM, fit_packed
from oddwatch.models.mmod.packed import check_packed
from oddwatch.models.mmod.score import own_references, table_parts, verdict
from oddwatch.models.mmod.solver import Matrix
from oddwatch.models.saving import SavableEstimator


class MMOD(SavableEstimator):
    """Finds outliers in pairs: row `i` of X and row `i` of Y describe the same thing.

    Scores are robust z-scores, and higher is odder. The training rows need not be clean.

    Args:
        trim: The largest share of the training rows to leave out as outliers, up to 0.5.
        references: The most rows to keep, from 32 to 8,192. Time to score grows with it, and
            twice as many are sampled for the fit.
        iterations: Rounds of the paper's solver, after the closed form.
        seed: Seeds the sample of the rows.

    >>> random = np.random.default_rng(0)
    >>> load = random.uniform(0, 1, (500, 1))
    >>> X = load * [50, 3] + random.normal(0, 0.05, (500, 2))
    >>> Y = load * [9, 2] + random.normal(0, 0.05, (500, 2))
    >>> model = MMOD(seed=0).fit(X, Y)
    >>> (model.decision_function([[10, 0.6]] * 2, [[1.8, 0.4], [7.2, 1.6]]) > 3.5).tolist()
    [False, True]
    >>> model.verdicts([[10, 0.6]], [[7.2, 1.6]]).tolist()
    ['mismatch']
    """

    def __init__(
        self,
        *,
        trim: float = TRIM,
        references: int = 2048,
        iterations: int = ITERATIONS,
        seed: int = 0,
    ) -> None:
        self.trim = trim
        self.references = references
        self.iterations = iterations
        self.seed = seed

    def fit(self, X: ArrayLike, Y: ArrayLike, *, time: ArrayLike | None = None) -> Self:
        """Learn from pairs. Give a series its `time`, or a lasting fault passes as normal."""
        x, y = self._validated(X, Y, reset=True)
        check_consistent_length(x, time)
        order = np.random.default_rng(self.seed).permutation(len(x)) if time is None else time
        self.packed_ = fit_packed(
            x,
            y,
            np.asarray(order),
            min(self.references, max(len(x), MIN_ROWS)),
            trim=self.trim,
            iterations=self.iterations,
            still_step=1.0,
        )
        return self

    def decision_function(self, X: ArrayLike, Y: ArrayLike) -> Matrix:
        """One score a pair: the largest of its parts."""
        return self.parts(X, Y).max(axis=1)

    def parts(self, X: ArrayLike, Y: ArrayLike) -> Matrix:
        """Four scores a pair: X alone, Y alone, each rebuilt from the other, and their distance.

        A training row is not allowed to be its own neighbour.
        """
        check_is_fitted(self)
        x, y = self._validated(X, Y, reset=False)
        check_packed(self.packed_, x.shape[1], y.shape[1])
        return table_parts(self.packed_, x, y, own_references(self.packed_, x, y)).astype(float)

    def verdicts(self, X: ArrayLike, Y: ArrayLike) -> NDArray[np.str_]:
        """What is wrong with each pair, if it is odd: "both", "first", "second" or "mismatch"."""
        return np.array([verdict(parts).name.lower() for parts in self.parts(X, Y)])

    def _validated(self, X: ArrayLike, Y: ArrayLike, reset: bool) -> tuple[Matrix, Matrix]:
        x = validate_data(self, X, reset=reset, dtype=np.float64, order="C")
        y = check_array(Y, dtype=np.float64, order="C", ensure_2d=False, input_name="Y")
        y = y.reshape(len(y), -1)
        check_consistent_length(x, y)
        names = [str(name) for name in getattr(Y, "columns", ())]
        if reset:
            self.n_features_y_, self.feature_names_y_ = y.shape[1], np.array(names, object)
        elif y.shape[1] != self.n_features_y_:
            raise ValueError(f"Y has {y.shape[1]} features, but MMOD expects {self.n_features_y_}.")
        elif names and len(self.feature_names_y_) and names != list(self.feature_names_y_):
            raise ValueError(f"Y's columns must be those of the fit: {self.feature_names_y_}.")
        return x, y

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
