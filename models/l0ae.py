"""L0-AE for tables: an ensemble of autoencoders, trained as one stack."""

import math
from collections.abc import Iterator
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from oddwatch.models.network import Network
from oddwatch.models.saving import SavableEstimator
from oddwatch.models.trainer import MaskForm, Plan, Stack, top_k_mask

Matrix = NDArray[np.float64]
Scores = NDArray[np.float32]

BATCH = 128
RATE = 0.01
MASKS = 16
"""Times in a fit that the mask is recomputed. Each costs a pass over all the rows."""

SPAN = 3
"""Standard deviations that are scaled to 1. The paper scales by the range, which outliers set."""

FAR = 1e6
"""Scaled values are held to this, so that their squares stay finite."""

WIDE = 64
"""The hidden width for four columns or fewer, where the paper's formula leaves no room to bend."""

RIDGE = 0.02
"""The share of the mean residual variance that is added to every direction's."""

MIN_VARIANCE = 1e-12
CHUNK = 4096


class L0AE(SavableEstimator):
    """Finds outliers with autoencoders that leave the worst-fitting rows out of their loss.

    Scores are higher for odder rows. The training rows need not be clean.

    Args:
        trim: The share that is left out, the paper's C_p. Set it above the share of outliers.
        mask: "row" leaves out whole rows. "element" leaves out single cells, which suits tables
            where many rows have one bad value.
        whiten: Measure a residual against the covariance of the residuals that were kept.
            False gives the paper's plain squared error.
        members: Autoencoders whose scores are pooled by their geometric mean.
        hidden: The width of the hidden layers; by default the root of the number of columns.
        code: The width of the bottleneck; by default the fourth root.
        steps: Steps of Adam, of 128 rows each.
        max_rows: A longer table is sampled down to this many rows for the fit.
        device: The torch device that trains and scores.
        seed: Seeds the sample, the weights and the batches.

    >>> random = np.random.default_rng(0)
    >>> X = random.uniform(0, 1, (500, 1)) * [1, 2, 3, 4, 5] + random.normal(0, 0.01, (500, 5))
    >>> X[7, 2] += 1
    >>> model = L0AE(trim=0.3, seed=0).fit(X)
    >>> int(model.decision_function(X).argmax()), int(model.element_scores(X)[7].argmax())
    (7, 2)
    """

    def __init__(
        self,
        trim: float = 0.3,
        *,
        mask: MaskForm = "row",
        whiten: bool = True,
        members: int = 6,
        hidden: int | None = None,
        code: int | None = None,
        steps: int = 1000,
        max_rows: int = 4096,
        device: str = "cpu",
        seed: int = 0,
    ) -> None:
        self.trim = trim
        self.mask = mask
        self.whiten = whiten
        self.members = members
        self.hidden = hidden
        self.code = code
        self.steps = steps
        self.max_rows = max_rows
        self.device = device
        self.seed = seed

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Learn what the bulk of the rows looks like. `y` is ignored."""
        self._check_parameters()
        table = validate_data(self, X, dtype=np.float64)
        random = np.random.default_rng(self.seed)
        sample = table[random.permutation(len(table))[: self.max_rows]]
        self.centre_ = np.median(sample, axis=0)
        self.scale_ = np.where(np.ptp(table, axis=0) > 0, SPAN * table.std(axis=0), 1)

        network = self._network(table.shape[1])
        seed, *seeds = random.integers(2**32, size=1 + self.members).tolist()
        weights = np.stack([network.initial(member) for member in seeds])
        if network.inputs == 1:
            # Any bottleneck would copy a lone column. From zero only the output's bias can learn.
            weights[:] = 0
        stack = Stack(network, weights, self.device)
        rows = self._stacked(stack, sample, self.members)
        every = math.ceil(self.steps / MASKS)
        plan = Plan(
            self.steps, BATCH, RATE, self.trim, self.mask, seed, mask_every=every, anneal=True
        )
        stack.train(rows, plan)

        self.layers_, self.weights_ = np.array(network), stack.weights()
        error = stack.error(rows)
        kept = (error * top_k_mask(error, self.trim, self.mask)).cpu().numpy().astype(np.float64)
        covariance = kept.mT @ kept / (len(sample) * (1 - self.trim))
        ridge = RIDGE * np.trace(covariance, axis1=1, axis2=2) / network.inputs + MIN_VARIANCE
        self.precision_ = np.linalg.inv(covariance + ridge[:, None, None] * np.eye(network.inputs))
        return self

    def decision_function(self, X: ArrayLike) -> Scores:
        """One score a row: its squared residual (equation 23)."""
        scores = [
            _pooled(np.sum((error @ self.precision_ if self.whiten else error) * error, axis=2))
            for error in self._errors(X)
        ]
        return np.concatenate(scores)

    def element_scores(self, X: ArrayLike) -> Scores:
        """One score a cell: its squared error in scaled units (equation 19)."""
        return np.concatenate([_pooled(error * error) for error in self._errors(X)])

    def _errors(self, X: ArrayLike) -> Iterator[Matrix]:
        """Residuals shaped (members, rows, columns), a few rows at a time."""
        check_is_fitted(self)
        table = validate_data(self, X, dtype=np.float64, reset=False)
        stack = Stack(Network(*self.layers_.tolist()), self.weights_, self.device)
        for start in range(0, len(table), CHUNK):
            rows = self._stacked(stack, table[start : start + CHUNK], len(self.weights_))
            yield stack.error(rows).cpu().numpy().astype(np.float64)

    def _stacked(self, stack: Stack, table: Matrix, members: int) -> Tensor:
        scaled = np.clip((table - self.centre_) / self.scale_, -FAR, FAR)
        return stack.tensor(scaled.astype(np.float32, order="C")).repeat(members, 1, 1)

    def _network(self, columns: int) -> Network:
        """The paper's sizes (section 5.2.2), except where they would not compress."""
        hidden = math.ceil(columns**0.5) if columns > 4 else WIDE
        code = max(1, min(math.ceil(columns**0.25), columns - 1))
        return Network(columns, self.hidden or hidden, self.code or code)

    def _check_parameters(self) -> None:
        if not 0 <= self.trim < 1:
            raise ValueError(f"trim must be at least 0 and under 1, not {self.trim}.")
        if self.mask not in get_args(MaskForm):
            raise ValueError(f'mask must be "row" or "element", not {self.mask!r}.')
        for name in "members", "hidden", "code", "steps", "max_rows":
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")


def _pooled(scores: Matrix) -> Scores:
    """The geometric mean over the members, so that one that missed a region cannot decide."""
    return np.exp(np.log(scores + np.finfo(np.float32).tiny).mean(axis=0)).astype(np.float32)
