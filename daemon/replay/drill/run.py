"""A whole drill: choose the keys, replay them untouched, then try the faults."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from itertools import islice
from math import ceil
from statistics import median_high
from typing import NamedTuple

import numpy as np

from oddwatch.connectors.batch import SECOND, Batch
from oddwatch.connectors.input_settings import DEFAULT_STEP
from oddwatch.daemon.pipeline.build import build_pipeline
from oddwatch.daemon.replay.drill.faults import SHAPES, TRIALS, Sensor, Shape, sensors
from oddwatch.daemon.replay.drill.sample import sample_keys
from oddwatch.daemon.replay.drill.sites import Plan, Site, find_sites
from oddwatch.daemon.replay.drill.trials import MISSED, Catch, smallest_caught
from oddwatch.daemon.replay.history import History
from oddwatch.daemon.replay.pool import PipelinePool, processes
from oddwatch.daemon.replay.results import Results
from oddwatch.daemon.replay.terminal import ShowProgress

FAULT_ROWS, FAULT_TIME = 120, 2 * 3600 * SECOND
"""A fault lasts for the longer of these, unless the time would cost too much."""
MOST_SITES, MOST_KEYS = 5, 32

# What the trials may cost, in rows scored. A replay spends most of its time in starting and in
# training, and a trial does neither, so these come to well under ten replays.
ROWS_FOR_EACH_ROW, ROWS_FOR_STARTING, ROWS_A_RESTORE = 20, 4_000_000, 1000
WIDE = 400
"""A trial costs twice as much in a key of this many channels."""

_SENSORS_A_TASK = 8


class Finding(NamedTuple):
    """One channel of one key."""

    channel: str
    feed: str | None  # in a pair
    largest: float  # that was tried
    catches: dict[Shape, Catch | None]  # the median over the sites; None if it was missed

    @property
    def label(self) -> str:
        return f"{self.channel} ({self.feed})" if self.feed else self.channel


class KeyDrill(NamedTuple):
    key: str
    sites: int
    length: timedelta  # of a fault
    findings: list[Finding]


class Drill(NamedTuple):
    keys: list[KeyDrill]
    untouched: Results  # of the sampled keys
    notes: list[str]


def drill(history: History, most_keys: int | None, show: ShowProgress) -> Drill:
    """Without `most_keys`, it drills as many as the cost allows."""

    def batches() -> Iterable[Batch]:
        for batch in history.batches(lambda *_: None):
            history.done += len(batch)
            show("Reading", history.progress)
            yield batch

    settings, feeds = history.settings, history.feeds
    histories, fleet = sample_keys(batches(), most_keys or MOST_KEYS)
    grain = (settings.step or DEFAULT_STEP) // timedelta(microseconds=1)
    allowed = ROWS_FOR_EACH_ROW * history.rows + ROWS_FOR_STARTING
    every = {key: sensors(rows) for key, rows in histories.items()}
    channels = every if most_keys else _affordable(every, allowed)
    histories = {key: histories[key] for key in sorted(channels)}
    share = allowed / len(histories)
    plans = {
        key: _plan(rows, grain if settings.assembles else 1, share / _trials(every[key]))
        for key, rows in histories.items()
    }
    untouched = Results(feeds)
    with closing(PipelinePool(settings, feeds)) as pool:
        on_progress = partial(show, "Replaying the untouched history")
        sites = find_sites(pool, history.jobs, histories, plans, untouched, on_progress)

    catches = _try_faults(history, sites, channels, show)
    keys = []
    for key in histories:
        if own := [site.rows.time for site in sites if site.key == key]:
            length = timedelta(microseconds=median_high(int(np.ptp(time)) for time in own))
            findings = (_finding(sensor, catches[key], feeds) for sensor in channels[key])
            keys.append(KeyDrill(key, len(own), length, list(filter(None, findings))))

    notes = history.notes
    if fleet > len(histories):
        notes.append(f"A sample of {len(histories):,} of the {fleet:,} keys: see --sample-keys.")
    notes += [
        f"{key}: a sample of {len(some):,} of its {len(every[key]):,} channels. "
        "With --sample-keys, all are drilled, however long that takes."
        for key, some in channels.items()
        if len(some) < len(every[key])
    ]
    if left := sorted(histories.keys() - {each.key for each in keys}):
        notes.append(
            f"Not drilled, for lack of {FAULT_ROWS} scored rows with no notice in the later half "
            f"of the history: {', '.join(left)}."
        )
    for each in keys:
        tried = {finding.channel for finding in each.findings}
        if left := [sensor.name for sensor in channels[each.key] if sensor.name not in tried]:
            notes.append(f"{each.key}: no readings where faults were planted: {', '.join(left)}.")
    return Drill(keys, untouched, notes)


def _trials(channels: list[Sensor]) -> float:
    """At one site, each weighted by the width of the key."""
    return max(len(channels), 1) * len(SHAPES) * TRIALS * (1 + len(channels) / WIDE)


def _affordable(every: dict[str, list[Sensor]], allowed: float) -> dict[str, list[Sensor]]:
    """The first keys that can each have one site, or else part of the first key's channels."""
    costs = np.cumsum([_trials(own) * (FAULT_ROWS + ROWS_A_RESTORE) for own in every.values()])
    if costs[0] <= allowed:
        return dict(islice(every.items(), int((costs <= allowed).sum())))
    key, own = next(iter(every.items()))
    return {key: own[:: ceil(costs[0] / allowed)]}


def _plan(rows: Batch, grain: int, affordable: float) -> Plan:
    """Shares out the rows of a trial: to three sites, then to their length, then to more sites."""
    moments = np.unique(rows.time[rows.feed == rows.feed.min()] // grain) * grain
    period = np.median(np.diff(moments)) if len(moments) > 1 else FAULT_TIME
    per_moment = len(rows) / len(moments)  # above 1 with tags or a pair
    longest = min(FAULT_TIME / period * per_moment, len(rows) / 20, affordable / 3 - ROWS_A_RESTORE)
    length = round(max(FAULT_ROWS * per_moment, longest))
    sites = min(int(affordable / (length + ROWS_A_RESTORE) + 0.01), MOST_SITES)
    return Plan(length, max(sites - 1 | 1, 1))  # odd, to have a median


Catches = dict[tuple[int, str, Shape], list[Catch]]


def _try_faults(
    history: History, sites: list[Site], channels: dict[str, list[Sensor]], show: ShowProgress
) -> dict[str, Catches]:
    tasks = [
        (site, channels[site.key][start : start + _SENSORS_A_TASK])
        for site in sites
        for start in range(0, len(channels[site.key]), _SENSORS_A_TASK)
    ]
    work = partial(smallest_caught, partial(build_pipeline, history.settings, history.feeds))
    catches: dict[str, Catches] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        arguments = [site for site, _ in tasks], [some for _, some in tasks]
        answers: Iterable[dict[tuple[int, str, Shape], Catch]] = map(work, *arguments, strict=True)
        if (jobs := min(history.jobs, len(tasks))) > 1:
            workers = processes(jobs)
            stack.callback(workers.shutdown, cancel_futures=True)
            answers = workers.map(work, *arguments)
        for done, ((site, _), answer) in enumerate(zip(tasks, answers, strict=True), 1):
            for fault, catch in answer.items():
                catches[site.key][fault].append(catch)
            show("Planting faults", done / len(tasks))
    return catches


def _finding(sensor: Sensor, catches: Catches, feeds: tuple[str, ...]) -> Finding | None:
    if (sensor.feed, sensor.name, "step") not in catches:
        return None
    medians = {shape: median_high(catches[sensor.feed, sensor.name, shape]) for shape in SHAPES}
    caught = {shape: None if catch == MISSED else catch for shape, catch in medians.items()}
    feed = feeds[sensor.feed] if len(feeds) == 2 else None
    return Finding(sensor.name, feed, sensor.sizes[-1], caught)
