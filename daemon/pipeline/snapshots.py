"""A key's whole state as one snapshot: its series, its incidents, its clocks and its stages."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.alerts.incidents import Key
from oddwatch.daemon.alerts.schema import WHOLE_FEED, Alert
from oddwatch.daemon.pipeline import clock
from oddwatch.daemon.pipeline.keys import Keys
from oddwatch.daemon.pipeline.series import RuledSeries
from oddwatch.daemon.pipeline.stages.stage import Snapshot, Stage
from oddwatch.models.stream import storage
from oddwatch.models.stream.memory import Memory


def dump(
    key: Key, stages: Sequence[Stage], keys: Keys, others: Mapping[str, Snapshot | None]
) -> Snapshot:
    """`others` are further parts, by name."""
    held = {stage.name: stage.snapshot(key.name) for stage in stages}
    series = dump_series(key)
    meta, arrays = _joined({name: part for name, part in {**held, **others}.items() if part})
    meta = series.meta | {
        "stages": [stage.name for stage in stages],
        "rhythms": [clock.dump(each) for each in keys.clocks[key.number]],
        "incidents": [[*about, msgspec.to_builtins(last)] for about, last in key.incidents.items()],
        "parts": series.meta["parts"] | meta["parts"],
    }
    return Snapshot(meta, series.arrays | arrays)


def dump_series(key: Key) -> Snapshot:
    """What the key has learned."""
    parts = {}
    for i, series in enumerate(key.series.values()):
        meta, arrays = storage.dump(series)
        parts[f"series.{i}"] = Snapshot(
            meta | {"verdicts": msgspec.to_builtins(series.memory)}, arrays
        )
    meta, arrays = _joined(parts)
    return Snapshot(meta | {"states": list(key.series)}, arrays)


def _joined(parts: Mapping[str, Snapshot]) -> Snapshot:
    meta: dict[str, Any] = {"parts": {name: part.meta for name, part in parts.items()}}
    arrays = {f"{part}/{name}": a for part, (_, own) in parts.items() for name, a in own.items()}
    return Snapshot(meta, arrays)


def _split(snapshot: Snapshot) -> dict[str, Snapshot]:
    parts = {part: Snapshot(meta, {}) for part, meta in snapshot.meta["parts"].items()}
    for path, array in snapshot.arrays.items():
        part, _, name = path.partition("/")
        parts[part].arrays[name] = array
    return parts


def check(name: str, snapshot: Snapshot, stages: Sequence[Stage], feeds: tuple[str, ...]) -> None:
    """Refuse state that was learned from another kind of input."""
    stored = snapshot.meta["stages"], len(snapshot.meta["rhythms"])
    wanted = [stage.name for stage in stages], len(feeds)
    if stored != wanted:
        raise UserError(
            f"The stored state of key {name!r} was learned from {_input(*stored)}, but the "
            f"settings describe {_input(*wanted)}. Go back to the earlier settings, or choose "
            "another --group to learn afresh."
        )


def _input(stages: list[str], feeds: int) -> str:
    shape = "one tag a message" if "assemble" in stages else "whole rows"
    return f"{'a pair of topics' if feeds == 2 else 'one topic'} with {shape}"


def load_series(key: Key, snapshot: Snapshot, keys: Keys) -> None:
    parts = _split(snapshot)
    for i, state in enumerate(snapshot.meta["states"]):
        meta, arrays = parts[f"series.{i}"]
        series = cast(RuledSeries, storage.load(keys.detector, meta, arrays))
        series.memory = msgspec.convert(meta.get("verdicts", {}), Memory)
        keys.attach(key, state, series)


def load(key: Key, snapshot: Snapshot, stages: Sequence[Stage], keys: Keys) -> dict[str, Snapshot]:
    """Gives the parts, by name."""
    meta, parts = snapshot.meta, _split(snapshot)
    load_series(key, snapshot, keys)
    for stage in stages:
        if stage.name in parts:
            stage.restore(key.name, parts[stage.name])
    for each, stored in zip(keys.clocks[key.number], meta["rhythms"], strict=True):
        clock.load(each, stored)
    for kind, about, last in meta["incidents"]:
        absent = {"whole_feed": kind == "feed" and last["key"] == WHOLE_FEED}  # from version 1
        key.incidents[kind, about] = msgspec.convert(absent | last, Alert)
    return parts
