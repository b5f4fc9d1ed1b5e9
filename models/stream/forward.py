"""The autoencoder's forward pass for one record. Torch would take a hundred times longer."""

import numpy as np

from oddwatch.models.network import Network
from oddwatch.models.stream.state import ONE, Floats, compiled, entry

INPUT, ERROR, ABSENT, HIDDEN, NARROW, PULL, OWN, SCRATCH_ROWS = range(8)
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
    errors, slack = scratch[ERROR], ONE
    for j in range(width):
        if abs(errors[j]) > EDGE:
            slack = max(slack, np.float32(1 + trust**4 * min(abs(errors[j]) - EDGE, MOST_SLACK)))
    for j in range(width):
        errors[j] = (scratch[INPUT, j] - trust * errors[j]) / slack


@compiled
def _layer(
    weights: Floats, start: int, source: Floats, inputs: int, out: Floats, outputs: int, relu: bool
) -> int:
    """One dense layer, with ReLU on its inputs if asked. Returns where the next one starts."""
    bias = np.uint64(start + inputs * outputs)
    for o in range(np.uint64(outputs)):
        out[o] = weights[bias + o]
    multiply(weights[start:], source, inputs, out, outputs, relu)
    return start + (inputs + 1) * outputs


@compiled
def multiply(
    matrix: Floats, source: Floats, inputs: int, out: Floats, outputs: int, relu: bool
) -> None:
    """Add `source` times the matrix, which lies row after row, to `out`."""
    floor = np.float32(0 if relu else -np.inf)
    # Unsigned indices need no test for counting from the end.
    p, width = np.uint64(0), np.uint64(outputs)
    for i in range(0, inputs - 3, 4):  # four inputs a pass, as the passes cost more than the sums
        a, b = max(source[i], floor), max(source[i + 1], floor)
        c, d = max(source[i + 2], floor), max(source[i + 3], floor)
        q, r, s = p + width, p + width + width, p + width + width + width
        for o in range(width):
            out[o] += a * matrix[p + o] + b * matrix[q + o] + c * matrix[r + o] + d * matrix[s + o]
        p = s + width
    for i in range(inputs - inputs % 4, inputs):
        a = max(source[i], floor)
        for o in range(width):
            out[o] += a * matrix[p + o]
        p += width


def rebuild(network: Network, weights: Floats, columns: Floats) -> Floats:
    """The same pass for a whole window, which has a column for each record."""
    for depth, layer in enumerate(network.split(weights)):
        columns = layer[:-1].T @ columns
        columns += layer[-1][:, None]
        columns = columns if depth % 2 else np.maximum(columns, 0, out=columns)
    return columns
