"""Detection on real streams, through `oddwatch replay`, beside peers and with parts taken out.

    python -m benchmarks.streams DATA [--only figures|peers|ablation]

DATA holds streams/, whose index.csv lists each file and its warm-up. Only rows after the warm-up
count, each scored from what came before it, with no point adjustment.
"""

import argparse
import io
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import streams_peers
from benchmarks.fleet import staged_faults
from benchmarks.markdown import show
from oddwatch.daemon import cli
from oddwatch.models.stream.tuning import Tuning

FAMILIES = ["skab", "smd", "asd", "gecco", "daphnet", "nab"]
SKAB_LABELS = ["anomaly", "changepoint"]
SKAB_FIRST_FEED = ["Accelerometer1RMS", "Accelerometer2RMS", "Current", "Voltage"]
ABLATIONS = {
    "everything": {},
    "no trimming": {"trim": 0},
    "no autoencoder": {"trust": 0},
    "no level view": {"level_weight": 0, "level_limit": 1e9},
    "no activity view": {"activity_weight": 0},
    "no strain": {"strain_limit": 1e9},
    "no creep": {"creep_band": 1e9, "bias_rate": 0},
    "no doubt": {"doubt": 0, "residual_doubt": 0},
    "no lingering": {"linger": 0},
    "no withholding": {"flares": 1e9},
}


class Stream(NamedTuple):
    family: str
    name: str
    path: Path
    warmup: int
    table: pd.DataFrame  # the time, then the channels
    labels: np.ndarray


class Result(NamedTuple):
    score: np.ndarray
    alert: np.ndarray
    alerts: list[dict]


def load(folder: Path) -> Iterator[Stream]:
    for family, name, _, warmup in pd.read_csv(folder / "index.csv").to_numpy():
        if family == "skab":
            table = pd.read_csv(folder / name, sep=";")
            labels = table.get("anomaly", np.zeros(len(table)))
        else:
            table = pd.read_parquet(folder / name)
            labels = table["label"]
        table = table.drop(columns=[*SKAB_LABELS, "label"], errors="ignore")
        if family in FAMILIES:
            yield Stream(family, name, folder / name, warmup, table, np.asarray(labels) > 0)


def replay(stream: Stream, paired: bool = False) -> Result:
    with tempfile.TemporaryDirectory() as name, redirect_stdout(io.StringIO()):
        first, second, scores, alerts = (
            Path(name, f) for f in ("a.csv", "b.csv", "s.csv", "a.jsonl")
        )
        if paired:
            stream.table[["datetime", *SKAB_FIRST_FEED]].to_csv(first, index=False)
            stream.table.drop(columns=SKAB_FIRST_FEED).to_csv(second, index=False)
            source = [first, "--pair", second]
        elif stream.family == "skab":
            source = [stream.path, *(f"--ignore={c}" for c in SKAB_LABELS if stream.labels.any())]
        else:
            source = [stream.path, "--ignore=label"]
        flags = [*source, "--warmup", stream.warmup, "--scores", scores, "--alerts", alerts]
        if cli.main(["replay", *map(str, flags)]):
            raise SystemExit(f"could not replay {stream.name}")
        table = pd.read_csv(scores)
        events = list(map(json.loads, alerts.read_text().splitlines()))
        return Result(table.score.fillna(0).to_numpy(), table.alert.to_numpy() > 0, events)


def precisions(streams: list[Stream], scores: list[np.ndarray]) -> list[float]:
    """Average precision by family, then their mean."""
    found = defaultdict(list)
    for stream, score in zip(streams, scores, strict=True):
        if (labels := stream.labels[stream.warmup :]).any():
            found[stream.family].append(average_precision_score(labels, score[stream.warmup :]))
    means = [np.mean(found[family]) for family in FAMILIES if family in found]
    return [*means, np.mean(means)]


def skab(streams: list[Stream], results: list[Result]) -> dict[str, float]:
    """The leaderboard's pooled counts, and the share of the healthy file that is in alert."""
    labels, alerts, critical, healthy = [], [], [], np.nan
    for stream, result in zip(streams, results, strict=True):
        if stream.family == "skab" and stream.labels.any():
            labels.append(stream.labels[stream.warmup :])
            alerts.append(result.alert[stream.warmup :])
            pages = [a for a in result.alerts if a["severity"] == "critical" and not a["reason"]]
            critical.append(any(stream.labels[a["offset"]] for a in pages))
        elif stream.family == "skab":
            healthy = result.alert[stream.warmup :].mean()
    truth, alert = np.concatenate(labels), np.concatenate(alerts)
    return {
        "F1": 2 * (truth & alert).sum() / (truth.sum() + alert.sum()),
        "false alarms": alert[~truth].mean(),
        "healthy file in alert": healthy,
        "faults that reach critical": np.mean(critical),
    }


def events(streams: list[Stream], results: list[Result]) -> dict[str, int]:
    """Labelled stretches that have a row in alert, and stretches of alert that have no label."""

    def touched(stretches: np.ndarray, by: np.ndarray) -> list[bool]:
        edges = np.flatnonzero(np.diff(np.r_[0, stretches, 0])).reshape(-1, 2)
        return [by[start:end].any() for start, end in edges]

    caught, true = [], []
    for stream, result in zip(streams, results, strict=True):
        labels, alert = stream.labels[stream.warmup :], result.alert[stream.warmup :]
        caught += touched(labels, alert)
        true += touched(alert, labels)
    return {"events": len(caught), "caught": sum(caught), "false incidents": len(true) - sum(true)}


def blame(folder: Path, streams: list[Stream], results: list[Result]) -> list[bool]:
    """For each event with an alert, whether that alert's first channel is among the causes."""
    alerts = {stream.name: result.alerts for stream, result in zip(streams, results, strict=True)}
    hits = []
    for name, start, end, causes in pd.read_csv(folder / "causes.csv").to_numpy():
        named = (a for a in alerts[name] if a["kind"] == "anomaly" and not a["reason"])
        if first := next((a for a in named if start <= a["offset"] <= end and a["channels"]), None):
            hits.append(first["channels"][0]["name"] in causes.split())
    return hits


def figures(folder: Path, streams: list[Stream]) -> None:
    results = list(map(replay, streams))
    best = pd.read_csv(folder / "peers.csv").groupby("family").ap.max()[FAMILIES]
    rows = {"oddwatch": precisions(streams, [r.score for r in results])}
    show(
        "average precision",
        [*FAMILIES, "mean"],
        rows | {"each family's best": [*best, best.mean()]},
    )

    pumps = [stream for stream in streams if stream.family == "skab"]
    rows = {}
    for name, paired in ("one feed", False), ("a pair", True):
        own = [replay(stream, paired) for stream in pumps]
        counts = skab(pumps, own)
        rows[name] = [precisions(pumps, [r.score for r in own])[0], *counts.values()]
    show("SKAB", ["average precision", *counts], rows)
    hits = blame(folder, streams, results)
    print(
        f"\nThe first channel named is a true cause in {sum(hits)} of {len(hits)} detected events."
    )


def peers(_: Path, streams: list[Stream]) -> None:
    rows = {}
    for name, peer in streams_peers.PEERS.items():
        scores = [peer(s.table.iloc[:, 1:].to_numpy(float), s.warmup) for s in streams]
        smoothed = [
            pd.Series(score).rolling(10, min_periods=1).mean().to_numpy() for score in scores
        ]
        rows |= {
            name: precisions(streams, scores),
            f"{name}, mean of 10": precisions(streams, smoothed),
        }
    show("average precision", [*FAMILIES, "mean"], rows)


def ablation(_: Path, streams: list[Stream]) -> None:
    rows = {}
    for name, changes in ABLATIONS.items():
        with mock.patch("oddwatch.models.stream.detector.Tuning", partial(Tuning, **changes)):
            results = list(map(replay, streams))
            counts = dict(list(skab(streams, results).items())[:3]) | staged_faults()
        counts |= events(streams, results)
        rows[name] = [precisions(streams, [r.score for r in results])[-1], *counts.values()]
    show("ablation", ["mean average precision", *counts], rows)


def main() -> None:
    parts: dict[str, Callable] = {"figures": figures, "peers": peers, "ablation": ablation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    folder = arguments.data / "streams"
    streams = list(load(folder))
    for name in [arguments.only] if arguments.only else parts:
        parts[name](folder, streams)


if __name__ == "__main__":
    main()
