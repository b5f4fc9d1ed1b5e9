"""The tuned constants of the streaming detector. docs/detection.md explains the terms.

Lengths are in records. `python -m benchmarks.alerts` measures a change to any of them.
"""

from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FAST, MEDIUM, STAYING, SLOW, BASELINE = 4, 16, 48, 64, 512
"""The time constants of the running means: for brief events, for noise, for a level that stays
away, for offsets too small for one record to show, and for the recent past."""

SURPRISE_MEMORY, CALM_KEY, CALM_CHANNEL = 128, 4, 36
"""In blocks: how long surprises count, and the calm past that a new key or channel is taken to have
had. A channel's is long, or its first fault would hide itself."""

BACK, UNSURE_BACK, NEAREST = (0.3, 3.3), (0.09, 1.7), 0.7
"""A channel is back once it is under this share of its fault's size and under so many limits, or
under `NEAREST` limits. The stricter pair is for faults that may seem to end by chance."""

RARE_SCORE, RARE_SQUARE = np.float32(0.7), np.float32(6)
"""A record that is only rare scores up to the first, and half that at this squared distance. It
opens no incident, but ranks records for those who read the scores."""

WEIGHTS = (
    0.4,  # SPIKE: real machines often upset one record's relations
    1.3,  # OFFSET: lasting, so seldom chance
    1.6,  # JITTER: a mean of steps varies little in health
    0.75,  # SCATTER: any large offset raises it too
    1.25,  # PAIR: shared out among the channels
    2.2,  # TIMING: it is 0 inside the usual band
    0.75,  # JUMP: healthy machines step too
    1.2,  # ACTIVITY: a slow mean, and so steady
    0.95,  # LEVEL: it rises only while the value stays away
)


@dataclass(frozen=True)
class Tuning:
    """One set of defaults for all data. Only benchmarks and tests use another."""

    # Training
    trimmed: int = 3  # episodes left out of the loss and the limits: a fault's first repeats
    steps: int = 48  # of a retrain; twice as many detect no better
    rate: float = 6e-3  # Adam's, about as high as trains stably
    growth: float = 0.4  # the interval between retrains, as a share of the key's age
    trust: float = 0.9  # in the network; the rest keeps faults visible that it would copy
    ridge: float = 1e-4  # the least variance of an error, or twin channels alarm on rounding
    regular: float = 0.7  # of a channel's variance that the hour must explain, to judge it by

    # Views
    edge: float = 1.75  # so many deviations from the centre, the model's errors vary twice as much
    outlier: float = 6  # this far out, a reading is kept from upsetting the rest

    # Limits
    block: int = 128  # a peak is kept for each; with longer ones, old faults hide new ones
    exceeded: float = 0.08  # the share of past peaks that lie above a limit
    centring: float = 0.75  # of the usual peak is taken off, to judge steady channels finely
    residual_floor: float = 0.4  # the least limit of a view that has no unit
    level_floor: float = 0.02  # and of one in the sensor's units, in the channel's deviations

    # The score
    weights: tuple[float, ...] = WEIGHTS
    cap: float = 14  # past this many limits a channel counts by its root, so none drowns the rest
    threshold: float = 200  # on the sum of the views' cubes: one at 6, or four at 3.7
    surprise: float = 215  # how much more evidence is needed of a key that is often surprised
    channel_surprise: float = 12000  # and of one such channel, so that it alerts less often
    upset: float = 30  # thresholds; a larger one adds no more surprise or aftermath, or it blinds
    channel_upset: float = 0.15  # small, so that a channel is judged by its health, not its faults
    youth: float = 380  # at this age for each unit of smoothness, a channel counts for a quarter
    aftermath: float = 0.5  # of a recent surprise's evidence that another must add, or it is echo

    # Incidents
    named: float = 0.3  # of the worst channel or measure, that another must reach to count
    patience: int = 10  # a channel must stay back so long, or a fault would close and open again
    critical_size: float = 2.2  # in limits; from here on, four pages in five are real
    critical_records: int = 30  # that a fault of that size must last for
    young: float = 1000  # at this age a key waits twice as long to page, and is done `learning`
    routine: int = 9  # what has come and gone this often is normal; a daily job takes a third
    drift_size: float = 3  # in deviations; twice this is a warning, and four times is critical
    drift_hours: float = 3  # that it takes to build up; longer delays the page for fast wear

    def record(self) -> NDArray[Any]:
        """The constants as compiled code takes them."""
        kinds = [(name, "f4", np.shape(value)) for name, value in asdict(self).items()]
        return np.array([astuple(self)], kinds)
