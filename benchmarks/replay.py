"""`oddwatch replay` against a plain river loop, by CPU time, on simulated pumps.

    python -m benchmarks.replay [CASE ...] [--scale 0.1]

oddwatch runs as a command that reads a file and writes --scores. `whole` is all of that from a cold
start, imports included, summed over its processes. `warm` is the rows that a longer file adds,
once the windows are full.

`growth` replays ten times the keys, the channels and the rows, less the cost of a tiny file.

`fleet-cores` is the wall time of replay and drill on every core, against one. `drill-cost` is the
CPU time of a drill, in replays of the same file: of simulated fleets, and of any that --file names.

The peer is MinMaxScaler and HalfSpaceTrees for each key, on rows that are already dicts, and past
its first window; its best of three counts. It gets a pair as one row, and at most 200 keys.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from river import anomaly, preprocessing

from oddwatch.daemon.demo.simulator import Fault, Fleet
from tests.histories import table

COMMAND = Path(sys.executable).with_name("oddwatch")
PEER_KEYS, PEER_WINDOW, PEER_ROWS = 200, 250, 20_000


class Case(NamedTuple):
    keys: int
    channels: int
    short: int  # steps
    long: int
    paired: bool = False
    suffix: str = ".csv"


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


SPEED = {
    "base": Case(200, 8, 10_000, 25_000),
    "keys-1": Case(1, 8, 100_000, 1_000_000),
    "keys-10000": Case(10_000, 8, 2_500, 4_500, suffix=".parquet"),
    "channels-1": Case(200, 1, 10_000, 25_000),
    "channels-38": Case(200, 38, 5_000, 12_000),
    "channels-500": Case(200, 500, 2_500, 4_500, suffix=".parquet"),
    "paired": Case(200, 8, 5_000, 12_000, paired=True),
}
DRILLS = [(1, 8, 100_000), (1, 300, 5_000), (30, 8, 2_000), (200, 38, 5_000)]
REPORTS = {"report-rows": (20, 50_000), "report-keys": (2_000, 500)}


LAUNCHER = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
"""A command's peak memory starts at its parent's, so its parent is forked while this is small."""


def run(*arguments: object) -> Cost:
    return LAUNCHER.submit(_run, arguments).result()


def _run(arguments: tuple[object, ...]) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"oddwatch failed: {arguments}")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(cpu, time.perf_counter() - started, usage.ru_maxrss / 1024)


def write(folder: Path, fleet: Fleet, steps: int, suffix: str) -> list[object]:
    """Save a fleet, and give the arguments that replay it."""
    paths = [folder / f"{feed}{suffix}" for feed in range(1 + fleet.paired)]
    kind = pyarrow.csv.CSVWriter if suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with ExitStack() as stack:
        writers = {}
        for batch in fleet.batches(steps, rows=2**19 // len(fleet.channels)):
            for feed, path in enumerate(paths):
                rows = table(batch.take(batch.feed == feed))
                if feed not in writers:
                    writers[feed] = stack.enter_context(kind(path, rows.schema))
                writers[feed].write_table(rows)
    return ["replay", paths[0], "--key", "pump", *(["--pair", paths[1]] if fleet.paired else [])]


def peer_rate(case: Case, scale: float) -> float:
    fleet = Fleet(min(case.keys, max(1, round(PEER_KEYS * scale))), case.channels)
    models = defaultdict(lambda: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0))
    rates = []
    for steps in (PEER_WINDOW, *[max(1, round(PEER_ROWS * scale) // len(fleet.keys))] * 3):
        batch = fleet.next(steps)
        rows = [dict(zip(fleet.channels, row, strict=True)) for row in batch.values.tolist()]
        started = time.process_time()
        for key, row in zip(batch.key.tolist(), rows, strict=True):
            models[key].score_one(row)
            models[key].learn_one(row)
        rates.append(len(rows) / (time.process_time() - started))
    return max(rates[1:])


def speed(case: Case, folder: Path, scale: float) -> str:
    costs, rows = [], []
    for steps in (round(case.short * scale), round(case.long * scale)):
        fleet = Fleet(case.keys, case.channels, paired=case.paired)
        costs.append(run(*write(folder, fleet, steps, case.suffix), "--scores", folder / "out"))
        rows.append(steps * case.keys)
    whole, warm = rows[1] / costs[1].cpu, (rows[1] - rows[0]) / (costs[1].cpu - costs[0].cpu)
    peer = peer_rate(case, scale)
    return (
        f"{rows[1]:,} rows; rows a CPU-second: peer {peer:,.0f}, "
        f"whole {whole:,.0f} ({whole / peer:.1f}x), warm {warm:,.0f} ({warm / peer:.1f}x); "
        f"{costs[1].megabytes:.0f} MB ({costs[0].megabytes:.0f} MB at {rows[0]:,} rows)"
    )


def report(keys: int, steps: int, folder: Path) -> str:
    """Each key has a fault every 1,000 records."""
    starts = range(400, steps, 1000)
    faults = [Fault("step", key, at, 50, key % 8, 15) for key in range(keys) for at in starts]
    arguments, page = write(folder, Fleet(keys, faults=faults), steps, ".csv"), folder / "page"
    without, with_page = run(*arguments), run(*arguments, "--report", page)
    return (
        f"{keys * steps:,} rows, {keys:,} keys: {with_page.cpu:.1f} CPU-seconds and "
        f"{with_page.megabytes:.0f} MB, against {without.cpu:.1f} and {without.megabytes:.0f} "
        f"without; the page is {page.stat().st_size / 1e6:.1f} MB"
    )


def growth(folder: Path, scale: float) -> str:
    def cost(keys: int, channels: int, steps: int) -> Cost:
        arguments = write(folder, Fleet(keys, channels), steps, ".csv")
        return run(*arguments, "--jobs", 1, "--scores", folder / "out")

    steps = round(2000 * scale)
    tiny, usual = cost(1, 8, 400), cost(100, 8, steps)
    larger = {"keys": (1000, 8, steps), "channels": (100, 80, steps), "rows": (100, 8, 10 * steps)}
    lines = []
    for name, sizes in larger.items():
        cpu, _, memory = np.subtract(cost(*sizes), tiny) / np.subtract(usual, tiny)
        lines.append(f"{name} {cpu:.1f} times the CPU and {memory:.1f} the memory")
    return f"at ten times the {', '.join(lines)}"


def cores(folder: Path, scale: float) -> str:
    lines = []
    for name, keys, steps in ("small", 4, 1000), ("large", 200, round(10_000 * scale)):
        _, *file = write(folder, Fleet(keys), steps, ".parquet")
        for command in "replay", "drill":
            one, every = run(command, *file, "--jobs", 1), run(command, *file)
            lines.append(f"{name} {command} {one.wall / every.wall:.2f}x")
    return f"{os.cpu_count()} cores against one: {', '.join(lines)}"


def drill_cost(folder: Path, scale: float, files: list[Path], key: str) -> str:
    def replays(*arguments: object) -> str:
        return f"{run('drill', *arguments).cpu / run('replay', *arguments).cpu:.1f}"

    lines = []
    for keys, channels, steps in DRILLS:
        _, *file = write(folder, Fleet(keys, channels), round(steps * scale), ".parquet")
        lines.append(f"{keys} keys of {channels} channels {replays(*file)}")
    lines += [f"{path.name} {replays(path, '--key', key)}" for path in files]
    return f"in replays: {', '.join(lines)}"


def help_time() -> str:
    asked = (["--help"], ["run", "--help"], ["replay", "--help"])
    medians = (sorted(run(*words).wall for _ in range(9))[4] for words in asked)
    return ", ".join(f"{' '.join(w)} {s:.2f} s" for w, s in zip(asked, medians, strict=True))


def main() -> None:
    names = [*SPEED, *REPORTS, "growth", "fleet-cores", "drill-cost", "help"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(names))
    parser.add_argument("--scale", type=float, default=1, help="of each length, for a trial run")
    parser.add_argument("--file", type=Path, action="append", default=[], help="for drill-cost")
    parser.add_argument("--key", default="key", help="the key column of those files")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no such case: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(*write(folder, Fleet(2, paired=True), 1000, ".csv"))  # compiles, once an installation
        for case in options.cases or names:
            if case in SPEED:
                line = speed(SPEED[case], folder, options.scale)
            elif case in REPORTS:
                keys, steps = REPORTS[case]
                line = report(max(1, round(keys * options.scale)), steps, folder)
            elif case == "growth":
                line = growth(folder, options.scale)
            elif case == "fleet-cores":
                line = cores(folder, options.scale)
            elif case == "drill-cost":
                line = drill_cost(folder, options.scale, options.file, options.key)
            else:
                line = help_time()
            print(f"{case:13} {line}", flush=True)


if __name__ == "__main__":
    main()
