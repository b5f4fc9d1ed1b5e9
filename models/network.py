"""The autoencoder's layout: five layers, with all weights of a model in one flat array."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Network(NamedTuple):
    """Layers `[inputs, hidden, code, hidden, inputs]`, with ReLU on the hidden ones.

    The flat array holds, for each layer in turn, its `(inputs, outputs)` matrix and its biases.
    """

    inputs: int
    hidden: int
    code: int

    @property
    def layers(self) -> list[tuple[int, int]]:
        """Each layer's number of inputs and outputs."""
        return list(pairwise((self.inputs, self.hidden, self.code, self.hidden, self.inputs)))

    @property
    def size(self) -> int:
        """The length of the flat array."""
        return sum((inputs + 1) * outputs for inputs, outputs in self.layers)

    def split(self, weights: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """Views of each layer's matrix, with its biases as the last row."""
        views, start = [], 0
        for inputs, outputs in self.layers:
            views.append(
                weights[start : (start := start + (inputs + 1) * outputs)].reshape(-1, outputs)
            )
        return views

    def initial(self, seed: int) -> NDArray[np.float32]:
        """Random weights, uniform within one over the root of each layer's inputs."""
        random = np.random.default_rng(seed)
        parts = [
            random.uniform(-1, 1, (inputs + 1) * outputs) / math.sqrt(inputs)
            for inputs, outputs in self.layers
        ]
        return np.concatenate(parts).astype(np.float32)

    def embed(
        self, small: Network, weights: NDArray[np.float32], places: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Weights that compute what those of a smaller network do, with its inputs in `places`."""
        wide = np.zeros(self.size, np.float32)
        for depth, (old, new) in enumerate(
            zip(small.split(weights), self.split(wide), strict=True)
        ):
            inputs = places if depth == 0 else np.arange(len(old) - 1)
            outputs = places if depth == 3 else np.arange(old.shape[1])
            new[np.ix_(np.append(inputs, -1), outputs)] = old
        return wide
