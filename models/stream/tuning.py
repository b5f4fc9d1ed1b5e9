"""Every tuned constant of the streaming detector. Lengths are in records."""

from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tuning:
    """One set of defaults for all data. Only the ablation benchmark passes another."""

    trim: float = 0.15
    first_steps: int = 256
    steps: int = 32
    batch: int = 64
    rate: float = 5e-3
    growth: float = 0.449
    longest_interval: int = 8192
    trust: float = 0.7
    ridge: float = 0.000705
    shrink: float = 1.0
    outside: float = 2.4
    tolerated: float = 0.03
    giant: float = 30.0
    trust_age: float = 2500.0
    strain_limit: float = 1.0
    strain_rate: float = 0.0567
    alone: float = 0.121
    near: float = 4.0
    tail: float = 0.97
    least_unit: float = 0.3
    far: float = 2.5
    doubt: float = 3.0
    residual_doubt: float = 0.352
    smoothing: float = 0.14
    trend_smoothing: float = 0.213
    activity_smoothing: float = 0.093
    activity_floor: float = 0.0318
    activity_cap: float = 20.0
    calming: float = 0.5
    level_floor: float = 0.142
    creep_rate: float = 0.035
    slow_rate: float = 0.00179
    bias_rate: float = 0.000908
    creep_band: float = 1.0
    wander_from: float = 0.2
    wander_to: float = 0.601
    residual_weight: float = 0.639
    level_weight: float = 0.136
    activity_weight: float = 0.564
    soft: float = 1.25
    spreads: float = 1.8
    margin: float = 0.5
    level_limit: float = 5.5
    spike_limit: float = 2.56
    firm: float = 2.07
    related_patience: float = 30.0
    sudden: float = 4.0
    least_step: float = 3.3
    release: float = 0.7
    blame_rate: float = 0.3
    pair_limit: float = 3.0
    longest_related_patience: float = 300.0
    familiar: float = 3.0
    step_cap: float = 8.0
    firm_records: float = 150.0
    eased: float = 0.55
    strain_lasting: float = 1.3
    give: float = 2.97
    hold: float = 5.0
    close: float = 0.966
    patience: int = 5
    linger: float = 0.6
    linger_cap: float = 1.0
    linger_rate: float = 0.025
    critical_size: float = 1.25
    critical_records: int = 60
    blame_residual: float = 1.0
    blame_standard: float = 3.0
    blame_level: float = 0.0
    blame_activity: float = 0.0
    pair_weight: float = 1.0
    odd_feed: float = 1.8
    drift_limit: float = 3.0
    drift_rate: float = 1 / 512

    def record(self) -> NDArray[Any]:
        """The constants as compiled code takes them."""
        return np.array([astuple(self)], [(field.name, "f8") for field in fields(self)])
