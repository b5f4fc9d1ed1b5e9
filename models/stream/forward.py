"""The autoencoder's forward pass for one record. Torch would take a hundred times longer."""

import numpy as np

from oddwatch.models.network import Network
from oddwatch.models.stream.state import Floats, compiled, entry

INPUT, ERROR, ABSENT, HIDDEN, NARROW, SCRATCH_ROWS = range(6)
"""The rows of the scratch array that a record is scored in."""
EDGE, MOST_SLACK = 2.5, 2.0
"""Past this many deviations, a fully trusted network's error is discounted by up to this much."""


@entry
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
    # The network is less exact far out, where it saw little.
    far = 0.0
    for j in range(width):
        far = max(far, abs(scratch[ERROR, j]) - EDGE)
    slack = 1 + trust**4 * min(far, MOST_SLACK)
    for j in range(width):
        scratch[ERROR, j] = (scratch[INPUT, j] - trust * scratch[ERROR, j]) / slack


@compiled
def _layer(
    weights: Floats, start: int, source: Floats, inputs: int, out: Floats, outputs: int, relu: bool
) -> int:
    """One dense layer, with ReLU on its inputs if asked. Returns where the next one starts."""
    bias = weights[start + inputs * outputs :]
    for o in range(outputs):
        out[o] = bias[o]
    floor = np.float32(0 if relu else -np.inf)
    for i in range(0, inputs - 3, 4):  # four inputs a pass, as the passes cost more than the sums
        a, b = max(source[i], floor), max(source[i + 1], floor)
        c, d = max(source[i + 2], floor), max(source[i + 3], floor)
        rows = weights[start + i * outputs :]
        p, q, r = rows[outputs:], rows[2 * outputs :], rows[3 * outputs :]
        for o in range(outputs):
            out[o] += a * rows[o] + b * p[o] + c * q[o] + d * r[o]
    for i in range(inputs - inputs % 4, inputs):
        a, rows = max(source[i], floor), weights[start + i * outputs :]
        for o in range(outputs):
            out[o] += a * rows[o]
    return start + (inputs + 1) * outputs


def rebuild(network: Network, weights: Floats, columns: Floats) -> Floats:
    """The same pass for a whole window, which has a column for each record."""
    for depth, layer in enumerate(network.split(weights)):
        columns = layer[:-1].T @ columns + layer[-1][:, None]
        columns = columns if depth % 2 else np.maximum(columns, 0, out=columns)
    return columns
