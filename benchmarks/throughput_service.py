"""The daemon as a service: latency, memory, the size of its state topic, and restoring it."""

import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import get_args

import msgspec
import numpy as np
import psutil
from confluent_kafka import Producer

from benchmarks.throughput_load import FULL, Load, cpu_seconds
from oddwatch.connectors.batch import Batch
from oddwatch.connectors.log import OutMessage, partitions_of, read_topic
from oddwatch.daemon.alerts.schema import Alert, micros
from oddwatch.daemon.demo.simulator import Fleet
from oddwatch.daemon.live.encoding import to_records
from oddwatch.daemon.pipeline.stats import KeyState
from tests.daemon.live.process import Daemon

SENDS = 100  # a second


def latency(load: Load, scale: float) -> None:
    """200 full keys at 20,000 records a second."""
    _live(load, 20_000, load.seed(200, FULL, round(4000 * scale), faults=200))


def realtime(load: Load, scale: float) -> None:
    """2,000 full keys of mixed ages that each report once a second, evenly spread over it."""
    _live(load, 2000, load.seed(2000, FULL, round(40 * scale), faults=150))


def young(load: Load, scale: float) -> None:
    """The same, but the keys have had only 1,000 to 2,000 records, so they retrain often."""
    _live(load, 2000, load.seed(2000, 1000, round(40 * scale), faults=150))


def _live(load: Load, rate: int, batches: Iterable[Batch]) -> None:
    """From handing a record to a producer until a `read_committed` reader has its alert."""
    first, *rest = batches
    script = [
        (message, stamp)
        for batch in rest
        for message, stamp in zip(
            to_records(batch, load.settings.feeds), batch.time.tolist(), strict=True
        )
    ]
    with load.daemon() as daemon, closing(load.log.reader()) as reader:
        load.speed(daemon.ready(), [first])  # which loads the compiled code
        reader.assign(load.log.offsets(partitions_of(load.log, load.settings.names.alerts), "end"))
        retrains, sent = daemon.count("retrains_total"), {}

        producer = Producer({"bootstrap.servers": load.bootstrap, "partitioner": "murmur2"})
        producer.list_topics(load.settings.topic)

        def send(part: list[tuple[OutMessage, int]]) -> float:
            """Gives the share of a core that the daemon took meanwhile."""
            began, before = time.monotonic(), cpu_seconds(daemon.process.pid)
            for start in range(0, len(part), rate // SENDS):
                time.sleep(max(0, began + start / rate - time.monotonic()))
                now = time.monotonic()
                for (topic, key, value, *_), stamp in part[start : start + rate // SENDS]:
                    sent[key, stamp] = now
                    producer.produce(topic, value, key)
                producer.poll(0)
            producer.flush()
            return (cpu_seconds(daemon.process.pid) - before) / (time.monotonic() - began)

        def send_all() -> list[float]:
            shares = [send(script[: len(script) // 2]), send(script[len(script) // 2 :])]
            while daemon.count("records_total") < len(first) + len(script):
                time.sleep(0.5)
            return shares

        delays = []
        with ThreadPoolExecutor() as threads:
            sending = threads.submit(send_all)
            while not sending.done():
                for messages in reader.poll(1, 0.1):
                    alert = msgspec.json.decode(messages.values[0], type=Alert)
                    record = alert.key.encode(), micros(alert.time)
                    if alert.offset is not None and record in sent:
                        delays.append(1000 * (time.monotonic() - sent[record]))
        retrains = daemon.count("retrains_total") - retrains
    median, p99 = np.percentile(delays, [50, 99])
    healthy, faulty = sending.result()
    print(
        f"{len(first):,} keys at {rate:,} records/s: {healthy:.1%} of a core while healthy, "
        f"and {faulty:.1%} while faults begin; "
        f"latency median {median:.0f} ms, p99 {p99:.0f} ms "
        f"({len(delays)} alerts, {retrains:.0f} retrains)"
    )


def fleet(load: Load, scale: float) -> None:
    """2,000 full keys through 4 million records, and then kill -9."""
    keys, rounds, steps = 2000, 4, round(500 * scale)
    batches = load.seed(keys, max(400, round(FULL * scale)), rounds * steps)
    with load.daemon() as daemon:
        daemon.ready()
        for _ in range(rounds):
            speed = load.speed(daemon, islice(batches, steps))
            live, compacted, read = _state_bytes(load)
            print(
                f"{keys:,} keys after {load.sent:,} records: {speed:,.0f} per CPU-second, "
                f"{memory(daemon)}, snapshots of {live / keys / 1e3:.0f} KB; "
                f"the state topic is {read / live:.2f} times that, {compacted / live:.2f} compacted"
            )
    with load.daemon() as daemon:
        seconds = daemon.ready().count("restore_duration_seconds_sum")
        resident = memory(daemon)
        restored = keys - daemon.count("keys", state="warming")
    print(f"restored {restored:,.0f} keys in {seconds:.1f} s, with {resident}")


def growth(load: Load, scale: float) -> None:
    """Ten times the keys, the channels or the rows is ten times the readings, and should cost at
    most ten times the CPU and the memory. What the daemon takes for one record is left out."""
    usual, costs = {"keys": 100, "channels": 8, "rows": round(1000 * scale)}, {}
    for name in "usual", *usual:
        keys, channels, rows = (size * (10 if each == name else 1) for each, size in usual.items())
        load, fleet = Load(load.log, load.bootstrap), Fleet(keys, channels)
        with load.daemon() as daemon:
            load.speed(daemon.ready(), [fleet.next(1).take(slice(1))])
            before = _own_bytes(daemon)
            speed = load.speed(daemon, fleet.batches(rows, 500_000 // max(channels, 16)))
            costs[name] = np.array([keys * rows / speed, (_own_bytes(daemon) - before) / 1e6])
        times = costs[name] / costs["usual"]
        print(
            f"{keys:,} keys, {channels} channels, {rows:,} rows each: {costs[name][0]:.1f} "
            f"CPU-seconds ({times[0]:.1f} times), {costs[name][1]:.0f} MB ({times[1]:.1f} times)"
        )


def memory(daemon: Daemon) -> str:
    keys = sum(daemon.count("keys", state=state) for state in get_args(KeyState))
    resident = psutil.Process(daemon.process.pid).memory_info().rss
    return (
        f"{resident / 1e6:.0f} MB resident ({_own_bytes(daemon) / 1e6:.0f} without mapped "
        f"libraries), and {daemon.count('state_bytes') / keys / 1e6:.2f} MB of the budget a key"
    )


def _own_bytes(daemon: Daemon) -> int:
    memory = psutil.Process(daemon.process.pid).memory_info()
    return memory.rss - memory.shared


def _state_bytes(load: Load) -> tuple[int, int, int]:
    """Of the latest snapshots, of the latest of every entry, and of all that a restore reads."""
    latest: dict[tuple[bytes, int], int] = defaultdict(int)
    read = 0
    for messages in read_topic(load.log, load.settings.names.state):
        sizes = [len(value or b"") for value in messages.values]
        latest.update(
            zip(zip(messages.keys, messages.partition.tolist(), strict=True), sizes, strict=True)
        )
        read += sum(sizes)
    live = sum(size for (key, _), size in latest.items() if key.startswith(b"key/"))
    return live, sum(latest.values()), read
