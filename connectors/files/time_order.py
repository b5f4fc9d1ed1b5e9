"""Puts rows in time order, since historians export one tag or one machine after another.

Each chunk is sorted and waits on disk. Then time is cut into slices of about `CHUNK_ROWS` rows, and
each slice is gathered from the chunks that reach into it.
"""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import NAME_LISTS, Batch
from oddwatch.connectors.codecs.rows import Chunk, take
from oddwatch.connectors.numbering import Numbering

CHUNK_ROWS = 1 << 16
SAMPLE_EVERY = 256  # rows of a chunk, for the times from which the cuts are chosen
FIELDS = [("time", "i8"), ("offset", "i8"), ("feed", "i1"), ("label", "?")] + [
    (code, "i4") for code in NAME_LISTS
]


class _Run(NamedTuple):
    """A sorted chunk on disk."""

    position: int
    rows: int
    dtype: np.dtype[np.void]

    def read(self, spill: IO[bytes], start: int, stop: int) -> NDArray[np.void]:
        spill.seek(self.position + start * self.dtype.itemsize)
        return np.frombuffer(spill.read((stop - start) * self.dtype.itemsize), self.dtype)


def in_time_order(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The rejects first, then the rows. Those with equal times keep their order."""
    names = {code: Numbering[Any]() for code in NAME_LISTS}
    labelled, runs, samples = False, [], []
    with tempfile.TemporaryFile() as spill:
        for chunk in chunks:
            labelled = labelled or chunk.labels is not None
            if chunk.rejects:
                yield take(chunk, slice(0))
            if len(chunk.batch):
                rows = _by_time(_packed(chunk, names))
                runs.append(_Run(spill.tell(), len(rows), rows.dtype))
                samples.append(rows["time"][::SAMPLE_EVERY].copy())
                spill.write(rows.tobytes())
        if not runs:
            return
        cuts = np.unique(np.sort(np.concatenate(samples))[:: max(1, CHUNK_ROWS // SAMPLE_EVERY)])
        edges = np.array(
            [
                [*np.searchsorted(run.read(spill, 0, run.rows)["time"], cuts), run.rows]
                for run in runs
            ]
        )
        for starts, stops in zip(edges.T, edges.T[1:], strict=False):
            reached = np.flatnonzero(stops > starts)
            parts = [runs[i].read(spill, starts[i], stops[i]) for i in reached]
            yield _unpacked(parts, names, labelled)


def _by_time(rows: NDArray[np.void]) -> NDArray[np.void]:
    return rows.take(np.argsort(rows["time"], kind="stable"))


def _packed(chunk: Chunk, names: dict[str, Numbering[Any]]) -> NDArray[np.void]:
    batch = chunk.batch
    rows = np.zeros(len(batch), [*FIELDS, ("values", "f8", batch.values.shape[1:])])
    for field in ("time", "offset", "feed", "values"):
        rows[field] = getattr(batch, field)
    rows["label"] = False if chunk.labels is None else chunk.labels
    for code, listed in NAME_LISTS.items():
        rows[code] = names[code].number(getattr(batch, listed)).take(getattr(batch, code))
    return rows


def _unpacked(
    parts: list[NDArray[np.void]], names: dict[str, Numbering[Any]], labelled: bool
) -> Chunk:
    fields: dict[str, Any] = {name: np.concatenate([p[name] for p in parts]) for name, _ in FIELDS}
    rows, start = len(fields["time"]), 0
    values = np.full((rows, max(part["values"].shape[1] for part in parts)), np.nan)
    for part in parts:
        values[start : start + len(part), : part["values"].shape[1]] = part["values"]
        start += len(part)
    labels = fields.pop("label")
    fields |= {listed: list(names[code]) for code, listed in NAME_LISTS.items()}
    batch = Batch(**fields, values=values, partition=np.zeros(rows, np.int32))
    chunk = Chunk(batch, labels if labelled else None, [])
    return take(chunk, np.argsort(batch.time, kind="stable"))
