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
    growth: float = 0.5
    longest_interval: int = 8192
    trust: float = 0.9
    ridge: float = 0.002
    shrink: float = 1.0
    outside: float = 2.4
    tolerated: float = 0.01
    giant: float = 30.0
    reach: float = 100.0
    trust_age: float = 2000.0
    strain_limit: float = 1.4
    strain_rate: float = 0.05
    alone: float = 0.15
    near: float = 6.0
    tail: float = 0.97
    part_cap: float = 100.0
    step_cap: float = 100.0
    blame_residual: float = 1.0
    gain: float = 1.0
    least_unit: float = 0.3
    far: float = 2.5
    doubt: float = 2.0
    residual_doubt: float = 0.3
    smoothing: float = 0.15
    trend_smoothing: float = 0.15
    activity_smoothing: float = 0.07
    activity_floor: float = 0.02
    activity_cap: float = 20.0
    calming: float = 0.5
    level_floor: float = 0.1
    creep_rate: float = 0.02
    slow_rate: float = 0.002
    bias_rate: float = 0.001
    creep_band: float = 1.5
    wander_from: float = 0.2
    wander_to: float = 0.6
    residual_weight: float = 0.45
    level_weight: float = 0.25
    activity_weight: float = 0.3
    soft: float = 1.0
    spreads: float = 3.0
    margin: float = 0.3
    youth: float = 0.0
    level_limit: float = 5.5
    spike_limit: float = 2.5
    firm: float = 2.0
    gate: float = 2.0
    jump: float = 4.0
    jump_hold: float = 2.5
    give: float = 0.0
    hold: float = 6.0
    close: float = 0.97
    patience: int = 5
    linger: float = 0.25
    linger_rate: float = 0.02
    critical_score: float = 1.1
    critical_records: int = 60
    blame_level: float = 1.0
    blame_activity: float = 0.0
    pair_weight: float = 1.0
    odd_feed: float = 1.8
    drift_limit: float = 3.0
    drift_rate: float = 1 / 512

    def record(self) -> NDArray[Any]:
        """The constants as compiled code takes them."""
        return np.array([astuple(self)], [(field.name, "f8") for field in fields(self)])
