"""From the views of a record to its score, where 1 is the alert threshold."""

import numpy as np

from oddwatch.models.mmod.packed import CROSS, GAP, PARTS
from oddwatch.models.mmod.score import pair_parts
from oddwatch.models.network import Network
from oddwatch.models.stream.evidence import (
    STRAIN_REACH,
    Views,
    filter_part,
    likeliest,
    residual_part,
    weigh,
)
from oddwatch.models.stream.forward import ERROR, INPUT
from oddwatch.models.stream.state import Bank, Floats, Record, compiled, entry

PARTNER_WAIT = 64
"""A pair's feed counts as away once the other has sent this many records alone."""
USUAL = -0.5
"""About the logarithm of a healthy record's score."""


@compiled
def score(
    bank: Bank,
    slot: int,
    network: Network,
    sensitivity: float,
    tuning: Record,
    scratch: Floats,
    pair_scratch: Floats | None,
) -> None:
    """Score the values that the slot's channels hold, and leave the results in its series.

    The score is the views' weighted geometric mean over its threshold. A level, a strain or a
    spike that is past its own limit lifts the score past 1 alone, but not far past.
    """
    series, limits = bank.series[slot, 0], bank.limits[slot, 0]
    views = weigh(bank, slot, network, series.open, tuning, scratch)
    pair = 0.0
    if pair_scratch is not None and limits.split:  # given None, numba leaves MMOD uncompiled
        pair = _pair(bank, slot, tuning, scratch, pair_scratch)
    part = residual_part(max(views.residual / limits.residual_unit, pair), tuning)
    series.trend += tuning.trend_smoothing * (part - series.trend)
    strength = series.trend + filter_part(views.level, views.activity, tuning) - limits.threshold

    # The fewer the channels, the less one record says, so the more the recent past counts.
    series.lingering += tuning.linger_rate * (
        min(strength, tuning.linger_cap) - USUAL - series.lingering
    )
    joint = np.exp(
        strength + tuning.linger / network.inputs * (series.lingering + USUAL - strength)
    )

    level, strain, spike = _alone(views, tuning)
    strain = max(strain, series.pair_strain)
    alone = sensitivity * max(level, strain, spike)
    series.score = max(sensitivity * joint, alone**tuning.alone if alone > 1 else alone)
    series.size = sensitivity * max(joint, level, strain)
    # A healthy strain is not far below the easing point, so high sensitivity must not lift it.
    series.level, series.strain = sensitivity * level, min(sensitivity, 1) * strain
    series.spike = sensitivity * spike
    if series.open:
        rest = weigh(bank, slot, network, False, tuning, scratch)
        series.rest = sensitivity * max(_alone(rest, tuning))
    elif series.spike < 1:
        # Relations between channels creep too.
        for j in range(network.inputs):
            bank.fit[slot, j].bias += tuning.bias_rate * scratch[ERROR, j]


@compiled
def _alone(views: Views, tuning: Record) -> tuple[float, float, float]:
    """The level, the strain and the spike, each over its own limit."""
    return (
        max(np.sqrt(views.level) / tuning.level_limit, np.sqrt(views.step) / tuning.least_step),
        np.sqrt(views.strain),
        np.sqrt(views.spike),
    )


@compiled
def _pair(bank: Bank, slot: int, tuning: Record, scratch: Floats, pair_scratch: Floats) -> float:
    """MMOD's score of the record, squared, on the scale of the residual view."""
    series, limits, means = bank.series[slot, 0], bank.limits[slot, 0], bank.pair_parts[slot]
    if series.unpaired_run >= PARTNER_WAIT:
        series.pair = series.pair_strain = 0
    elif not series.unpaired_run:  # between pairs, the last one's score stands
        x, y = scratch[INPUT, : limits.split], scratch[INPUT, limits.split : bank.fit.shape[1]]
        pair_parts(bank.pair[slot], x, y, pair_scratch[PARTS:], pair_scratch[:PARTS])
        worst = 0.0
        for i in range(PARTS):
            part = pair_scratch[i] / limits.pair_unit
            # Quick to rise, so that the verdict is right on an incident's first record.
            means[i] = max(means[i] + tuning.smoothing * (part - means[i]), part / 2)
            worst = max(worst, part)
        series.pair = tuning.pair_weight * worst**2
        # Far out, a feed's own part is large on healthy pairs too. The shared parts are relative.
        shared = max(pair_scratch[CROSS], pair_scratch[GAP], 0.0) / limits.pair_unit
        strain = min(shared / tuning.pair_limit, STRAIN_REACH)
        series.pair_strain += tuning.strain_rate * (strain - series.pair_strain)
    return float(series.pair)


@entry
def expected(bank: Bank, slot: int, standard: Floats, j: int) -> float:
    """What channel `j` should read, in its own units, given the others' standardised values."""
    channel, fit = bank.channels[slot, j], bank.fit[slot, j]
    if not fit.active:
        return np.nan
    guess = 0.0 if fit.flat else likeliest(bank.precision[slot], standard, j)
    return float(channel.origin + fit.centre + fit.freedom * channel.offset + guess * fit.scale)
