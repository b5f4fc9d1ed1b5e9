"""Chunks that were read in different ways, put back in the order of the input."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from oddwatch.connectors.batch import Batch, Reject
from oddwatch.connectors.codecs.cells import Coded
from oddwatch.connectors.codecs.rows import Chunk, take

NAMES = {"key": "keys", "layout": "layouts", "state": "states"}


def merge(chunks: Sequence[Chunk], rejects: Sequence[Reject], labelled: bool) -> Chunk:
    """Rows by offset, and the first reject of each position."""
    first: dict[int, Reject] = {}
    for reject in chain(rejects, *(chunk.rejects for chunk in chunks)):
        first.setdefault(reject.position, reject)
    rejects = sorted(first.values())
    chunks = [chunk for chunk in chunks if len(chunk.batch)]
    if not chunks:
        none = np.zeros(0, np.int64)
        empty = Batch.of([], none, (), np.zeros((0, 0)), none)
        return Chunk(empty, np.zeros(0, bool) if labelled else None, rejects)
    if len(chunks) == 1:
        return chunks[0]._replace(rejects=rejects)
    batch = _concatenate([chunk.batch for chunk in chunks])
    labels = [chunk.labels for chunk in chunks if chunk.labels is not None]
    whole = Chunk(batch, np.concatenate(labels) if labelled else None, rejects)
    return take(whole, np.argsort(batch.offset, kind="stable"))


def _concatenate(batches: list[Batch]) -> Batch:
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(batch, name) for batch in batches])
        for name in ("time", "partition", "offset", "feed")
    }
    for code, names in NAMES.items():
        lists = [getattr(batch, names) for batch in batches]
        coded = Coded.of(chain(*lists))
        recodes = np.split(coded.code, np.cumsum(list(map(len, lists)))[:-1])
        fields[names] = coded.distinct
        fields[code] = np.concatenate(
            [recode[getattr(batch, code)] for recode, batch in zip(recodes, batches, strict=True)]
        )
    width = max(batch.values.shape[1] for batch in batches)
    values = np.full((len(fields["time"]), width), np.nan)
    start = 0
    for batch in batches:
        values[start : start + len(batch), : batch.values.shape[1]] = batch.values
        start += len(batch)
    return Batch(values=values, **fields)
