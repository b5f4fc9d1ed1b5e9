"""What each channel usually reads at each hour of the day, and of the week."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream.defaults import DAY, HOUR
from oddwatch.models.stream.state import ZERO, Floats, Integers, Struct, compiled, entry, within
from oddwatch.models.stream.tuning import MEDIUM

WEEK = 168
FEWEST_DAYS = 2
"""An hour has a band once the window holds it from this many days."""


def fit(values: Floats, time: Integers, regular: float) -> Floats | None:
    """Each hour's lowest and highest, from a row for each channel, in time order, NaN for a gap.

    Each band takes in the hour before and after, so that a schedule may move by an hour. A channel
    has bands only if the hour explains the `regular` share of its variance.
    """
    if time[-1] - time[0] < FEWEST_DAYS * DAY:
        return None
    low = np.full((WEEK, len(values)), np.inf, np.float32)
    high, (seen, sums), squares = -low, np.zeros((2, *low.shape)), np.zeros(len(values))
    _gather(values, time // HOUR, low, high, seen, sums, squares)
    hours = np.maximum(seen.sum(axis=0), 1)
    variance = (squares - sums.sum(axis=0) ** 2 / hours) / hours
    bands = np.full((24 + WEEK, 2, len(values)), np.nan, np.float32)
    for band in bands[:24], bands[24:]:
        shape = -1, len(band), len(values)
        days, total = seen.reshape(shape).sum(axis=0), sums.reshape(shape).sum(axis=0)
        left = squares - (total * total / np.maximum(days, 1)).sum(axis=0)
        known = left < (1 - regular) * variance * (hours - np.count_nonzero(days, axis=0))
        if known.any():
            around = np.add.outer((-1, 0, 1), np.arange(len(band))) % len(band)
            band[:, 0] = low.reshape(shape).min(axis=0)[around].min(axis=0)
            band[:, 1] = high.reshape(shape).max(axis=0)[around].max(axis=0)
            known = known & (days[around].min(axis=0) >= FEWEST_DAYS)
            np.copyto(band, np.nan, where=~known[:, None])
    return bands


@entry
def _gather(
    values: Floats,
    hours: Integers,
    low: Floats,
    high: Floats,
    seen: NDArray[np.float64],
    sums: NDArray[np.float64],
    squares: NDArray[np.float64],
) -> None:
    """By hour of the week: the extremes, the hours seen, and sums of each hour's middle value."""
    for j in range(len(values)):
        least, most, origin = np.float32(np.inf), np.float32(-np.inf), np.float32(np.nan)
        for i in range(len(hours)):
            if not np.isnan(values[j, i]):
                least, most = min(least, values[j, i]), max(most, values[j, i])
            if least > most or (i + 1 < len(hours) and hours[i + 1] == hours[i]):
                continue
            place = hours[i] % WEEK
            if np.isnan(origin):
                origin = least
            low[place, j], high[place, j] = min(low[place, j], least), max(high[place, j], most)
            # From a first value, so that a channel that never moves has sums of exactly 0.
            middle = np.float64((least + most) / np.float32(2) - origin)
            seen[place, j] += 1
            sums[place, j] += middle
            squares[j] += middle * middle
            least, most = np.float32(np.inf), np.float32(-np.inf)


@compiled
def follow(
    channel: Struct, scale: np.float32, bands: Floats, j: int, time: int, period: int
) -> np.float32:
    """As `outside`, in deviations, but the bands may move with the weather: by as much as the
    channel has lately been from their middle."""
    away = outside(bands, j, time, channel.value)
    if away > 0:
        away = min(away, outside(bands, j, time, channel.value - channel.season))
    weekly, daily = bands[24 + time // HOUR % WEEK], bands[time // HOUR % 24]
    band = daily if np.isnan(weekly[0, j]) else weekly
    off = channel.value - (band[0, j] + band[1, j]) / np.float32(2)
    if not np.isnan(off):
        off = within(off, channel.season, scale + scale)  # or a wild reading would last for weeks
        channel.season += np.float32(min(period / DAY, 1 / MEDIUM)) * (off - channel.season)
    return away / scale if away >= 0 else away


@compiled
def outside(bands: Floats, j: int, time: int, level: np.float32) -> np.float32:
    """How far the level is outside the daily band or the weekly one; -1 where there is none."""
    early, late = (time - HOUR // 4) // HOUR, (time + HOUR // 4) // HOUR  # clocks are not exact
    daily = min(_outside(bands[early % 24], j, level), _outside(bands[late % 24], j, level))
    week = bands[24:]
    weekly = min(_outside(week[early % 168], j, level), _outside(week[late % 168], j, level))
    return max(daily, weekly)


@compiled
def _outside(band: Floats, j: int, level: np.float32) -> np.float32:
    low, high = band[0, j], band[1, j]
    if np.isnan(low):
        return np.float32(-1)
    margin = (high - low) / np.float32(2)  # a wide band is also an unsure one
    return max(low - margin - level, level - high - margin, ZERO)
