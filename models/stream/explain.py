"""What an alert says of a series: the channels at fault, and in a pair the feed."""

from typing import NamedTuple

import numpy as np

from oddwatch.models.mmod import score as mmod
from oddwatch.models.mmod.packed import EX, EY
from oddwatch.models.stream.score import PARTNER_WAIT, expected
from oddwatch.models.stream.series import Series


class Finding(NamedTuple):
    """A channel's part in an incident, in its own units."""

    channel: str
    observed: float
    expected: float
    share: float


def findings(series: Series, kind: str) -> list[Finding]:
    """The channels at fault in an incident of this kind, the worst first."""
    channels = series.channels
    observed = channels["origin"] + channels["value"]
    if kind == "stuck":
        chosen, weight, usual = channels["stuck"], channels["run"], _expected(series)
    elif kind == "drift":
        chosen, usual = channels["drifted"], channels["origin"] + channels["baseline"]
        observed = channels["origin"] + channels["slow"]
        weight = np.abs(observed - usual) / channels["baseline_spread"].clip(1e-30)
    else:
        chosen, weight, usual = channels["named"], channels["blame"], _expected(series)
    if kind != "drift":
        observed = np.where(channels["counter"] | np.isnan(observed), observed, channels["reading"])
    if kind == "anomaly":
        # A shift in a noisy channel may show in its running mean and not in this one reading.
        mean = channels["origin"] + channels["smooth"]
        shifted = (np.abs(channels["level"]) > 2) & (
            np.abs(observed - usual) < np.abs(mean - usual) / 2
        )
        observed = np.where(shifted, mean, observed)
    total = weight[chosen].sum() or 1
    return [
        Finding(series.names[j], float(observed[j]), float(usual[j]), float(weight[j] / total))
        for j in sorted(chosen.nonzero()[0], key=lambda j: -weight[j])
    ]


def verdict(series: Series) -> mmod.Verdict | None:
    """Which of a pair's feeds is at fault. None if MMOD has no recent pair to go by."""
    limits, channels = series.bank.limits[series.slot, 0], series.channels
    if not limits["split"] or series.state["unpaired_run"] >= PARTNER_WAIT:
        return None
    parts = series.bank.pair_parts[series.slot].copy()
    for part, feed in zip((EX, EY), np.split(channels, [limits["split"]]), strict=True):
        if (np.abs([feed["level"], feed["standard"]]) > series.tuning.level_limit).any():
            parts[part] = np.inf
    return mmod.verdict(parts, series.tuning.odd_feed)


def _expected(series: Series) -> list[float]:
    channels = series.channels
    absent = channels["known"] | channels["stuck"] | np.isnan(channels["value"])
    standard = np.where(absent, channels["filled"], channels["standard"])
    return [expected(series.bank, series.slot, standard, j) for j in range(len(channels))]
