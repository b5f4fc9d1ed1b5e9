"""A series as JSON and plain arrays, and back.

Structures are stored with the names and types of their fields, so that a later release can add,
drop or reorder fields: one that is absent starts blank.
"""

from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream import migration
from oddwatch.models.stream.detector import Detector
from oddwatch.models.stream.incidents import Machine
from oddwatch.models.stream.series import Series
from oddwatch.models.stream.state import CHANNEL, FIT, FROZEN_PARTS, SERIES, WATCH
from oddwatch.models.stream.window import spread

Stored = dict[str, NDArray[Any]]


def _describe(dtype: np.dtype[Any]) -> str:
    return " ".join(
        ":".join([name, kind, *map(str, size[0] if size else ())])
        for name, kind, *size in dtype.descr
    )


@cache
def _parse(description: str) -> np.dtype[Any]:
    fields = (field.split(":") for field in description.split())
    return np.dtype([(name, kind, tuple(map(int, size))) for name, kind, *size in fields])


_STRUCTS = {"series": SERIES, "channels": CHANNEL, "watches": WATCH, "fit": FIT}
_FIELDS = {name: _describe(dtype) for name, dtype in _STRUCTS.items()}
_PLAIN = ("generation", "fresh", "candidates")


def dump(series: Series) -> tuple[dict[str, Any], Stored]:
    """Copies, so they stay true while the series goes on."""
    if not series.bank:
        return {"names": []}, {}
    arrays, slot, state = series.arrays, series.slot, series.state
    meta = {name: getattr(series, name) for name in _PLAIN}
    meta |= {"names": list(series.names), "fields": _FIELDS, "window": arrays.window.shape[1]}
    meta["incidents"] = msgspec.to_builtins(series.incidents)
    # Only what has been written: how much of each array, or None for all of it.
    lengths: dict[str, Any] = dict.fromkeys(("series", "channels", "watches"))
    lengths |= dict.fromkeys(("window", "window_time"), state["learned"])
    if state["ready"]:
        lengths |= dict.fromkeys(("peaks", "trace", "trace_time", "drift", "pair"))
        lengths |= dict.fromkeys(FROZEN_PARTS, 1 + state["frozen"])
        lengths["calendar"] *= arrays.fit[slot, : lengths["fit"]]["timed"].any()
    stored = {name: getattr(arrays, name)[slot, :length] for name, length in lengths.items()}
    stored = {
        name: (a.view(np.uint8) if name in _FIELDS else a).copy() for name, a in stored.items()
    }
    return meta, stored | {"accepted": series.accepted.copy()}


def load(detector: Detector, meta: dict[str, Any], stored: Stored) -> Series:
    """Add the stored series to the detector, whose window may be of another size."""
    series = detector.add()
    if not meta["names"]:
        return series
    detector.place(series, tuple(meta["names"]))
    stored = stored | {
        name: np.ascontiguousarray(stored[name]).view(_parse(description))
        for name, description in meta["fields"].items()
        if name in stored
    }
    if "episodes" in meta:
        migration.from_version_1(series, meta, stored)
        return series
    for name in _PLAIN:
        setattr(series, name, meta[name])
    series.incidents = msgspec.convert(meta["incidents"], Machine)
    series.accepted = stored.pop("accepted").copy()
    size, rows = series.arrays.window.shape[1], len(stored["window"])
    if resized := rows > size or rows == meta["window"] != size:
        chosen = np.argsort(stored["window_time"], kind="stable")[spread(rows, size)]
        stored |= {name: stored[name][chosen] for name in ("window", "window_time")}
    for name, array in stored.items():
        target = getattr(series.arrays, name)[series.slot, : len(array)]
        if name in _FIELDS:
            shared = [field for field in target.dtype.names if field in (array.dtype.names or ())]
            target[shared] = array[shared]
        else:
            target[:] = array
    if resized:
        series.state["learned"] = max(series.state["learned"], size)
    series.configure()
    series.resume()
    return series
