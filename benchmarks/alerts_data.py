"""The recordings of the alert benchmark, and the faults planted in those that have no labels."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from oddwatch.connectors.batch import SECOND

PLANTED = ("pump", "solar", "wells", "wind")
LABELLED = ("well-faults", "asd", "gecco", "nab", "skab", "smd")
FAMILIES = PLANTED + LABELLED

LEAST_FAULTS = 20  # of a family; its keys are copied until they have room for so many
LEAST_ROWS, LEAST_TIME = 120, 2 * 3600 * SECOND  # that a planted fault lasts
ANY_CHANNEL = ("step", "ramp", "noise")
PREDICTED_CHANNEL = ("small step", "decoupled")


@dataclass(frozen=True)
class Recording:
    """One key's rows, in the order of its file."""

    key: str
    channels: tuple[str, ...]
    time: np.ndarray
    values: np.ndarray
    label: np.ndarray

    @classmethod
    def of(cls, key: str, table: pd.DataFrame) -> Recording:
        readings = table.drop(columns=["time", "key", "label"], errors="ignore")
        time = table["time"].to_numpy("datetime64[us]").astype(np.int64)
        label = np.asarray(table.get("label", np.zeros(len(table)))) > 0
        return cls(key, tuple(readings), time, readings.to_numpy(np.float64), label)

    @property
    def faults(self) -> int:
        return int((np.diff(self.label.astype(int), prepend=0) == 1).sum())


def load(data: Path, family: str, seed: int = 0, period: str | None = None) -> list[Recording]:
    """A family with its faults. `period`, such as "1h", averages the rows before any is planted."""
    recorded = _read(data, family, period)
    if family in LABELLED:
        return recorded
    copies: list[Recording] = []
    while sum(copy.faults for copy in copies) < LEAST_FAULTS:
        suffix = f"#{len(copies)}"
        copies += [_with_faults(replace(each, key=each.key + suffix), seed) for each in recorded]
    return copies


@cache
def _read(data: Path, family: str, period: str | None) -> list[Recording]:
    if (plant := data / "plants" / f"{family}.parquet").exists():
        tables = dict(iter(pd.read_parquet(plant).groupby("key")))
    else:
        files = pd.read_csv(data / "streams/index.csv").groupby("family").get_group(family).file
        tables = {Path(file).stem: _stream(data / "streams" / file) for file in files}
    if period:
        means = {
            k: t.resample(period, on="time").mean(numeric_only=True) for k, t in tables.items()
        }
        tables = {key: table.dropna(how="all").reset_index() for key, table in means.items()}
    return [Recording.of(key, table) for key, table in tables.items()]


def _stream(path: Path) -> pd.DataFrame:
    if path.suffix != ".csv":
        return pd.read_parquet(path)
    skab = pd.read_csv(path, sep=";", usecols=lambda name: name != "changepoint", parse_dates=[0])
    return skab.rename(columns={"datetime": "time", "anomaly": "label"})


def _with_faults(clean: Recording, seed: int) -> Recording:
    """The order of the random draws is part of the benchmark: the peers met the same faults."""
    random = np.random.default_rng([seed, zlib.crc32(clean.key.encode())])
    values, label = clean.values.copy(), clean.label.copy()
    length = max(LEAST_ROWS, int(LEAST_TIME / np.median(np.diff(clean.time))))
    spacing = max(20 * length, len(values) // 20)
    for start in _starts(len(values), length, spacing, random):
        before, during = values[max(start - spacing, 0) : start], values[start : start + length]
        label[start : start + length] = _plant(before, during, random)
    return replace(clean, values=values, label=label)


def _starts(rows: int, length: int, spacing: int, random: np.random.Generator) -> Iterator[int]:
    first, end = max(rows // 5, 12 * length), rows - 2 * length
    for slot in range(first, end, spacing):
        yield slot + int(random.integers(max(1, min(spacing // 3, end - slot))))


def _plant(before: np.ndarray, during: np.ndarray, random: np.random.Generator) -> bool:
    """Change one channel of `during`, by a size that `before` gives. False if none is fit."""
    history, length = pd.DataFrame(before), len(during)
    # States, counters and dead sensors have no deviation that a fault could be measured in.
    varies = (history.nunique() > 30) & (history.diff().lt(0).mean() > 0.05)
    fit = np.flatnonzero(varies & (np.isfinite(during).mean(axis=0) > 0.9))
    if not len(fit):
        return False
    correlation = history[fit].corr().fillna(0).to_numpy() + 1e-4 * np.eye(len(fit))
    predicted = fit[1 / np.diag(np.linalg.inv(correlation)) < 0.1]  # of its variance is its own
    kind = random.choice(ANY_CHANNEL + PREDICTED_CHANNEL if len(predicted) else ANY_CHANNEL)
    column = random.choice(fit if kind in ANY_CHANNEL else predicted)
    channel, deviation = during[:, column], random.choice([-1, 1]) * history[column].std()
    if kind == "decoupled":
        starts = random.integers(len(before) - length, size=8)
        others = before[starts[:, None] + np.arange(length), column]
        channel[:] = others[np.nansum((others - channel) ** 2, axis=1).argmax()]
        return True
    noise = random.standard_normal(length)
    shapes = {"step": 3, "ramp": np.linspace(0, 5, length), "noise": 1.5 * noise, "small step": 1}
    channel += deviation * shapes[kind]
    return True
