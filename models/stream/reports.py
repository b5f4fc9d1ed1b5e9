"""What a series' arrays say: to the state machine, and of each event that it returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.mmod.score import Verdict
from oddwatch.models.stream import explain, pairs
from oddwatch.models.stream.incidents import Event, Fault, Observation
from oddwatch.models.stream.state import LIVE, NEW, STANDING, Arrays, Structs
from oddwatch.models.stream.tuning import Tuning

TRACED = 3
"""The channels that an incident's evidence shows."""


class Report(NamedTuple):
    """An event, with all that an alert says of it."""

    event: Event
    findings: list[explain.Finding]
    trace: explain.Trace | None
    verdict: Verdict | None
    score: float
    generation: int
    mark: int  # tells apart events that have the same time


def observe(arrays: Arrays, slot: int, names: Sequence[str], tuning: Tuning) -> Observation:
    state, channels, watches = arrays.series[slot, 0], arrays.channels[slot], arrays.watches[slot]
    fits, sensitivity = arrays.fit[slot].T, float(state["sensitivity"])

    def faults(own: Structs) -> dict[str, Fault]:
        on = np.flatnonzero(own["on"]).tolist()
        return {
            names[j]: explain.fault(own[j], channels[j], fits[j], sensitivity)
            for j in sorted(on, key=lambda j: -explain.blame(own[j], channels[j]))
        }

    def having(chosen: NDArray[np.bool_]) -> list[str]:
        return [names[j] for j in np.flatnonzero(chosen).tolist()]

    drift = channels["drift"] * sensitivity
    some = drift >= tuning.drift_size / 2
    return Observation(
        time=int(state["latest"]),
        record=int(state["count"]),
        youth=1 + tuning.young / (float(state["experience"]) + tuning.block),
        surprise_factor=float(state["surprise_factor"]),
        period=int(state["period"]),
        new=faults(watches[:, NEW]),
        standing=faults(watches[:, STANDING]),
        drift=dict(zip(having(some), drift[some].tolist(), strict=True)),
        stuck=having(channels["stuck"]),
        missing=having(channels["missing"]),
    )


def report(
    arrays: Arrays, slot: int, names: Sequence[str], split: int, generation: int, event: Event
) -> Report:
    state, found, trace, verdict = arrays.series[slot, 0], [], None, None
    if event.status != "resolved":
        places = {name: names.index(name) for name in event.incident.channels}
        found = explain.findings(arrays, slot, places, event.incident)
        if event.status == "open" or event.page:
            leading = {each.channel: places[each.channel] for each in found[:TRACED]}
            trace = explain.trace(arrays, slot, leading)
        verdict = pairs.verdict(state, arrays.channels[slot], arrays.fit[slot, LIVE], split)
    mark = int(state["count"] + state["unpaired_run"])
    return Report(event, found, trace, verdict, float(state["score"]), generation, mark)
