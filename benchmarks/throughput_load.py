"""Simulated records for the daemon's benchmarks, and the CPU time that a process spends on them."""

import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import psutil
from confluent_kafka import Producer

from benchmarks.throughput_shapes import SHAPES
from oddwatch.connectors.batch import Batch
from oddwatch.connectors.log import Log, OutMessage, Partition, partition_for, partitions_of
from oddwatch.daemon.cli.commands.run import Settings
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.state.shard import Shard
from oddwatch.daemon.pipeline.pipeline import Pipeline
from tests.daemon.live.process import Daemon

PARTITIONS = 4
FULL = 8192
"""Records after which a key's window is full, and as many as its longest time between retrains."""
ORIGINALS = 200


class Load:
    """One or two new topics."""

    def __init__(self, log: Log, bootstrap: str, shape: str = "flat") -> None:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        self.log, self.bootstrap, self.sent = log, bootstrap, 0
        self.shape, paired = SHAPES[shape], shape == "pair"
        self.settings = Settings(topic=name, pair_topic=f"{name}-b" if paired else None)
        for topic in self.settings.feeds:
            topics.create(log, topic, PARTITIONS)

    def daemon(self, *flags: str) -> closing[Daemon]:
        topic, *pair = self.settings.feeds
        pair_flags = ["--pair-topic", *pair] if pair else []
        return closing(Daemon(self.bootstrap, topic, *pair_flags, *self.shape.flags, *flags))

    @contextmanager
    def staged(self, batches: Iterable[Batch]) -> Iterator[None]:
        """Write records that become visible, all at once, when the block ends."""
        config = {"transactional.id": self.settings.topic, "transaction.timeout.ms": 900_000}
        producer = Producer(
            {
                "bootstrap.servers": self.bootstrap,
                "partitioner": "murmur2",
                "linger.ms": 50,
                "queue.buffering.max.messages": 1_000_000,
                **config,
            }
        )
        producer.init_transactions()
        producer.begin_transaction()
        for batch in batches:
            for topic, key, value, *_ in self.shape.write(batch, self.settings.feeds):
                producer.produce(topic, value, key)
                self.sent += 1
            producer.flush()
        yield
        producer.commit_transaction()

    def speed(self, daemon: Daemon, batches: Iterable[Batch]) -> float:
        """Messages per CPU-second."""
        sent, counted = self.sent, daemon.count("records_total")
        with self.staged(batches):
            before = cpu_seconds(daemon.process.pid)
        # A scrape costs the daemon CPU time, and the group's offsets do not.
        group = self.settings.names.group
        inputs = [at for topic in self.settings.feeds for at in partitions_of(self.log, topic)]
        ends = self.log.offsets(inputs, "end")
        while sum(self.log.committed(group, inputs).values()) < sum(ends.values()) - len(inputs):
            assert daemon.process.poll() is None, daemon.output
            time.sleep(0.1)
        while daemon.count("records_total") < counted + self.sent - sent:
            time.sleep(0.3)
        return (self.sent - sent) / (cpu_seconds(daemon.process.pid) - before)

    def seed(self, keys: int, full: int, steps: int, faults: int = 0) -> Iterator[Batch]:
        """Store the state of many full keys, and give their next `steps` records.

        Warming them all would take 8,192 records each. So they are copies of 200 keys, taken at
        different ages, which also spreads their retrains out as a real fleet's are. The
        `faults` are spread over the second half of the records.
        """
        copies, names = keys // ORIGINALS, self.settings.names
        ages = [full + copy * full // copies for copy in range(copies)]
        fleet = Fleet(ORIGINALS)
        shards = [Shard(Partition(names.state, number)) for number in range(PARTITIONS)]
        topics.create(self.log, names.state, PARTITIONS, topics.STATE)
        with closing(Pipeline(self.settings)) as pipeline, closing(self.log.writer()) as writer:
            for copy, age in enumerate(ages):
                for batch in fleet.batches(age - fleet.step):
                    pipeline.process(batch)
                for key in (f"{key}+{copy}" for key in fleet.keys):
                    shards[partition_for(key.encode(), PARTITIONS)].due.add(key)
                records: list[OutMessage] = []
                for shard in shards:
                    shard.begin([], 0)
                    for key in shard.keys_to_snapshot():
                        records += shard.put_snapshot(key, pipeline.snapshot(key.split("+")[0]))
                    records.append(shard.put_head({"feeds": self.settings.feeds, "rekeyed": False}))
                writer.send(records)
        starts = np.linspace(steps // 2 + 1, steps, faults, endpoint=False, dtype=int).tolist()
        planted = [
            Fault("step", n % ORIGINALS, ages[n % copies] + start, 40, n % 5, 15)
            for n, start in enumerate(starts)
        ]
        readings = Fleet(ORIGINALS, faults=planted).next(ages[-1] + steps)

        def step_of_every_copy(step: int) -> Batch:
            starts = [(age + step) * ORIGINALS for age in ages]
            parts = [readings.take(slice(start, start + ORIGINALS)) for start in starts]
            return Batch.join([replace(p, keys=copied[c]) for c, p in enumerate(parts)])

        copied = [[f"{key}+{copy}" for key in fleet.keys] for copy in range(copies)]
        return map(step_of_every_copy, range(steps))


def cpu_seconds(pid: int) -> float:
    """Of the process, its threads and its children."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])
