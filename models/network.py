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
