"""The rare events of a series' life, which the record loop hands back: incidents and lessons."""

import numpy as np

from oddwatch.models.stream import judge, lesson
from oddwatch.models.stream.rhythm import REMEMBERED, Episode, is_cycle
from oddwatch.models.stream.series import Series


def settle(series: Series, events: int, time: int) -> int:
    """Do the bookkeeping that the events call for. Returns them, with what was learned."""
    state, channels = series.state, series.channels
    if events & judge.MUTED:
        _clear(series)
        series.forget_filters(series.bank.fit[series.slot]["centre"] + channels["offset"])
    if events & judge.OPENED:
        state["anomaly_since"] = time
    if events & judge.RESOLVED:
        if state["withheld"]:
            events &= ~judge.RESOLVED
        elif _ended(series, "anomaly", int(state["anomaly_since"]), time):
            events |= judge.CYCLE
        _close_anomaly(series)
    drifting = channels["drifted"].any()
    if events & judge.DRIFT and not drifting:
        events |= judge.SLOW_CYCLE * _ended(series, "drift", int(state["drift_since"]), time)
    if drifting and not state["drifting"]:
        state["drift_since"] = time
    state["drifting"] = drifting
    state["alerting"] = state["open"] or drifting or channels["stuck"].any()
    if state["count"] >= state["next_request"]:
        series.request(soon=bool(state["hushed"]))
    return events


def _ended(series: Series, kind: str, start: int, end: int) -> bool:
    """Note an incident that ended by itself. True if it completed a cycle, which is learned."""
    if kind == "drift":
        channels, spread = series.channels, series.channels["baseline_spread"]
        moved = np.where(spread, channels["slow"] - channels["baseline"], 0) / spread.clip(1e-30)
    else:
        blocks = lesson.episode(series.bank, series.slot, present_only=False)
        if len(blocks) < 2:
            return False
        moved = lesson.displacement(series.bank, series.slot, blocks)
    episodes = series.episodes[kind]
    episodes[:] = [*episodes[1 - REMEMBERED :], Episode(start, end, moved.tolist())]
    if not is_cycle(episodes, series.born):
        return False
    if kind == "drift":
        series.channels["baseline_spread"] = 0
    else:
        _learn_episode(series, present_only=False)
    episodes.pop()
    return True


def accept(series: Series) -> None:
    """Take the present behaviour as normal too."""
    channels = series.channels
    channels["changes"][channels["stuck"] & channels["held"]] = 0
    channels["idle"] |= channels["stuck"] & ~channels["held"]
    if series.state["open"]:
        _learn_episode(series, present_only=True)
    channels["baseline_spread"][channels["drifted"]] = 0
    _clear(series)


def _learn_episode(series: Series, present_only: bool) -> None:
    series.lessons = lesson.extend(series.lessons, series.bank, series.slot, present_only)
    series.channels["baseline_spread"] = 0
    series.channels["longest_run"] = np.maximum(
        series.channels["longest_run"], series.channels["stuck_run"]
    )
    series.fresh = True
    series.request(soon=True)
    series.state["hushed"] = series.pending is not None


def _close_anomaly(series: Series) -> None:
    """Make ready for the next anomaly incident."""
    series.state["open"] = False
    for name in "named", "news", "known", "held":
        series.channels[name] = 0


def _clear(series: Series) -> None:
    """End every incident. One whose cause remains will open again."""
    _close_anomaly(series)
    series.channels["stuck"] = series.channels["drifted"] = False
    series.state["alerting"] = series.state["drifting"] = False
