"""Tells a cycle, which comes and goes at a steady rhythm, from a fault that repeats."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

FIRST_WEEK = 7 * 86_400 * 1_000_000
"""Only what first shows this early in a series' life, in microseconds, can be a cycle."""
TIMES = 3
REMEMBERED = 16
PERIOD_TOLERANCE, LENGTH_TOLERANCE = 0.1, 0.25
LEAST_DUTY = 0.05
"""A cycle takes this share of its period. Briefer things are knocks, however regular."""
ALIKE = 0.5
"""Two episodes are alike if their displacements differ by less than this share of the larger."""


class Episode(NamedTuple):
    """An incident that ended by itself."""

    start: int
    end: int
    displacement: list[float]  # of each channel, in deviations


def is_cycle(episodes: list[Episode], born: int) -> bool:
    """Whether the last episode completes a cycle. Every one like it must keep the rhythm."""
    alike = [episode for episode in episodes if _alike(episode, episodes[-1])]
    if len(alike) < TIMES or alike[0].start - born > FIRST_WEEK:
        return False
    periods = [later.start - earlier.start for earlier, later in pairwise(alike)]
    lengths = [episode.end - episode.start for episode in alike]
    return (
        max(periods) - min(periods) <= PERIOD_TOLERANCE * max(periods)
        and max(lengths) - min(lengths) <= LENGTH_TOLERANCE * max(lengths)
        and min(lengths) >= LEAST_DUTY * max(periods) > 0
    )


def _alike(one: Episode, other: Episode) -> bool:
    a, b = np.array(one.displacement), np.array(other.displacement)
    return bool(np.linalg.norm(a - b) < ALIKE * max(np.linalg.norm(a), np.linalg.norm(b)))
