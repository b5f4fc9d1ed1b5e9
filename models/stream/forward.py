"""The autoencoder's forward pass for one record. Through torch it would take a hundred times longer."""

import numpy as np
from numba import njit

from oddwatch.models.network import Network
from oddwatch.models.stream.state import Floats, compiled, inlined

INPUT, ERROR, ABSENT, HIDDEN, NARROW, SCRATCH_ROWS = range(6)
"""The rows of the scratch array that a record is scored in."""


@compiled
def residual(network: Network, weights: Floats, trust: float, scratch: Floats) -> None:
    """Write `scratch[INPUT]`, less `trust` times its rebuilt self, into `scratch[ERROR]`.

    Short of full trust, a little of the input stays in the error. So a fault still shows when it
    lies along a direction that the network copies.
    """
    width, hidden, code = network
    start = _layer(weights, 0, scratch[INPUT], width, scratch[HIDDEN], hidden, False)
    start = _layer(weights, start, scratch[HIDDEN], hidden, scratch[NARROW], code, True)
    start = _layer(weights, start, scratch[NARROW], code, scratch[HIDDEN], hidden, False)
    _layer(weights, start, scratch[HIDDEN], hidden, scratch[ERROR], width, True)
    for j in range(width):
        scratch[ERROR, j] = scratch[INPUT, j] - trust * scratch[ERROR, j]


@inlined
def _layer(
    weights: Floats, start: int, source: Floats, inputs: int, out: Floats, outputs: int, relu: bool
) -> int:
    """One dense layer, with ReLU on its inputs if asked. Returns where the next one starts."""
    bias = weights[start + inputs * outputs :]
    for o in range(outputs):
        out[o] = bias[o]
    for i in range(inputs):
        value = max(source[i], np.float32(0)) if relu else source[i]
        row = weights[start + i * outputs :]
        for o in range(outputs):
            out[o] += value * row[o]
    return start + (inputs + 1) * outputs


@njit(cache=True, nogil=True)
def residuals(network: Network, weights: Floats, trust: float, rows: Floats) -> Floats:
    """`residual` for each row."""
    errors = np.empty_like(rows)
    scratch = np.empty((SCRATCH_ROWS, max(network)), np.float32)
    for i in range(len(rows)):
        for j in range(network.inputs):
            scratch[INPUT, j] = rows[i, j]
        residual(network, weights, trust, scratch)
        for j in range(network.inputs):
            errors[i, j] = scratch[ERROR, j]
    return errors
