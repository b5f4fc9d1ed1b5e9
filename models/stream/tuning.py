"""The tuned constants of the streaming detector. docs/detection.md explains the terms.

Lengths are in records, sizes in a channel's deviations, and a rate is the weight of one record in
a running mean.
"""

from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tuning:
    """One set of defaults for all data. Only the ablation benchmark uses another."""

    # Retraining
    trim: float = 0.15  # C_p: a little above the share of faults that a warm-up may hold
    first_steps: int = 256
    steps: int = 32  # from the last weights; five times as many detect no better
    batch: int = 64
    rate: float = 5e-3
    growth: float = 0.6  # the interval between retrains, as a share of the records so far
    longest_interval: int = 8192

    # Faults in the warm-up
    outside: float = 2.1  # in half-widths of a channel's densest range
    far: float = 3.5  # in multiples of the residual that the trimming cuts at
    tail_from: float = 0.5  # of that cut: more rows between the two than past it make a tail
    tolerated: float = 0.025  # a rarer excursion hides little, so it counts as normal

    # The residual view
    trust: float = 0.6  # in the network, which reaches half of this after `trust_age` records
    trust_age: float = 2500
    full_trust: float = 0.95
    bend: float = 0.25  # the gain, as a logarithm, that earns full trust
    bend_doubt: float = 0.05  # with more doubt, a chance path looks like a bend
    ridge: float = 0.0007  # the least variance of an error
    least_unit: float = 0.3  # the least usual residual, for a key whose channels are mostly flat
    trend_smoothing: float = 0.3
    strain_rate: float = 0.06
    bias_rate: float = 0.001

    # The level view
    smoothing: float = 0.2
    level_floor: float = 0.12
    creep_band: float = 0.8  # in spreads of the level: creep is followed only outside it
    slow_rate: float = 0.002  # at which any channel's creep is followed
    creep_rate: float = 0.06  # added for one that wanders
    free_share: float = 0.5  # of its variance that the others leave unexplained, to creep freely
    wander_from: float = 0.2  # shares of its variance that smoothing leaves; noise keeps 0.11
    wander_to: float = 0.5

    # The activity view
    activity_smoothing: float = 0.1
    activity_floor: float = 0.025
    activity_cap: float = 20
    calming: float = 0.3  # what a fall in activity counts for, as stopping is often normal
    familiar: float = 2.2  # a step that lands this near the centre
    step_cap: float = 15  # counts as at most this many spreads of activity

    # Wider limits for what is slow or has long tails
    doubt: float = 3.0  # on the level's spread
    residual_doubt: float = 0.5  # on an error's variance
    tail_power: float = 1.0
    tail_slack: float = 1.4  # a short normal sample can look this long-tailed by chance

    # The score
    residual_weight: float = 1.3
    level_weight: float = 0.08
    activity_weight: float = 0.55
    pair_weight: float = 0.5
    soft: float = 1.2  # added to each squared view, so that a small one cannot veto the others
    spreads: float = 0.6  # the threshold is this many spreads of healthy scores past their median,
    margin: float = 0.9  # and then this much, all as logarithms
    linger: float = 0.85  # the weight of the recent past, for a lone channel
    linger_rate: float = 0.012
    linger_cap: float = 2.0

    # Limits past which one thing alone opens an incident
    level_limit: float = 4.7
    spike_limit: float = 7.0
    strain_limit: float = 2.6
    strain_lasting: float = 4.2  # added for an error that changes slowly
    pair_limit: float = 3.5
    sudden: float = 4.0  # a jump from the running mean
    least_step: float = 3.3  # that lands this far out is a step; 6 deviations nearly always do
    alone: float = 0.05  # the power that such a score is raised to, so that agreement ranks higher

    # Habits
    flare: float = 4.0  # a normal distribution gets this far once in 16,000 records
    flare_rate: float = 0.0002  # at which flares are forgotten
    flares: float = 3.0  # with more than this many, brief incidents are withheld

    # Incidents
    glaring: float = 6.0  # this size opens one at once, whatever the channel's habit
    firm: float = 2.0  # this size stops all learning until it ends
    strain_gate: float = 0.75  # no record is learned under this strain, as an incident may follow
    strain_records: float = 1000  # nor in a strained incident, unless it stays mild for this long
    hold: float = 5.5  # the level at which a channel is held
    give: float = 3.0
    release: float = 0.4
    near: float = 4.0  # a step has not ended while it is larger than this
    eased: float = 0.6  # nor has a strain
    patience: float = 5  # calm records that end an incident
    critical_size: float = 1.25
    critical_records: float = 60
    drift_limit: float = 3.0
    drift_rate: float = 0.002

    # Blame
    blame_rate: float = 0.6
    blame_standard: float = 4.0
    blame_habit: float = 0.3
    odd_feed: float = 1.8  # of MMOD's usual score: past it, a feed is abnormal by itself

    def record(self) -> NDArray[Any]:
        """The constants as compiled code takes them."""
        return np.array([astuple(self)], [(field.name, "f4") for field in fields(self)])
