"""From a record's views to its score, where 1 is the alert threshold, and to surprised channels.

Nothing here, or in what it is computed from, knows of incidents.
"""

import numpy as np

from oddwatch.models.stream.state import (
    ONE,
    RECENT_SCORES,
    SPIKE,
    TIMING,
    VIEWS,
    ZERO,
    Struct,
    Structs,
    compiled,
)
from oddwatch.models.stream.tuning import (
    BASELINE,
    CALM_CHANNEL,
    CALM_KEY,
    RARE_SCORE,
    RARE_SQUARE,
    SURPRISE_MEMORY,
)


@compiled
def score(series: Struct, channels: Structs, farthest: np.float32, tuning: Struct) -> None:
    """The evidence is the sum of each view's cubed share of its limit, over all channels.

    A channel counts for less until it has had time to show its range, which takes a smooth one
    far longer than a noisy one. `farthest` is how far out any channel is, in deviations.
    """
    total = ZERO
    gain, cap = _cube(series.sensitivity), _cube(tuning.cap)
    usual = tuning.threshold * gain
    for j in range(len(channels)):
        channel = channels[j]
        unknown = tuning.youth / (min(series.experience, channel.followed) + tuning.block)
        channel.youth = ONE + channel.smoothness * unknown
        evidence = _evidence(channel, SPIKE, TIMING, ONE + channel.model_smoothness * unknown)
        evidence += _evidence(channel, TIMING, VIEWS, channel.youth)
        evidence = min(gain * evidence, np.float32(1e15)) * np.float32(not channel.context)
        evidence = evidence if evidence < cap else np.sqrt(evidence * cap)
        channel.block_surprise += np.sqrt(min(evidence / usual, tuning.channel_upset))
        channel.evidence = evidence * channel.damping
        total += channel.evidence
    series.block_surprise += np.sqrt(min(total / usual, 2 * series.surprise_factor, tuning.upset))
    if not series.threshold:
        _set_threshold(series, len(channels), tuning)
    # Short of an alert, a far-out record still ranks above a usual one, however often they come.
    square = np.square(farthest * series.sensitivity)
    series.score = RARE_SCORE * square / (square + RARE_SQUARE)
    if total > series.threshold * _cube(min(series.score, series.peak_score)):  # roots are slow
        root = np.float32(np.cbrt(total / series.threshold))
        series.score, series.peak_score = max(series.score, root), max(series.peak_score, root)


@compiled
def _evidence(channel: Struct, first: int, end: int, youth: np.float32) -> np.float32:
    total = ZERO
    for k in range(first, end):
        channel.peak[k] = max(channel.peak[k], channel.views[k])
        total += _cube(max((channel.views[k] - channel.centre[k]) * channel.gain[k], ZERO))
    return total / (youth * youth)


@compiled
def _cube(value: np.float32) -> np.float32:
    return value * value * value


@compiled
def end_record(series: Struct) -> None:
    """Experience that a pause took away comes back faster than it was first gained."""
    series.scored, series.block_rows = series.scored + 1, series.block_rows + 1
    gain = max(ONE, series.experience / np.float32(BASELINE))
    series.experience = min(series.experience + gain, np.float32(series.scored))


@compiled
def pause(series: Struct, missed: float) -> None:
    """After a pause that is long beside its life, a key is young again: much may have changed."""
    covered = series.scored / (series.scored + missed)
    series.experience = min(series.experience, series.scored * covered**3)


@compiled
def end_block(series: Struct, channels: Structs, tuning: Struct) -> None:
    """A channel that is often surprised counts for less. If many are, the key needs more too."""
    for j in range(len(channels)):
        _remember(channels[j], series, CALM_CHANNEL, tuning)
        channels[j].damping = 1 / (1 + tuning.channel_surprise * channels[j].surprise ** 3)
    _remember(series, series, CALM_KEY, tuning)
    for i in range(RECENT_SCORES - 1):
        series.recent_scores[i] = series.recent_scores[i + 1]
    series.recent_scores[RECENT_SCORES - 1] = series.peak_score * series.warm
    series.peak_score = series.block_rows = 0
    _set_threshold(series, len(channels), tuning)


@compiled
def _remember(own: Struct, series: Struct, calm: int, tuning: Struct) -> None:
    """Add the block to the mean surprise of the series or of a channel."""
    rows = min(series.scored + calm * tuning.block, SURPRISE_MEMORY * tuning.block)
    own.surprise += (own.block_surprise - series.block_rows * own.surprise) / rows
    own.block_surprise = 0


@compiled
def _set_threshold(series: Struct, width: int, tuning: Struct) -> None:
    """More channels have more chances to be out."""
    series.surprise_factor = 1 + tuning.surprise * series.surprise**3
    series.threshold = tuning.threshold * series.surprise_factor * np.sqrt(width / 8)


@compiled
def find_surprises(series: Struct, channels: Structs, tuning: Struct) -> bool:
    """Mark the worst channels, if those not yet marked pass the threshold by themselves."""
    news = worst = known = ZERO
    for j in range(len(channels)):
        channel = channels[j]
        if channel.surprised:
            known += channel.evidence
            calm = channel.evidence <= channel.release
            channel.surprise_calm = channel.surprise_calm + 1 if calm else 0
            channel.surprised = channel.surprise_calm <= tuning.patience
        else:
            news, worst = news + channel.evidence, max(worst, channel.evidence)
    series.aftermath = max(series.aftermath * np.float32(1 - 2 / BASELINE), known)
    series.aftermath = min(series.aftermath, tuning.upset * series.threshold)
    if news < series.threshold + tuning.aftermath * series.aftermath:
        return False
    least = min(tuning.named * worst, max(series.threshold, tuning.named**2 * worst))
    for j in range(len(channels)):
        channel = channels[j]
        if not channel.surprised and channel.evidence >= least:
            channel.surprised, channel.fresh, channel.surprise_calm = True, True, 0
            channel.release = tuning.named * min(channel.evidence, series.threshold)
    return True
