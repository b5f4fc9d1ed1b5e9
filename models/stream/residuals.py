"""What the autoencoder expects of each channel, given the others, and how far off it is.

The network's errors are weighed against their usual covariance, and traced back to the inputs.
That gives each channel a pull: the step in it that would best explain the errors.
"""

import numpy as np

from oddwatch.models.network import Network
from oddwatch.models.stream.state import (
    LIVE,
    ONE,
    ZERO,
    Arrays,
    Floats,
    Struct,
    Structs,
    compiled,
    entry,
    within,
)

STANDARD, INPUT, ERROR, PULL, ABSENT, HIDDEN, NARROW, WORK_ROWS = range(8)
"""The rows of the array that a record is worked on in."""
FARTHEST, FARTHEST_INPUT = np.float32(1e4), np.float32(100)
"""In deviations. They keep residuals finite."""
MOST_MASKED, SWEEPS = 3, 4


@compiled
def estimate(
    arrays: Arrays,
    slot: int,
    model: int,
    channels: Structs,
    network: Network,
    tuning: Struct,
    work: Floats,
) -> None:
    """Set each channel's `expected` and `residual` under the model.

    One wrong channel upsets the whole network. So the worst is masked, as equation 18 masks it in
    training, and is filled in from the others like a missing one; then the next worst. Masking
    can only lessen a residual, since a filled-in channel is a poor guide on a bent relation.
    """
    fit, precision = arrays.fit[slot, model], arrays.precision[slot, model]
    width, absent, flat = len(channels), 0, False
    trust, outlier = tuning.trust, tuning.outlier
    for j in range(width):
        used = fit[j].active and not fit[j].flat
        out = (used and channels[j].absent) or fit[j].void
        standard = _standard(channels[j].value, fit[j]) if used and not out else ZERO
        work[STANDARD, j], work[INPUT, j] = standard, within(standard, ZERO, FARTHEST_INPUT)
        work[ABSENT, j], absent, flat = out, absent + out, flat | fit[j].flat

    pull, masks = arrays.pull[slot, model].reshape(width * width), min(MOST_MASKED, width // 3)
    for masked in range(masks + 1):
        if absent:
            _guess(precision, work)
        rebuild_one(network, arrays.weights[slot, model], work)
        for j in range(width):
            work[ERROR, j] = work[INPUT, j] - trust * work[ERROR, j] - fit[j].bias
            work[PULL, j] = 0
        _multiply(pull, work[ERROR], width, work[PULL], width)
        if absent:
            _fill(precision, work)
        worst, size = -1, ZERO
        for j in range(width):
            channel, sharpness = channels[j], fit[j].sharpness
            likeliest = work[INPUT, j] - work[PULL, j] / (sharpness * sharpness)
            if channel.absent:
                work[STANDARD, j] = likeliest
            residual = (work[STANDARD, j] - likeliest) * sharpness
            if not masked or abs(residual) < abs(channel.residual[model]):
                channel.residual[model] = residual
            elif work[ABSENT, j]:
                channel.residual[model] = np.copysign(channel.residual[model], residual)
            if not masked or work[ABSENT, j] or channel.residual[model] == residual:
                channel.expected[model] = fit[j].centre + likeliest * fit[j].scale
            if abs(residual) > outlier and not work[ABSENT, j]:
                # One that is already known to be off is the likeliest culprit.
                known = channel.surprised or abs(channel.residual_slow) > outlier
                known |= model != LIVE and channel.watched
                own = abs(residual) * (outlier if known else ONE)
                if own > size:
                    worst, size = j, own
        if worst < 0 or masked == masks:
            break
        absent, work[ABSENT, worst], work[INPUT, worst] = absent + 1, ONE, ZERO

    for j in range(width if flat else 0):
        if fit[j].flat and not channels[j].absent:  # it has no scale, so all changes count alike
            channels[j].residual[model] = outlier * np.sign(channels[j].value - fit[j].centre)


@compiled
def _standard(value: np.float32, fit: Struct) -> np.float32:
    return within((value - fit.centre) / fit.scale, ZERO, FARTHEST)


@compiled
def _guess(precision: Floats, work: Floats) -> None:
    """Fill in the absent channels from the linear part of the relations."""
    for j in range(len(precision)):
        if work[ABSENT, j]:  # the pull on the others is never read
            total = ZERO
            for i in range(len(precision)):
                total += precision[j, i] * work[INPUT, i]
            work[PULL, j] = total
    _fill(precision, work)


@compiled
def _fill(precision: Floats, work: Floats) -> None:
    """Move the absent channels until nothing pulls on them, by Gauss-Seidel sweeps."""
    for _ in range(SWEEPS):
        for j in range(len(precision)):
            if work[ABSENT, j]:
                filled = work[INPUT, j] - work[PULL, j] / precision[j, j]
                step = within(filled, ZERO, FARTHEST_INPUT) - work[INPUT, j]
                work[INPUT, j] += step
                for i in range(len(precision)):
                    work[PULL, i] += step * precision[j, i]


@entry
def rebuild_one(network: Network, weights: Floats, work: Floats) -> None:
    """The forward pass from `work[INPUT]` to `work[ERROR]`. Torch takes a hundred times longer."""
    width, hidden, code = network
    start = _layer(weights, 0, work[INPUT], width, work[HIDDEN], hidden, True)
    start = _layer(weights, start, work[HIDDEN], hidden, work[NARROW], code, False)
    start = _layer(weights, start, work[NARROW], code, work[HIDDEN], hidden, True)
    _layer(weights, start, work[HIDDEN], hidden, work[ERROR], width, False)


@compiled
def _layer(
    weights: Floats, start: int, source: Floats, inputs: int, out: Floats, outputs: int, relu: bool
) -> int:
    """One dense layer. Returns where the next one starts."""
    bias = start + inputs * outputs
    for o in range(np.uint64(outputs)):
        out[o] = weights[np.uint64(bias) + o]
    _multiply(weights[start:], source, inputs, out, outputs)
    for o in range(outputs if relu else 0):
        out[o] = max(out[o], ZERO)
    return bias + outputs


@compiled
def _multiply(matrix: Floats, source: Floats, inputs: int, out: Floats, outputs: int) -> None:
    """Add `source` times the matrix, which lies row after row, to `out`. A BLAS call costs more."""
    # Unsigned indices need no test for counting from the end.
    p, width = np.uint64(0), np.uint64(outputs)
    for i in range(0, inputs - 3, 4):  # four inputs a pass, as the passes cost more than the sums
        a, b, c, d = source[i], source[i + 1], source[i + 2], source[i + 3]
        q, r, s = p + width, p + width + width, p + width + width + width
        for o in range(width):
            out[o] += a * matrix[p + o] + b * matrix[q + o] + c * matrix[r + o] + d * matrix[s + o]
        p = s + width
    for i in range(inputs - inputs % 4, inputs):
        a = source[i]
        for o in range(width):
            out[o] += a * matrix[p + o]
        p += width
