"""The views of a channel: running statistics, each of which some kind of fault makes large.

Of its residual:
- `SPIKE`: this record's. `OFFSET`: its slow mean.
- `JITTER`: how much it moves from record to record.
- `SCATTER`: how far it strays, when the channel stops following the others.

Of its value:
- `JUMP`: this record's step. `ACTIVITY`: the mean step.
- `LEVEL`: how far it has stayed from its baseline, unbroken.
- `TIMING`: how far outside what is usual at this hour, or how much too long it has been on.

A view that measures a distance takes the lesser of two: from what the model expects, and from
what the channel has been lately. So a lasting change fades, and its end is no new surprise.
"""

import numpy as np

from oddwatch.models.stream.residuals import FARTHEST
from oddwatch.models.stream.state import (
    ACTIVITY,
    JITTER,
    JUMP,
    LEVEL,
    LIVE,
    OFFSET,
    ONE,
    SCATTER,
    SPIKE,
    TIMING,
    VIEWS,
    ZERO,
    Struct,
    compiled,
    within,
)
from oddwatch.models.stream.tuning import BASELINE, FAST, MEDIUM, SLOW, STAYING

LONG_RUN, FEWEST_RUNS = 4, 8
"""A run is odd once it is so many times the longest, of at least so many before it."""
_FAST, _MEDIUM, _SLOW, _BASELINE = (ONE / length for length in (FAST, MEDIUM, SLOW, BASELINE))
_STAYED = ONE / STAYING


@compiled
def follow(channel: Struct, fit: Struct, tuning: Struct) -> np.float32:
    """Move the channel's running means on by one record, and set its views. -1 is for none.

    Gives how far out the channel is, in deviations and whatever its limits.
    """
    for k in range(VIEWS):
        channel.views[k] = -1
    if channel.absent or not fit.active:
        return ZERO
    _follow_residual(channel, fit, tuning)
    _follow_value(channel, fit, tuning)
    if fit.flat:  # with no scale, only lasting or a large share of the reading make a change odd
        for k in range(VIEWS):
            channel.views[k] = channel.views[k] if k == OFFSET else -1
        share = abs((channel.value - fit.centre) / np.float32(channel.origin + fit.centre))
        channel.views[SPIKE] = min(share, tuning.cap) if share < np.inf else ZERO
        return ZERO
    if not np.isnan(fit.on):
        bar = fit.on if channel.on_run else (fit.on + fit.high) / 2  # so that it cannot flicker
        channel.views[TIMING] = _run(channel, channel.value > bar)
    away = _distance(channel.value - fit.centre, channel.level_baseline - fit.centre) / fit.scale
    return min(max(away, channel.views[SPIKE]), FARTHEST)


@compiled
def _follow_residual(channel: Struct, fit: Struct, tuning: Struct) -> None:
    fast, slow, baseline = channel.residual_fast, channel.residual_slow, channel.residual_baseline
    # The model has seen few records from the edges of the range, so it errs most there.
    edge = (channel.expected[LIVE] - fit.centre) / (fit.scale * tuning.edge)
    raw = channel.residual[LIVE]
    usual = baseline if abs(raw - baseline) < abs(raw) else ZERO
    whole = usual + (raw - usual) / np.sqrt(ONE + edge * edge)
    # One record moves a mean as if it were at most so many limits out, or a spike would linger.
    reach = tuning.outlier * channel.limit[SPIKE]
    rate = max(_BASELINE / np.float32(2), ONE / (channel.followed + ONE))
    if not channel.rebase:  # no move leads from one model to the next
        move = min(abs(whole - channel.last_residual), reach)
        # A spike makes two moves and a step one. Only noise was also there two records ago.
        lasting = min(move, tuning.outlier * channel.moves[0])
        channel.moves[0], channel.moves[1] = channel.moves[1], move
        channel.jitter += (_MEDIUM + _MEDIUM) * (lasting - channel.jitter)
        channel.usual_move += rate * (min(move, tuning.outlier) - channel.usual_move)
    elif abs(whole - fast) > tuning.outlier / 2:
        whole = fast = raw  # and a leap between them starts the means afresh
        channel.residual_age = ZERO
    residual = within(whole, fast, reach)
    fast += _FAST * (residual - fast)
    channel.residual_age += ONE
    first = ONE / channel.residual_age
    slow += max(_SLOW, first) * (residual - slow)
    baseline += max(_BASELINE, first) * (residual - baseline)
    channel.residual_fast, channel.residual_slow, channel.residual_baseline = fast, slow, baseline
    channel.scatter += _MEDIUM * (_distance(residual, slow) - channel.scatter)
    channel.usual_residual += rate * (min(abs(whole), tuning.outlier) - channel.usual_residual)
    channel.last_residual, channel.rebase = whole, False
    # Steady wear leaves the baseline a steady way behind. That is for `drift` to tell.
    channel.lag += _BASELINE * (slow - baseline - channel.lag)
    channel.views[OFFSET] = min(abs(slow), _distance(slow - baseline, channel.lag))
    channel.views[SPIKE] = _distance(whole, slow)
    channel.views[SCATTER], channel.views[JITTER] = channel.scatter, channel.jitter


@compiled
def _follow_value(channel: Struct, fit: Struct, tuning: Struct) -> None:
    # The level starts afresh after a pause, and a mean of few records is their plain mean. The
    # residual does not, so that a fault that arose meanwhile shows.
    if not channel.age:
        channel.last = channel.level_fast = channel.value
    channel.age, channel.followed = channel.age + ONE, channel.followed + ONE
    first, step, channel.last = ONE / channel.age, abs(channel.value - channel.last), channel.value

    channel.step = min(step, tuning.outlier * channel.limit[JUMP])
    channel.activity += _MEDIUM * (channel.step - channel.activity)
    channel.activity_slow += _SLOW * (channel.activity - channel.activity_slow)
    rate = max(_BASELINE / np.float32(2), ONE / channel.followed)
    channel.usual_step += rate * (min(step, fit.scale + fit.scale) - channel.usual_step)

    reach = tuning.outlier * max(channel.limit[JUMP], channel.limit[LEVEL])
    level = within(channel.value, channel.level_fast, reach)
    channel.level_fast += max(_FAST, first) * (level - channel.level_fast)
    channel.level_medium += max(_MEDIUM, first) * (level - channel.level_medium)
    channel.level_baseline += max(_BASELINE, first) * (level - channel.level_baseline)
    # This mean rises slowly and falls at once, so that neither bursts nor cycles raise it.
    away = _distance(channel.level_fast - fit.centre, channel.level_baseline - fit.centre)
    channel.stayed = min(away, channel.stayed + _STAYED * (away - channel.stayed))
    channel.views[JUMP], channel.views[ACTIVITY] = step, channel.activity_slow
    channel.views[LEVEL] = channel.stayed


@compiled
def _distance(value: np.float32, lately: np.float32) -> np.float32:
    """From 0 or from `lately`, whichever is nearer."""
    return min(abs(value), abs(value - lately))


@compiled
def _run(channel: Struct, on: bool) -> np.float32:
    if on:
        channel.on_run += ONE
    elif channel.on_run:
        # A run that was too long only nudges the longest, so that the next one is odd too.
        longest = channel.longest_on * np.float32(0.98)
        most = channel.on_run if channel.on_runs < FEWEST_RUNS else np.float32(2) * longest
        channel.longest_on = max(longest, min(channel.on_run, most))
        channel.on_run, channel.on_runs = ZERO, channel.on_runs + ONE
    odd = channel.on_runs >= FEWEST_RUNS and channel.on_run > LONG_RUN * channel.longest_on
    return channel.on_run / channel.longest_on if odd else ZERO
