"""The search for the sensitivity that gives a wanted number of incidents.

Sensitivity also decides what is learned, so no one replay tells what another would give. The
count falls roughly as a power of the threshold, which makes interpolating logarithms quick.
"""

from collections.abc import Callable
from math import exp, log

MAX_TRIALS = 8
TOLERANCE = 0.1
FEWEST_TO_TRUST = 5  # incidents in the whole history
_LOWEST, _HIGHEST = 0.01, 100.0
# Far too high a sensitivity gives few incidents again, as each lasts for ever. So climb slowly.
_STEP_UP, _STEP_DOWN = 1.5, 3.0


def near(count: int, wanted: float) -> bool:
    return abs(count - wanted) <= max(0.5, TOLERANCE * wanted)


def search(count_at: Callable[[float], int], start: float, count: int, wanted: float) -> float:
    """The sensitivity that came nearest to `wanted`, given that `start` gave `count`."""
    tried = {start: count}
    while len(tried) < MAX_TRIALS and not near(count, wanted):
        # Three digits, so that the value that is printed is the value that was tried.
        guess = float(f"{min(max(_guess(tried, wanted), _LOWEST), _HIGHEST):.3g}")
        if guess in tried:
            break
        count = tried[guess] = count_at(guess)
    return min(tried, key=lambda s: (abs(tried[s] - wanted), abs(log(s / start))))


def _guess(tried: dict[float, int], wanted: float) -> float:
    high = min((s for s, count in tried.items() if count > wanted), default=None)
    if high is None:
        return max(tried) * _STEP_UP
    low = max((s for s in tried if s < high), default=None)
    if low is None:
        return high / _STEP_DOWN
    below, aim, above = (log(count + 0.5) for count in (tried[low], wanted, tried[high]))
    # Kept off the ends, or a count that is flat and then steep would be crept along.
    share = min(max((aim - below) / (above - below), 0.2), 0.8)
    return low * exp(share * log(high / low))
