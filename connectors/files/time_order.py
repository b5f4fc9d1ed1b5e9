"""Puts a long-form file in time order, since historians export one tag after another."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from oddwatch.connectors.batch import Batch
from oddwatch.connectors.codecs.merge import NAMES
from oddwatch.connectors.codecs.rows import Chunk, take

CHUNK_ROWS = 1 << 16
READING = np.dtype(
    [("time", "i8"), ("offset", "i8"), ("values", "f8", (1,)), ("label", "?")]
    + [(code, "i4") for code in NAMES]
)


def in_time_order(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The rejects first, then the readings. These wait on disk; memory takes 20 bytes for each."""
    names: dict[str, dict[Any, int]] = {code: defaultdict(count().__next__) for code in NAMES}
    labelled = False
    with tempfile.TemporaryFile() as spill:
        for chunk in chunks:
            batch, labelled = chunk.batch, chunk.labels is not None
            if chunk.rejects:
                yield take(chunk, slice(0))
            if len(batch):
                readings = np.zeros(len(batch), READING)
                for field in ("time", "offset", "values"):
                    readings[field] = getattr(batch, field)
                readings["label"] = chunk.labels if labelled else False
                for code, listed in NAMES.items():
                    codes = np.array([names[code][name] for name in getattr(batch, listed)])
                    readings[code] = codes[getattr(batch, code)]
                spill.write(readings.tobytes())
        if not spill.tell():
            return
        spill.flush()
        stored = np.memmap(spill, READING, "r")
        order = np.argsort(stored["time"], kind="stable")
        for start in range(0, len(order), CHUNK_ROWS):
            readings = stored[order[start : start + CHUNK_ROWS]]
            fields: dict[str, Any] = {
                name: np.array(readings[name]) for name in READING.names or ()
            }
            labels = fields.pop("label")
            fields |= {listed: list(names[code]) for code, listed in NAMES.items()}
            zeros = np.zeros(len(readings), np.int32)
            batch = Batch(**fields, partition=zeros, feed=zeros.astype(np.int8))
            yield Chunk(batch, labels if labelled else None, [])
