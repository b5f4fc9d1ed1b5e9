"""A series' channels in plain values: for the state machine, and for people."""

from typing import NamedTuple

import numpy as np

from oddwatch.models.stream import reference
from oddwatch.models.stream.incidents import Fault, Incident, Symptom
from oddwatch.models.stream.state import (
    ACTIVITY,
    JITTER,
    JUMP,
    LEVEL,
    LIVE,
    NEW,
    PAIR,
    STANDING,
    TIMING,
    TRACE,
    Arrays,
    Floats,
    Struct,
    Structs,
)

_SYMPTOMS: dict[int, Symptom] = {
    PAIR: "unrelated",
    JITTER: "noisy",
    ACTIVITY: "noisy",
    TIMING: "timing",
}


class Finding(NamedTuple):
    """A channel's part in an incident, in its own units."""

    channel: str
    observed: float
    expected: float
    share: float
    symptom: Symptom | None


class Trace(NamedTuple):
    """The latest records of some channels."""

    time: list[int]
    observed: dict[str, list[float]]
    expected: dict[str, list[float]]


def fault(watch: Struct, channel: Struct, fits: Structs, sensitivity: float) -> Fault:
    """`fits` are the channel's, by model."""
    fit, typical = fits[watch["model"]], watch["typical"].tolist()
    del typical[reference.VALUE]
    in_range = fit["low"] <= watch["mean_level"] <= fit["high"] and not channel["absent"]
    return Fault(
        away=bool(watch["away"]),
        size=float(watch["size"]) * sensitivity,
        latest=float(watch["latest"]) * sensitivity,
        deviation=float(watch["deviation"]),
        familiar=bool(in_range and max(typical) < 1),
        symptom=_symptom(watch, channel, fit),
        youth=float(watch["youth"]),
    )


def _symptom(watch: Struct, channel: Struct, fit: Struct) -> Symptom:
    found: Symptom | None = None
    off = channel["value"] - channel["expected"][LIVE]
    if not watch["rows"]:  # there is only the view that was most surprised to go by
        view = int(_shares(channel).argmax())
        found = _SYMPTOMS.get(view)
        off = channel["value"] - watch["base_level"] if view in (LEVEL, JUMP) else off
    elif (lead := reference.leading(watch)) == reference.VALUE:
        off = watch["mean_level"] - watch["base_level"]
    elif lead == reference.SCHEDULE:
        found = "timing"
    elif lead == reference.RESIDUAL and reference.one_sided(watch):
        off = watch["bias"]
    else:
        noisy = watch["typical"][reference.NOISE] > 1 or lead == reference.NOISE
        found = "noisy" if noisy else "unrelated"
    if found == "noisy" and not np.isnan(fit["on"]):
        return "timing"  # it starts and stops too often
    return found or ("high" if off > 0 else "low")


def _shares(channel: Struct) -> Floats:
    """Each view over its limit."""
    return np.asarray((channel["views"] - channel["centre"]) * channel["gain"]).clip(0)


def blame(watch: Struct, channel: Struct) -> float:
    """How far out the channel is: by its watch once that has records, and else by its views."""
    if watch["rows"] > 1 or not watch["on"]:
        return float(watch["size"] * watch["on"]) ** 2
    return float(np.square(_shares(channel), dtype=np.float64).mean())


def readings(arrays: Arrays, slot: int) -> list[tuple[float, float]]:
    """Each channel's latest observed and expected values. A counter's are per second."""
    channels, watches = arrays.channels[slot], arrays.watches[slot]
    origin, value = channels["origin"], channels["value"]
    observed = np.where(channels["counter"] | np.isnan(value), origin + value, channels["reading"])
    expected = origin + channels["expected"][:, LIVE]
    for j in watches["on"].nonzero()[0].tolist():
        expected[j] = origin[j] + reference.expected(watches[j], channels[j])
    expected[~arrays.fit[slot, LIVE]["active"]] = np.nan
    return list(zip(observed.tolist(), expected.tolist(), strict=True))


def findings(
    arrays: Arrays, slot: int, places: dict[str, int], incident: Incident
) -> list[Finding]:
    """The channels of an incident, the worst first."""
    found, latest = [], readings(arrays, slot)
    for name, j in places.items():
        channel, fit = arrays.channels[slot, j], arrays.fit[slot, LIVE, j]
        (observed, expected), origin = latest[j], float(channel["origin"])
        weight = 1.0
        symptom: Symptom | None = None
        if incident.kind == "drift":
            observed = origin + float(channel["drift_mean"])
            expected = origin + float(fit["drift_centre"])
            weight, symptom = float(channel["drift"]), "high" if observed > expected else "low"
        elif incident.kind in ("anomaly", "shift"):
            watch = arrays.watches[slot, j, STANDING if incident.standing else NEW]
            weight, symptom = blame(watch, channel), _symptom(watch, channel, fit)
            if not watch["rows"] and _shares(channel).argmax() in (LEVEL, JUMP):
                expected = origin + float(watch["base_level"])
            # A shift in a noisy channel may show in its running mean and not in this one reading.
            mean = origin + float(channel["level_medium"])
            side = {"high": 1.0, "low": -1.0}.get(symptom or "", float(np.sign(mean - expected)))
            if watch["on"] and side * (observed - expected) < side * (mean - expected) / 2:
                observed = mean
            if symptom in ("high", "low") and abs(observed - expected) > 0:
                symptom = "high" if observed > expected else "low"
        found.append(Finding(name, observed, expected, weight, symptom))
    total = sum(each.share for each in found) or 1
    return sorted((f._replace(share=f.share / total) for f in found), key=lambda f: -f.share)


def trace(arrays: Arrays, slot: int, places: dict[str, int]) -> Trace:
    scored = int(arrays.series[slot, 0]["scored"])
    order = np.arange(max(scored - TRACE, 0), scored) % TRACE
    values = arrays.trace[slot, order] + arrays.channels[slot]["origin"]
    observed, expected = ({n: values[:, i, j].tolist() for n, j in places.items()} for i in (0, 1))
    return Trace(arrays.trace_time[slot, order].tolist(), observed, expected)
