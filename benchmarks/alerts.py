"""The alerts that whole real recordings give at default settings, beside the peers'.

    python -m benchmarks.alerts DATA [--seeds 3] [--resampled] [--ablation] [--left-out]

docs/benchmarks.md has the method, and what DATA holds.
"""

import argparse
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.alerts_data import FAMILIES, PLANTED, load
from benchmarks.alerts_score import COLUMNS, count, figures, replay
from benchmarks.markdown import show
from oddwatch.models.stream.tuning import Tuning

DEFAULT = Tuning()
ABLATIONS = {
    "everything": DEFAULT,
    "network untrained": replace(DEFAULT, steps=0),
    "no network": replace(DEFAULT, trust=0),
    "mask off": replace(DEFAULT, trimmed=0),
    "no calendar": replace(DEFAULT, regular=1),
    "restless channels count in full": replace(DEFAULT, channel_surprise=0),
    "retrains a little sooner": replace(DEFAULT, growth=0.35),
    "retrains a little later": replace(DEFAULT, growth=0.45),
}
GRID = {
    "the defaults": DEFAULT,
    **{f"threshold x{by}": replace(DEFAULT, threshold=DEFAULT.threshold * by) for by in (0.7, 1.4)},
    **{f"youth x{by}": replace(DEFAULT, youth=DEFAULT.youth * by) for by in (0.5, 2)},
    **{f"surprise x{by}": replace(DEFAULT, surprise=DEFAULT.surprise * by) for by in (0.5, 2)},
}
RESAMPLED = {"wind": "1h", "wells": "1min"}
SKAB_WARMUP = 400  # its leaderboard's


@cache
def _counts(data: Path, family: str, tuning: Tuning, seed: int) -> Counter[str]:
    return count(replay(load(data, family, seed), tuning))


def measure(data: Path, tuning: Tuning = DEFAULT, seed: int = 0) -> dict[str, Counter[str]]:
    return {name: _counts(data, name, tuning, seed if name in PLANTED else 0) for name in FAMILIES}


def show_families(data: Path) -> None:
    found = measure(data)
    rows = {family: figures([counts]) for family, counts in found.items()}
    show("seed 0", COLUMNS, rows | {"mean": figures(found.values())})
    total = sum(found.values(), Counter())
    print("\n" + ", ".join(f"{name}: {number:,}" for name, number in total.items()))

    peers = pd.read_csv(data / "peer-alerts.csv").set_index("family")
    methods = {"oddwatch": [*figures(found.values())[:3], *(row.f for row in rows.values())]}
    for method, own in peers.groupby("method", sort=False):
        methods[method] = [*own.loc["mean", list(COLUMNS[:3])], *own.F[list(FAMILIES)]]
    show("peers", [*COLUMNS[:3], *(f"F on {family}" for family in FAMILIES)], methods)


def show_skab(data: Path) -> None:
    """By its leaderboard's protocol: the pooled rows after the warm-up, of the labelled files."""
    files = replay([each for each in load(data, "skab") if each.faults], DEFAULT, SKAB_WARMUP)
    label = np.concatenate([each.recording.label[SKAB_WARMUP:] for each in files])
    alert = np.concatenate([each.alert[SKAB_WARMUP:] for each in files])
    f1 = 2 * (label & alert).sum() / (label.sum() + alert.sum())
    row = f1, alert[~label].mean(), 1 - alert[label].mean()
    show("SKAB's leaderboard", ["F1", "false alarms", "missed"], {"oddwatch": row})


def show_causes(data: Path) -> None:
    families = (replay(load(data, family), DEFAULT) for family in ("smd", "asd"))
    by_key = {each.recording.key: each for family in families for each in family}
    events, right = pd.read_csv(data / "streams/causes.csv"), []
    for file, start, end, causes in events.itertuples(index=False):
        own = by_key[Path(file).stem]
        alerts = [a for a in own.alerts if a.kind == "anomaly" and a.status != "resolved"]
        during = (
            a for a, at in zip(alerts, own.rows_of(alerts), strict=True) if start <= at <= end
        )
        if first := next((alert for alert in during if alert.channels), None):
            right.append(first.channels[0].name in causes.split())
    print(
        f"\nOf {len(events)} events on smd and asd, {len(right)} have an alert. "
        f"Its first channel is a true cause in {sum(right)}."
    )


def show_seeds(data: Path, seeds: int) -> None:
    rows = {f"seed {seed}": figures(measure(data, seed=seed).values()) for seed in range(seeds)}
    show("planted faults", COLUMNS, rows | {"mean": np.mean(list(rows.values()), axis=0)})


def show_resampled(data: Path, seeds: int) -> None:
    rows = {}
    for family, period in RESAMPLED.items():
        for name, each in ("as recorded", None), (f"means of {period}", period):
            rows[f"{family}, {name}"] = figures(
                [
                    count(replay(load(data, family, seed, each), DEFAULT))
                    if each
                    else _counts(data, family, DEFAULT, seed)
                    for seed in range(seeds)
                ]
            )
    show(f"resampled, mean of {seeds} seeds", COLUMNS, rows)


def show_ablation(data: Path) -> None:
    rows = {name: figures(measure(data, tuning).values()) for name, tuning in ABLATIONS.items()}
    show("ablation", COLUMNS, rows)


def show_left_out(data: Path) -> None:
    """Each family is scored with the point of the grid that has the best F on the other nine."""
    grid = {name: measure(data, tuning) for name, tuning in GRID.items()}
    show("grid", COLUMNS, {name: figures(found.values()) for name, found in grid.items()})
    chosen = {}
    for family in FAMILIES:
        others = [other for other in FAMILIES if other != family]
        f = {name: figures([found[other] for other in others]).f for name, found in grid.items()}
        best = max(f, key=f.__getitem__)
        chosen[f"{family}, with {best}"] = grid[best][family]
    rows = {name: figures([counts]) for name, counts in chosen.items()}
    show("left out", COLUMNS, rows | {"mean": figures(chosen.values())})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="sets of planted faults")
    parser.add_argument("--resampled", action="store_true", help="slower copies of two families")
    parser.add_argument("--ablation", action="store_true", help="take out one part at a time")
    parser.add_argument("--left-out", action="store_true", help="tune on nine, score the tenth")
    options = parser.parse_args()
    if not (options.data / "peer-alerts.csv").exists():
        parser.error(f"{options.data} has no peer-alerts.csv; docs/benchmarks.md lists the data")
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    show_families(options.data)
    show_skab(options.data)
    show_causes(options.data)
    if options.seeds > 1:
        show_seeds(options.data, options.seeds)
    if options.resampled:
        show_resampled(options.data, options.seeds)
    if options.ablation:
        show_ablation(options.data)
    if options.left_out:
        show_left_out(options.data)


if __name__ == "__main__":
    main()
