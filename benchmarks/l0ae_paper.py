"""L0-AE against its paper: the synthetic sets, the sweep over C_p, real tables, and speed.

    python -m benchmarks.l0ae_paper DATA [--seeds 3] [--only synthetic|sweep|tables|speed]

DATA holds tables/*.npz, each with the arrays X and y. Every row is trained on, then scored.
"""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import minmax_scale
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks.markdown import show
from oddwatch.models.l0ae import L0AE, Matrix

Table = tuple[Matrix, NDArray[np.bool_]]
Method = Callable[[Matrix, int], Matrix]


def l0ae(**parameters: float) -> Method:
    return lambda X, seed: L0AE(seed=seed, **parameters).fit(X).decision_function(X)


METHODS: dict[str, Method] = {
    "L0AE": l0ae(),
    "plain squared error": l0ae(whiten=False),
    "untrimmed": l0ae(trim=0),
    "Isolation Forest": lambda X, seed: -IsolationForest(random_state=seed).fit(X).score_samples(X),
}


def synthetic() -> dict[str, Table]:
    """The three sets of section 5.1.1."""
    random = np.random.default_rng(0)

    def ring(count: int, centre: float, inner: float, outer: float) -> Matrix:
        radius, angle = random.uniform(inner, outer, count), random.uniform(0, 2 * np.pi, count)
        return centre + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])

    x = random.uniform(-1, 1, 9000)
    parabola = np.column_stack([x, 2 * x**2 - 1])
    rings = np.vstack([ring(4875, 0.5, 0, 0.5), ring(4875, -0.5, 0.4, 0.5)])
    sets = {
        "global": (parabola, random.uniform(-1, 1, (1000, 2))),
        "clustered": (parabola, random.normal([-0.1087, 0.6826], 0.04, (1000, 2))),
        "local": (rings, ring(250, -0.5, 0, 0.35)),
    }
    return {name: (np.vstack(s), np.arange(10_000) >= len(s[0])) for name, s in sets.items()}


def real(data: Path) -> dict[str, Table]:
    files = {path.stem: np.load(path) for path in sorted((data / "tables").glob("*.npz"))}
    if not files:
        raise SystemExit(f"There is no .npz file in {data / 'tables'}.")
    return {name: (file["X"].astype(float), file["y"] > 0) for name, file in files.items()}


def compare(title: str, tables: dict[str, Table], methods: dict[str, Method], seeds: int) -> None:
    rows = {
        name: [
            np.mean([roc_auc_score(y, method(X, seed)) for seed in range(seeds)])
            for method in methods.values()
        ]
        for name, (X, y) in tables.items()
    }
    show(title, list(methods), rows | {"mean": np.mean(list(rows.values()), axis=0)})


def plain_loop(X: Matrix, trim: float = 0.3) -> Matrix:
    """The recipe of section 5.2, as one would write it in torch: 400 epochs of 50 batches."""
    torch.manual_seed(0)
    rows = torch.tensor(minmax_scale(X, (-1, 1)), dtype=torch.float32)
    inputs, hidden, code = (math.ceil(X.shape[1] ** power) for power in (1, 0.5, 0.25))
    encoder = nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, code)
    network = nn.Sequential(*encoder, nn.Linear(code, hidden), nn.ReLU(), nn.Linear(hidden, inputs))
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        return (rows - network(rows)).square().sum(1)

    for _ in range(400):
        with torch.no_grad():
            mask = torch.ones(len(rows))
            mask[loss(rows).topk(int(trim * len(rows))).indices] = 0
        for batch in torch.randperm(len(rows)).tensor_split(50):
            optimiser.zero_grad()
            (loss(rows[batch]) * mask[batch]).mean().backward()
            optimiser.step()
    return loss(rows).detach().numpy()


def speed(tables: dict[str, Table]) -> None:
    """CPU-seconds to fit and score, with one seed."""
    rows = {}
    for name, (X, y) in tables.items():
        start = time.process_time()
        ours = METHODS["L0AE"](X, 0)
        middle = time.process_time()
        theirs = plain_loop(X)
        fast, slow = middle - start, time.process_time() - middle
        rows[name] = [fast, slow, slow / fast, roc_auc_score(y, ours), roc_auc_score(y, theirs)]
    columns = ["L0AE, s", "plain loop, s", "ratio", "L0AE, AUC", "plain loop, AUC"]
    show("speed", columns, rows | {"mean": np.mean(list(rows.values()), axis=0)})


def main() -> None:
    sweep = {f"{trim:.2f}": l0ae(trim=trim) for trim in (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)}
    parts: dict[str, Callable[[], None]] = {
        "synthetic": lambda: compare("AUC", synthetic(), METHODS, arguments.seeds),
        "sweep": lambda: compare("AUC by C_p", synthetic() | real(arguments.data), sweep, 1),
        "tables": lambda: compare("AUC", real(arguments.data), METHODS, arguments.seeds),
        "speed": lambda: speed(real(arguments.data)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=parts, action="append")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for part in arguments.only or parts:
            parts[part]()


if __name__ == "__main__":
    main()
