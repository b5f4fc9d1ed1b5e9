"""MMOD on a pair of feeds: one more view of the channels, and which feed is at fault."""

import numpy as np

from oddwatch.models.mmod import score as mmod
from oddwatch.models.mmod.fit import MIN_ROWS, fit_packed
from oddwatch.models.mmod.packed import CROSS, EX, EY, GAP, PARTS
from oddwatch.models.mmod.score import pair_parts
from oddwatch.models.stream.state import (
    PAIR,
    PAIR_REFERENCES,
    ZERO,
    Floats,
    Struct,
    Structs,
    compiled,
)
from oddwatch.models.stream.tuning import MEDIUM

PARTNER_WAIT = 64
"""A pair's feed counts as away once the other has sent this many records alone."""
ODD_FEED = 1.8
"""Of MMOD's usual score: past it, a feed is abnormal by itself."""


def fit(fits: Structs, rows: Floats, split: int) -> Floats:
    """Fit MMOD, and find its usual score on the latest records, which it is not shown."""
    active = fits["active"]
    if rows.shape[1] < 2 * MIN_ROWS or not (active[:split].any() and active[split:].any()):
        return np.zeros(0, np.float32)
    held_out = min(rows.shape[1] // 4, 128)
    x, y = np.ascontiguousarray(rows[:split].T), np.ascontiguousarray(rows[split:].T)
    packed = fit_packed(x[:-held_out], y[:-held_out], np.arange(len(x) - held_out), PAIR_REFERENCES)
    parts = mmod.table_parts(packed, x[-held_out:], y[-held_out:], np.zeros((held_out, 2), int))
    # The score is the largest of four robust z, so healthy pairs give at least about 1.5.
    fits["pair_unit"] = max(np.sqrt(np.square(parts.max(axis=1).clip(0)).mean()), 1.5)
    return packed


@compiled
def follow(
    series: Struct,
    channels: Structs,
    packed: Floats,
    unit: np.float32,
    x: Floats,
    y: Floats,
    tuning: Struct,
    work: Floats,
) -> None:
    """Set the `PAIR` views. The feeds' disagreement is laid on the channels that stray most."""
    means = series.pair_parts
    if not series.unpaired_run:  # between pairs, the last one's score stands
        pair_parts(packed, x, y, work[PARTS:], work[:PARTS])
        for i in range(PARTS):
            part = min(work[i] / unit, tuning.cap)
            # A feed's own parts rise at once, so that an incident's first verdict is right.
            least = part / 2 if i <= EY else -np.inf
            means[i] = max(means[i] + (part - means[i]) / np.float32(MEDIUM), least)
    most = ZERO
    for j in range(len(channels)):
        most = max(most, channels[j].scatter)
    if most and series.unpaired_run < PARTNER_WAIT:
        for j in range(len(channels)):
            disagreement = max(means[CROSS], means[GAP], ZERO)
            channels[j].views[PAIR] = disagreement * channels[j].scatter / most


def verdict(series: Struct, channels: Structs, fits: Structs, split: int) -> mmod.Verdict | None:
    """Which of a pair's feeds is at fault. None if MMOD has no recent pair to go by."""
    if not fits["pair_unit"][0] or series["unpaired_run"] >= PARTNER_WAIT:
        return None
    parts, margin = series["pair_parts"].copy(), 3 * fits["scale"]
    far = (channels["value"] < fits["low"] - margin) | (channels["value"] > fits["high"] + margin)
    for part, feed in zip((EX, EY), np.split(far & fits["active"], [split]), strict=True):
        if feed.any():
            parts[part] = np.inf
    return mmod.verdict(parts, ODD_FEED)
