"""The daemon on real Kafka, in records per CPU-second, beside its peers in the same run.

    python -m benchmarks.throughput [CASE ...] [--scale X] [--bootstrap HOST:PORT]

The records are simulated. Retraining and transactions are on, and all of a process's threads and
children are counted; the broker is not. "Cold" is a key's first 8,192 rows, and "warm" the next
8,192. A case varies one thing from `base`, which is 200 keys of 8 channels as flat JSON. Shapes
that are slow to write have fewer keys. A tag, or half of a pair, counts as one record.
Each case takes about a minute or less.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import throughput_service
from benchmarks.shapes import avro_schema, mock_registry
from benchmarks.throughput_load import FULL, Load, cpu_seconds
from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.log import Log
from oddwatch.daemon.demo.simulator import Fleet
from tests.broker import Broker

HERE = Path(__file__).parent
QUIX_WARM = 260
"""Records of a key before Quix is timed: HalfSpaceTrees does not score until it has 250."""


class Case(NamedTuple):
    keys: int = 200
    channels: int = 8
    steps: int = FULL  # timed once warm
    shape: str = "flat"
    client: str = "confluent"
    peers: tuple[str, ...] = ("quix",)


CASES = {
    "base": Case(peers=("quix", "decode")),
    "channels-1": Case(channels=1, peers=("decode",)),
    "channels-38": Case(keys=76, channels=38, peers=("quix", "decode")),
    "channels-100": Case(keys=20, channels=100, peers=("decode",)),
    "channels-1000": Case(keys=2, channels=1000, peers=("decode",)),
    "keys-1": Case(keys=1, steps=60 * FULL),
    "keys-10000": Case(keys=10_000, steps=200, peers=()),
    "own-names": Case(keys=76, channels=40, shape="own names"),
    "tags": Case(keys=25, shape="tags"),
    "tags-rekeyed": Case(keys=25, shape="re-keyed tags"),
    "avro": Case(keys=76, shape="avro"),
    "paired": Case(keys=76, shape="pair"),
    "kafka-python": Case(keys=25, client="kafka-python"),
}
SERVICE = {
    name: getattr(throughput_service, name)
    for name in ("latency", "realtime", "young", "fleet", "growth")
}


def quix_python() -> Path:
    """Quix Streams pins an older confluent-kafka, which has no build for Python 3.15."""
    folder = HERE.parent / ".venv-quix"
    if not folder.exists():
        subprocess.run(["python3.14", "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    subprocess.run(
        [python, "-m", "pip", "-qq", "install", "quixstreams[avro]", "river"], check=True
    )
    return python


@contextmanager
def peer_process(
    peer: str, load: Load, fleet: Fleet, registry: str, marks: list[int]
) -> Iterator[subprocess.Popen]:
    python = quix_python() if peer == "quix" else sys.executable
    job = {
        "peer": peer,
        "shape": load.shape.peer,
        "bootstrap": load.bootstrap,
        "registry": registry,
        "topics": load.settings.feeds,
        "channels": fleet.channels,
        "marks": marks,
    }
    command = [python, "-Wignore", HERE / "throughput_peers.py", json.dumps(job)]
    with (
        tempfile.TemporaryDirectory() as folder,  # Quix makes one of its own wherever it runs
        subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def peer_speed(
    log: Log, bootstrap: str, registry: str, peer: str, case: Case, scale: float
) -> float:
    def new_fleet() -> Fleet:
        return Fleet(case.keys, case.channels, paired=case.shape == "pair")

    load, fleet = Load(log, bootstrap, case.shape), new_fleet()
    each_step = len(list(load.shape.write(new_fleet().next(1), load.settings.feeds)))
    rows = 80_000 if peer == "quix" else 12_000_000 // max(case.channels, 8)
    phases = [QUIX_WARM, max(1, round(rows * scale / case.keys))]
    marks = [each_step * phases[0], each_step * sum(phases)]
    with peer_process(peer, load, fleet, registry, marks) as process:
        for steps in phases:
            with load.staged(fleet.batches(steps)):
                before = cpu_seconds(process.pid)
            assert process.stdout.readline(), f"{peer} stopped"
        return each_step * phases[-1] / (cpu_seconds(process.pid) - before)


def measure(log: Log, bootstrap: str, registry: str, name: str, scale: float) -> None:
    case = CASES[name]
    load = Load(log, bootstrap, case.shape)
    full, steps = max(400, round(FULL * scale)), round(case.steps * scale)
    seeded = load.seed(case.keys, full, steps) if case.keys > 1000 else None
    flags = ["--schema-registry", registry] if case.shape == "avro" else []
    with load.daemon("--client", case.client, *flags) as daemon:
        daemon.ready()
        if seeded:
            speeds = {"warm": load.speed(daemon, seeded)}
        else:
            fleet = Fleet(case.keys, case.channels, paired=case.shape == "pair")
            rows = 500_000 // max(case.channels, 16)
            speeds = {"cold": load.speed(daemon, fleet.batches(full, rows))}
            speeds["warm"] = load.speed(daemon, fleet.batches(steps, rows))
        memory = throughput_service.memory(daemon)
        daemon.stop()
    line = f"{name} ({case.keys:,} keys, {case.channels} channels): "
    line += ", ".join(f"{speed:,.0f} {phase}" for phase, speed in speeds.items())
    line += f"; {memory}"
    for peer in case.peers:
        speed = peer_speed(log, bootstrap, registry, peer, case, scale)
        if peer == "quix":
            times = " and ".join(f"{ours / speed:.1f}" for ours in speeds.values())
            line += f"; {times} times Quix with river ({speed:,.0f})"
        else:
            line += f"; {speeds['warm'] / speed:.0%} of consuming and decoding alone ({speed:,.0f})"
    print(line, flush=True)


def main() -> None:
    names = [*CASES, *SERVICE]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"Of {', '.join(names)}. Default: all.")
    parser.add_argument("--scale", type=float, default=1, help="Below 1, a smoke test.")
    parser.add_argument("--bootstrap", help="Default: a new broker for each case.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case {unknown.pop()}")
    for name in options.cases or names:
        with ExitStack() as stack:
            bootstrap = options.bootstrap or stack.enter_context(Broker()).address
            log = stack.enter_context(connect(KafkaSettings(bootstrap=bootstrap)))
            if name in SERVICE:
                SERVICE[name](Load(log, bootstrap), options.scale)
            else:
                schema = avro_schema(list(Fleet(1, CASES[name].channels).channels))
                registry = stack.enter_context(mock_registry({1: schema}))
                measure(log, bootstrap, registry.url, name, options.scale)


if __name__ == "__main__":
    main()
