"""The paper's solver (section 2.2), for the whitened objective with M kept from vanishing.

    F = |a A M B' b'|^2 / n^2 + alpha |a A - b B|^2 / n,   A'A = B'B = I,   M >= 0,   tr M = 1

This is equation 4 without its last term, because W is found for each row when it is scored. As
printed, M = 0 is the minimum; the trace is what rules that out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

ALPHA = 1.0
ARMIJO, WOLFE = 1e-4, 0.9  # rho_1 and rho_2 in equations 13 and 14, at their textbook values
SEARCH_STEPS = 30
METRIC_STEPS = 5
STATIONARY = 1e-12


class Moments(NamedTuple):
    """The second moments of the two feeds, which are all that F depends on."""

    aa: Matrix
    bb: Matrix
    ab: Matrix


class Solution(NamedTuple):
    A: Matrix
    B: Matrix
    M: Matrix


def objective(moments: Moments, at: Solution) -> float:
    """F, from the moments."""
    uu, vv = at.A.T @ moments.aa @ at.A, at.B.T @ moments.bb @ at.B
    apart = np.trace(uu + vv - 2 * at.A.T @ moments.ab @ at.B)
    return float(np.trace(uu @ at.M @ vv @ at.M) + ALPHA * apart)


def gradients(moments: Moments, at: Solution) -> tuple[Matrix, Matrix]:
    """Equations 7 and 8."""
    A, B, M = at
    au, bv = moments.aa @ A, moments.bb @ B
    return (
        2 * (au @ M @ B.T @ bv @ M + ALPHA * (au - moments.ab @ B)),
        2 * (bv @ M @ A.T @ au @ M + ALPHA * (bv - moments.ab.T @ A)),
    )


def iterate(moments: Moments, at: Solution) -> Solution:
    """One round of the alternation: a step for A and B, then a few for M. F never rises."""
    return descend_metric(moments, curvilinear_step(moments, at))


def curvilinear_step(moments: Moments, at: Solution) -> Solution:
    """Move A and B along their Cayley curves, to where the Armijo-Wolfe conditions hold."""
    starts = at.A, at.B
    skews = [G @ Q.T - Q @ G.T for G, Q in zip(gradients(moments, at), starts, strict=True)]
    slope = -sum(np.sum(F * F) for F in skews) / 2  # equation 16
    if slope > -STATIONARY:
        return at
    value, best = objective(moments, at), at
    tau, low, high = 1.0, 0.0, np.inf
    for _ in range(SEARCH_STEPS):
        (A, dA), (B, dB) = (_cayley(F, Q, tau) for F, Q in zip(skews, starts, strict=True))
        trial = Solution(A, B, at.M)
        if objective(moments, trial) > value + ARMIJO * tau * slope:  # equation 13
            high = tau
        else:
            best, low = trial, tau
            GA, GB = gradients(moments, trial)
            if np.sum(GA * dA) + np.sum(GB * dB) >= WOLFE * slope:  # equations 14 and 15
                break
        tau = (low + high) / 2 if np.isfinite(high) else 2 * tau
    return best


def _cayley(skew: Matrix, start: Matrix, tau: float) -> tuple[Matrix, Matrix]:
    """The point at `tau` (equations 11 and 12), and the curve's derivative there."""
    inverse = np.linalg.inv(np.eye(len(skew)) + tau / 2 * skew)
    point = inverse @ (start - tau / 2 * skew @ start)
    return point, -inverse @ (skew @ (start + point)) / 2


def descend_metric(moments: Moments, at: Solution) -> Solution:
    """Accelerated projected gradient on M. Momentum can overshoot, so the best point is kept."""
    uu, vv = at.A.T @ moments.aa @ at.A, at.B.T @ moments.bb @ at.B
    lipschitz = 2 * np.linalg.norm(uu, 2) * np.linalg.norm(vv, 2) + STATIONARY
    visited, search, pace = [at], at.M, 1.0
    for _ in range(METRIC_STEPS):
        M = project(search - (uu @ search @ vv + vv @ search @ uu) / lipschitz)
        faster = (1 + np.sqrt(1 + 4 * pace**2)) / 2
        search, pace = M + (pace - 1) / faster * (M - visited[-1].M), faster
        visited.append(at._replace(M=M))
    return min(visited, key=lambda solution: objective(moments, solution))


def project(matrix: Matrix) -> Matrix:
    """The nearest positive semi-definite matrix of trace 1 (equation 17)."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    shift = np.max((np.cumsum(values[::-1]) - 1) / np.arange(1, len(values) + 1))
    return (vectors * np.maximum(values - shift, 0)) @ vectors.T
