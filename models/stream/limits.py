"""Each view's limit: a high quantile of its own past peaks, all from models that had not seen them.

So a spiky channel gets wide limits and a steady one narrow limits, with no model of their tails.
"""

import numpy as np

from oddwatch.models.stream.defaults import DAY
from oddwatch.models.stream.state import (
    ACTIVITY,
    JITTER,
    JUMP,
    LEVEL,
    ONE,
    PAIR,
    PEAKS,
    TIMING,
    VIEWS,
    ZERO,
    Floats,
    Struct,
    Structs,
    compiled,
    entry,
)
from oddwatch.models.stream.views import FEWEST_RUNS

LONGEST_EPISODE = 8
"""In blocks or stretches. What lasts longer is a new state, and is learned."""


@entry
def trim(values: Floats, episodes: int) -> None:
    """Zero the highest few episodes: each is a peak, with the neighbours that come near it."""
    for _ in range(episodes):
        first = last = _highest(values)
        bar = np.float32(0.6) * values[first]
        values[first] = 0
        for _ in range(LONGEST_EPISODE - 1):
            before = values[first - 1] if first else ZERO
            after = values[last + 1] if last + 1 < len(values) else ZERO
            if max(before, after) <= bar:
                break
            first, last = first - (before > after), last + (before <= after)
            values[first] = values[last] = 0


@entry
def episodes_at(records: int, tuning: Struct) -> int:
    """How many are trimmed. In a short life, what happens twice is most likely normal."""
    return int(min(tuning.trimmed, 1 + records // 1500))


@compiled
def _highest(values: Floats) -> int:
    # As integers, numbers that are not negative keep their order, and are compared many at a time.
    bits, best, most = values.view(np.int32), 0, np.int32(0)
    for i in range(len(bits)):
        most = max(most, bits[i])
    while bits[best] < most:
        best += 1
    return best


@compiled
def end_block(
    channel: Struct, fit: Struct, peaks: Floats, records: int, tuning: Struct, spare: Floats
) -> None:
    """Remember the block's peaks, and set the limits for the next."""
    smoothness = _smoothness(fit.scale, channel.usual_step)
    two_states = not np.isnan(fit.on) and smoothness > 2  # and not coarse noise
    if fit.flat or (two_states and channel.on_runs >= FEWEST_RUNS):  # it has no more to show
        smoothness = ONE
    channel.smoothness = smoothness
    # A swing that follows the clock has soon shown the model all of itself.
    channel.model_smoothness = np.sqrt(np.sqrt(smoothness)) if fit.timed else smoothness
    # The smoother a value or a residual is, the fewer independent values a mean of it has.
    of_value = ONE / np.sqrt(smoothness)
    # Far below its floor, a residual's smoothness is that of the model's own small errors.
    move = channel.usual_move + tuning.residual_floor / 4
    of_residual = ONE / np.sqrt(_smoothness(1.25 * channel.usual_residual, move))
    for k in range(VIEWS):
        peak, channel.peak[k] = channel.peak[k], -1
        if peak < 0:
            continue
        blocks = channel.blocks[k] = channel.blocks[k] + 1
        peaks[k, (blocks - 1) % PEAKS] = peak
        if blocks % 4 and blocks > 16 and channel.limit[k] / 8 < peak < channel.limit[k]:
            continue  # one more ordinary block changes little
        count = min(blocks, PEAKS)
        past = spare[:count]
        for i in range(count):
            past[i] = peaks[k, (blocks - count + i) & (PEAKS - 1)]
        latest = min(past[count - 1], past[count - 2], past[count - 3]) if count > 2 else ZERO
        # In a steady view all peaks are alike, so a third must be out of the episodes' reach.
        trim(past, min(int(tuning.trimmed), 2 * count // (3 * LONGEST_EPISODE)))
        limit = usual = ZERO
        for _ in range(max(int(tuning.exceeded * min(count, records / tuning.block) + 0.5), 1)):
            best = _highest(past)
            limit, past[best] = past[best], ZERO
        for i in range(count):
            usual += min(peaks[k, i], limit)
        limit = max(limit, _floor(channel, fit, k, count, tuning))
        # A surprise that has lasted is what the channel is now, until it ends.
        channel.limit[k] = latest if latest > tuning.outlier / 2 * limit else limit
        channel.centre[k] = tuning.centring * usual / np.float32(count)
        weight = tuning.weights[k] * (of_residual if k < TIMING else of_value if k > JUMP else ONE)
        weight *= of_residual if k == JITTER else ONE
        if k in (LEVEL, JUMP) and two_states:
            weight = ZERO  # going from one of its two states to the other is no news
        channel.gain[k] = weight / (channel.limit[k] - channel.centre[k])


@compiled
def _smoothness(deviation: float, step: float) -> np.float32:
    """The deviation over the usual step. That of noise is the least."""
    return np.float32(min(max(deviation / (step + 1e-37), 0.9), 300))


@compiled
def _floor(channel: Struct, fit: Struct, k: int, blocks: int, tuning: Struct) -> np.float32:
    unseen = np.float32(4 / blocks**2)  # a few blocks show little of what is normal
    if k == TIMING:
        return tuning.residual_floor / 2 + unseen
    if k < JUMP:
        return tuning.residual_floor + unseen + fit.accepted * (k < PAIR)
    floor = tuning.level_floor + unseen
    accepted = channel.accepted_step / 2 if k != ACTIVITY else 0
    return np.float32(max(floor * fit.scale, fit.step / 8, accepted))


def rescale(channels: Structs, peaks: Floats, old: Structs, new: Structs) -> None:
    """A sharper model makes the same noise a larger residual, so `JITTER`'s past grows with it."""
    ratio = (new["sharpness"] / old["sharpness"] * (old["scale"] / new["scale"])).clip(1, 100)
    ratio[old["flat"] | ~old["active"]] = 1
    for name in "limit", "centre", "peak":
        channels[name][:, JITTER] *= ratio
    channels["gain"][:, JITTER] /= ratio
    channels["jitter"] *= ratio
    peaks[:, JITTER] *= ratio[:, None]


@compiled
def forget(channel: Struct) -> None:
    """Start the channel's views afresh. Each counts again once it has a limit."""
    channel.residual_fast = channel.residual_slow = channel.residual_baseline = 0
    channel.activity = channel.activity_slow = channel.surprise = channel.season = 0
    channel.damping = 1
    channel.followed = channel.stayed = channel.age = channel.on_runs = channel.longest_on = 0
    for k in range(VIEWS):
        channel.blocks[k], channel.gain[k], channel.peak[k], channel.limit[k] = 0, 0, -1, np.inf


@compiled
def block_length(series: Struct, tuning: Struct) -> int:
    """Blocks are short in a young key, so that it has enough of them, and at most two days long."""
    rows = min(max(series.scored // 32, tuning.block // 8), tuning.block)
    return int(min(rows, max(2 * DAY // (series.period + 1), 2)))
