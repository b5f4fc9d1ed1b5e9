"""A series as JSON and plain arrays, and back.

Records are stored with the names and types of their fields, so that a later release can add,
drop or reorder fields: one that is absent starts at zero.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.models.stream.detector import Detector
from oddwatch.models.stream.rhythm import Episode
from oddwatch.models.stream.series import Series
from oddwatch.models.stream.state import BLOCK, CHANNEL, EPISODE_BLOCKS, FIT, LIMITS, SERIES
from oddwatch.models.stream.window import resize, touched

Arrays = dict[str, NDArray[Any]]


def _describe(dtype: np.dtype[Any]) -> str:
    return " ".join(f"{field[0]}:{field[1]}" for field in dtype.descr)


@cache
def _parse(description: str) -> np.dtype[Any]:
    return np.dtype([tuple(field.split(":")) for field in description.split()])


_RECORDS = {"series": SERIES, "channels": CHANNEL, "limits": LIMITS, "fit": FIT}
_FIELDS = {name: _describe(dtype) for name, dtype in _RECORDS.items()}
_MODEL = ("weights", "residual_precision", "precision", "pair", "pair_parts")
_PLAIN = ("warmup", "generation", "born", "fresh")


def dump(series: Series) -> tuple[dict[str, Any], Arrays]:
    """Copies, so they stay true while the series goes on."""
    if not series.shelf:
        return {"names": []}, {}
    bank, slot, state = series.bank, series.slot, series.state
    meta = {name: getattr(series, name) for name in _PLAIN}
    meta["names"], meta["window"] = list(series.names), bank.window.shape[1]
    meta["episodes"] = {kind: [list(e) for e in found] for kind, found in series.episodes.items()}
    meta["fields"] = _FIELDS
    arrays = {name: getattr(bank, name)[slot].view(np.uint8).copy() for name in _RECORDS}
    if state["ready"]:
        arrays |= {name: getattr(bank, name)[slot].copy() for name in _MODEL}
    places = touched(bank.window.shape[1], state["learned"])
    arrays["window"], arrays["window_order"] = (
        bank.window[slot, places],
        bank.window_order[slot, places],
    )
    if state["open"]:
        arrays["episode"] = bank.episode[slot, touched(EPISODE_BLOCKS, state["set_aside"])]
    arrays["lessons"] = series.lessons
    return meta, arrays


def load(detector: Detector, meta: dict[str, Any], arrays: Arrays) -> Series:
    """Add the stored series to the detector, whose window may be of another size."""
    series = detector.add()
    if not meta["names"]:
        return series
    detector.place(series, tuple(meta["names"]))
    bank, slot, state = series.bank, series.slot, series.state
    for name in _PLAIN:
        setattr(series, name, meta[name])
    series.episodes = {
        kind: [Episode(*e) for e in found] for kind, found in meta["episodes"].items()
    }
    series.lessons = arrays["lessons"].copy()
    for name in _RECORDS:
        stored = np.frombuffer(arrays[name], _parse(meta["fields"][name]))
        records = getattr(bank, name)[slot]
        shared = [field for field in records.dtype.names if field in (stored.dtype.names or ())]
        records[shared] = stored[shared]
    for name in _MODEL if state["ready"] else ():
        getattr(bank, name)[slot] = arrays[name]
    if state["open"]:
        bank.episode[slot, touched(EPISODE_BLOCKS, state["set_aside"])] = arrays["episode"]

    stored = places = touched(meta["window"], state["learned"])
    chosen = np.arange(len(stored))
    if meta["window"] != bank.window.shape[1]:
        old, places = resize(meta["window"], state["learned"], bank.window.shape[1])
        chosen = np.searchsorted(stored, old)
        state["learned"], state["probation"] = BLOCK * len(places), 0
    bank.window[slot, places] = arrays["window"][chosen]
    bank.window_order[slot, places] = arrays["window_order"][chosen]
    series.resume()
    return series
