"""What the daemon is compared with. Each reads a topic, and prints a line at each of the counts.

    python throughput_peers.py quix|decode BOOTSTRAP TOPIC CHANNEL,... COUNT...

This file imports nothing of ours, because Quix Streams needs an environment of its own.
"""

import gc
import sys
from collections import defaultdict
from itertools import chain


class Counter:
    def __init__(self, marks: list[int]) -> None:
        self._marks, self._count = marks, 0

    def add(self, records: int) -> None:
        self._count += records
        while self._marks and self._count >= self._marks[0]:
            print(self._marks.pop(0), flush=True)


def quix(bootstrap: str, topic: str, channels: list[str], counter: Counter) -> None:
    """What a user would write. Its models are in memory only, and it uses no transactions."""
    from quixstreams import Application
    from river import anomaly, preprocessing

    models = defaultdict(lambda: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0))

    def score(value: dict, key: bytes, timestamp: int, headers: object) -> dict:
        time, model = value.pop("time"), models[key]
        result = {"time": time, "score": model.score_one(value)}
        model.learn_one(value)
        counter.add(1)
        return result

    app = Application(
        bootstrap, consumer_group=topic, auto_offset_reset="earliest", loglevel="ERROR"
    )
    scored = app.dataframe(app.topic(topic)).apply(score, metadata=True)
    scored.filter(lambda result: result["score"] > 0.995).to_topic(app.topic(f"{topic}.alerts"))
    app.run()


def decode(bootstrap: str, topic: str, channels: list[str], counter: Counter) -> None:
    """The ceiling: messages into a matrix, for a shape that is known beforehand."""
    import msgspec
    import numpy as np
    from confluent_kafka import Consumer, Message

    # The time is a field that it passes over.
    row = msgspec.defstruct("Row", [(name, float) for name in channels], gc=False)
    read = msgspec.json.Decoder(row).decode
    ours = {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": f"{topic}.decode", **ours})
    consumer.subscribe([topic])
    gc.disable()
    while True:
        messages = consumer.consume(2000, 0.1)
        rows = map(msgspec.structs.astuple, map(read, map(Message.value, messages)))
        matrix = np.fromiter(chain.from_iterable(rows), float).reshape(-1, len(channels))
        counter.add(len(matrix))


if __name__ == "__main__":
    peer, bootstrap, topic, channels, *marks = sys.argv[1:]
    run = {"quix": quix, "decode": decode}[peer]
    run(bootstrap, topic, channels.split(","), Counter(list(map(int, marks))))
