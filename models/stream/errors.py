"""What `residuals` finds for one record, for a whole window: a column for each record."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from oddwatch.models.stream.state import ZERO, Floats, Structs, entry, network_for


class Errors(NamedTuple):
    values: Floats  # with the bias still in them
    encoder: Floats  # about how much each input moves the code on these records,
    decoder: Floats  # and the code each trusted output


def measure(weights: Floats, rows: Floats, trust: float) -> Errors:
    """How far standardised rows are from what the network makes of them."""
    columns, halves, layers = rows, [], network_for(len(rows)).split(weights)
    for first, second in layers[:2], (layers[2], layers[3] * np.float32(trust)):
        hidden, firing = first[:-1].T @ columns, np.empty(len(second) - 1, np.float32)
        _activate(hidden, first[-1], firing)
        columns = second[:-1].T @ hidden
        columns += second[-1][:, None]
        halves.append(first[:-1] * firing @ second[:-1])
    return Errors(np.subtract(rows, columns, out=columns), *halves)


def residuals(errors: Floats, fit: Structs, pull: Floats) -> Floats:
    """How far out each channel is, given the others."""
    return (pull / fit["sharpness"]).T @ (errors - fit["bias"][:, None])


def inverse(moments: Floats, floor: Floats | float) -> Floats:
    """Of the moments, with `floor` added to their diagonal. Cholesky takes a third of the work."""
    raised = np.array(moments, np.float32)
    np.fill_diagonal(raised, raised.diagonal() + floor)
    factor, failed = lapack.spotrf(raised.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The moments are not positive definite.")
    upper = lapack.spotri(factor, overwrite_c=True)[0]
    whole: Floats = upper + upper.T
    np.fill_diagonal(whole, upper.diagonal())
    return whole


@entry
def _activate(hidden: Floats, bias: Floats, firing: Floats) -> None:
    """Add the bias and apply ReLU. `firing` gets the share of the records that each unit passes."""
    for j in range(len(hidden)):
        unit, shift, passed = hidden[j], bias[j], np.int32(0)
        for i in range(len(unit)):
            unit[i] = max(unit[i] + shift, ZERO)
            passed = np.int32(passed + (unit[i] > 0))
        firing[j] = passed / len(unit)
