"""Chunks that were read in different ways, put back in the order of the input."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from oddwatch.connectors.batch import Batch, Reject
from oddwatch.connectors.codecs.rows import Chunk, take


def merge(chunks: Sequence[Chunk], rejects: Sequence[Reject], labelled: bool) -> Chunk:
    """Rows by offset, and the first reject of each position."""
    first: dict[int, Reject] = {}
    for reject in chain(rejects, *(chunk.rejects for chunk in chunks)):
        first.setdefault(reject.position, reject)
    rejects = sorted(first.values())
    chunks = [chunk for chunk in chunks if len(chunk.batch)]
    if not chunks:
        return Chunk(Batch.empty(), np.zeros(0, bool) if labelled else None, rejects)
    if len(chunks) == 1:
        return chunks[0]._replace(rejects=rejects)
    batch = Batch.join([chunk.batch for chunk in chunks])
    labels = [chunk.labels for chunk in chunks if chunk.labels is not None]
    whole = Chunk(batch, np.concatenate(labels) if labelled else None, rejects)
    return take(whole, np.argsort(batch.offset, kind="stable"))
