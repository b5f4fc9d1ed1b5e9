"""MMOD on UCI Multiple Features: the four outlier types, the paper's protocol, and speed.

    python -m benchmarks.mmod_paper DATA [--repeats 5]

DATA holds paired/mfeat.npz, with the views fou, kar, pix and zer and the class in digit.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks import mmod_peers as peers
from benchmarks.markdown import show
from oddwatch.models.mmod.estimator import MMOD
from oddwatch.models.mmod.fit import fit_packed
from oddwatch.models.mmod.packed import NEIGHBOURS
from oddwatch.models.mmod.score import ODD, table_parts
from oddwatch.models.mmod.solver import Matrix

VIEWS = [("fou", "kar"), ("pix", "zer")]
TYPES = "ABCD"
OUTLIERS = 200
METHODS = {
    "MMOD": peers.mmod(),
    "MMOD, untrimmed": peers.mmod(trim=0),
    "MMOD as printed": peers.as_printed,
    "CCA disagreement": peers.cca,
    "kNN, feeds joined": peers.knn,
    "Isolation Forest, feeds joined": peers.isolation_forest,
}

Pairs = tuple[Matrix, Matrix]


class Rows(NamedTuple):
    x: Matrix
    y: Matrix
    digit: NDArray[np.integer]


def splits(data: Path, views: tuple[str, str], repeats: int) -> Iterator[tuple[Rows, Rows]]:
    """Random splits of 80% to train and 20% to test, as in the paper."""
    with np.load(data / "paired" / "mfeat.npz") as file:
        columns = [file[views[0]].astype(float), file[views[1]].astype(float), file["digit"]]
    for seed in range(repeats):
        order = np.random.default_rng(seed).permutation(len(columns[0]))
        train, test = np.split(order, [len(order) * 4 // 5])
        yield Rows(*(c[train] for c in columns)), Rows(*(c[test] for c in columns))


def outliers(kind: str, rows: Rows, count: int, random: np.random.Generator) -> Pairs:
    """A corrupts both feeds. B takes them from two classes. C makes each the midpoint of two
    classes, four in all. D corrupts one: the first feed in even rows, the second in odd ones."""
    classes = np.unique(rows.digit)
    members = {digit: np.flatnonzero(rows.digit == digit) for digit in classes}
    p, q, r, s = np.transpose(
        [[random.choice(members[d]) for d in random.permutation(classes)[:4]] for _ in range(count)]
    )
    if kind == "B":
        return rows.x[p], rows.y[q]
    if kind == "C":
        return (rows.x[p] + rows.x[q]) / 2, (rows.y[r] + rows.y[s]) / 2
    x, y = rows.x[p], rows.y[p]
    for first, (feed, deviation) in enumerate([(x, rows.x.std(0)), (y, rows.y.std(0))]):
        for row in feed if kind == "A" else feed[first::2]:
            columns = random.permutation(len(row))[: round(len(row) / 10)]
            row[columns] += 3 * deviation[columns] * random.choice([-1, 1], len(columns))
    return x, y


def contaminated(rows: Rows, random: np.random.Generator) -> Pairs:
    """The rows, with a quarter replaced by outliers of the four types."""
    each = len(rows.x) // 16
    replaced, clean = (Rows(*(c[part] for c in rows)) for part in np.s_[: 4 * each, 4 * each :])
    parts = [(clean.x, clean.y), *(outliers(kind, replaced, each, random) for kind in TYPES)]
    return np.vstack([x for x, _ in parts]), np.vstack([y for _, y in parts])


def aucs(score: peers.Scorer, normal: Pairs, odd: list[Pairs]) -> list[float]:
    low = score(*normal)
    return [
        roc_auc_score(np.arange(len(low) + len(x)) >= len(low), np.r_[low, score(x, y)])
        for x, y in odd
    ]


def show_means(title: str, columns: list[str], results: dict[str, list[list[float]]]) -> None:
    show(title, columns, {name: np.mean(runs, axis=0) for name, runs in results.items()})


def four_types(data: Path, repeats: int) -> None:
    """AUC by type, and its mean with clean and with contaminated training rows."""
    methods = METHODS | {f"MMOD, iterations={n}": peers.mmod(iterations=n) for n in (1, 10, 50)}
    for views in VIEWS:
        results, named, random = defaultdict(list), [], np.random.default_rng(0)
        for train, test in splits(data, views, repeats):
            odd = [outliers(kind, test, OUTLIERS, random) for kind in TYPES]
            dirty = contaminated(train, random)
            for name, method in methods.items():
                clean = aucs(method(train.x, train.y), test[:2], odd)
                after = aucs(method(*dirty), test[:2], odd)
                results[name].append([*clean, np.mean(clean), np.mean(after)])
            model = MMOD().fit(train.x, train.y)
            truth = ["both", "mismatch", "mismatch", ["first", "second"] * (OUTLIERS // 2)]
            right = [model.verdicts(*pairs) == name for pairs, name in zip(odd, truth, strict=True)]
            flagged = [model.decision_function(*pairs) > ODD for pairs in odd]
            named.append([np.mean(hit[flag]) for hit, flag in zip(right, flagged, strict=True)])
        show_means(f"AUC, {' + '.join(views)}", [*TYPES, "mean", "mean, contaminated"], results)
        show_means("right verdicts, of pairs past 3.5", [*TYPES], {"MMOD": named})


def papers_protocol(data: Path, repeats: int) -> None:
    """Rows of unit length, against 100 rows of Gaussian noise."""
    results, flagged, random = defaultdict(list), [], np.random.default_rng(0)
    for views in VIEWS:
        for train, test in splits(data, views, repeats):
            noise = [random.normal(size=(100, feed.shape[1])) for feed in test[:2]]
            known, normal, odd = (
                (peers.unit_length(rows[0]), peers.unit_length(rows[1]))
                for rows in (train, test, noise)
            )
            for name, method in (
                METHODS | {"distance from the mean": peers.distance_from_mean}
            ).items():
                results[name].append(aucs(method(*known), normal, [odd]))
            flagged.append([np.mean(peers.affine_weights(*known)(test.x).min(axis=1) < 0)])
    show_means("the paper's protocol", ["AUC"], results)
    show_means(
        "the paper's rule", ["share of normal pairs flagged"], {"any weight below 0": flagged}
    )


def cpu_seconds(work: Callable[[], object]) -> float:
    """The best of three runs, so that compiling is left out."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speed(rows: int, window: int = 2048, count: int = 10_000) -> None:
    """Whole scores, against only the four neighbour searches that a score needs, in NumPy."""
    random = np.random.default_rng(0)
    cause = random.normal(size=(count, 3))
    x, y = (cause @ random.normal(size=(3, 4)) + random.normal(0, 0.2, (count, 4)) for _ in "xy")

    def fit() -> NDArray[np.float32]:
        return fit_packed(x[:window], y[:window], np.arange(window), rows)

    def search() -> None:
        for feed in np.float32([x, y, x, y]):
            known = feed[:rows]
            for chunk in np.split(feed, count // 100):
                distance = (known * known).sum(axis=1) - 2 * chunk @ known.T
                np.argpartition(distance, NEIGHBOURS, axis=1)

    packed, skip = fit(), np.zeros((count, 2), np.int64)
    ours, theirs = cpu_seconds(lambda: table_parts(packed, x, y, skip)), cpu_seconds(search)
    print(
        f"{rows} references, 4 + 4 channels: {count / ours:,.0f} pairs a CPU-second, "
        f"{theirs / ours:.1f} times the NumPy search ({count / theirs:,.0f}); "
        f"a fit of {window} rows takes {1000 * cpu_seconds(fit):.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        four_types(arguments.data, arguments.repeats)
        papers_protocol(arguments.data, arguments.repeats)
        print()
        for rows in 256, 2048:
            speed(rows)


if __name__ == "__main__":
    main()
