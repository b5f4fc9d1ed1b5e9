"""The messages that fit a template, as columns, with no Python code run per message."""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddwatch.connectors.batch import Layout
from oddwatch.connectors.codecs.cells import Coded, Column, numbers
from oddwatch.connectors.codecs.limits import Refused
from oddwatch.connectors.codecs.stencil import (
    LONG,
    NUMBER,
    NUMERAL,
    ODD,
    Bytes,
    Cells,
    Indices,
    cut,
    gather,
)
from oddwatch.connectors.codecs.template import Leaf, Template, read_hole

Rows = NDArray[np.intp] | slice


class Joined(NamedTuple):
    """Messages end to end, each followed by a zero byte."""

    data: Bytes
    bounds: Indices
    sizes: Indices

    @classmethod
    def of(cls, messages: list[Any]) -> Self:
        try:
            data = np.frombuffer(b"\0".join([*messages, b""]), np.uint8)
        except TypeError:  # a tombstone
            return cls.of([message or b"" for message in messages])
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        return cls(data, np.concatenate([[0], np.cumsum(sizes + 1)]), sizes)


class Shreds:
    """A row for each record. A message is irregular if these columns would misstate it."""

    def __init__(self, template: Template, joined: Joined, todo: Indices) -> None:
        self.template, self._data, stencil = template, joined.data, template.stencil
        room, holes = len(todo), len(stencil.holes)
        if stencil.last >= 0:
            item = stencil.bounds[stencil.last + 1] - stencil.bounds[stencil.first + 1]
            joint = stencil.bounds[-1] - stencil.bounds[-2]
            room += joined.sizes[todo].sum() // (item + joint + 1)
        cells = Cells(
            np.empty(room, np.int64),
            np.empty((room, holes), np.uint8),
            np.empty((room, holes)),
            np.empty((room, holes, 2), np.int64),
            np.zeros(holes, np.uint8),
        )
        rows = cut(stencil, joined.data, joined.bounds, todo, cells)
        self.message, self._kind = cells.message[:rows], cells.kind[:rows]
        self._value, self._span = cells.value[:rows], cells.span[:rows]
        self._seen = cells.seen.tolist()
        self.fitted = np.zeros(len(joined.sizes), bool)
        self.fitted[self.message] = True
        self._irregular = np.zeros_like(self.fitted)

        if len(long := np.flatnonzero(self._value == LONG)):
            self._value.put(long, self._text(long).cast(pa.float64()).to_numpy())
        self._odd = {h: self._read_odd(h) for h, seen in enumerate(self._seen) if seen & ODD}

    def regular(self) -> Rows:
        """The rows of the messages that have not been found irregular."""
        if self._irregular.any():
            return np.flatnonzero(~self._irregular[self.message])
        return slice(None)

    def channels(self, names: Layout) -> tuple[Layout, NDArray[np.float64]]:
        """The named fields that are mostly numbers. A message that differs is irregular."""
        fields, layout, holes, mixed = self.template.fields, list[str](), [], {}
        for name in names:
            leaf = fields[name]
            if not isinstance(leaf, Leaf) or not self._only(leaf.hole, NUMBER | NUMERAL):
                values, is_text = numbers(self.column(name, slice(None), measured=False))
                if is_text is not None:
                    mostly_text = is_text.mean() > 0.5
                    self._irregular[self.message[is_text != mostly_text]] = True
                    if mostly_text:
                        continue
                mixed[len(layout)] = values
            layout.append(name)
            holes.append(leaf.hole if isinstance(leaf, Leaf) else 0)
        matrix = self._value.take(holes, 1)
        for place, values in mixed.items():
            matrix[:, place] = values
        return tuple(layout), matrix

    def column(self, name: str, rows: Rows, measured: bool) -> Column:
        """A field's cells. If they will only be `measured`, a numeral may come as its value."""
        leaf = self.template.fields[name]
        if not isinstance(leaf, Leaf):
            return [leaf] * len(self.message[rows])
        hole = leaf.hole
        if self._only(hole, NUMBER | NUMERAL * measured):
            return pa.array(self._value[rows, hole])
        if not self._seen[hole] & (NUMBER | ODD):
            return self._text(self._cells(hole)[rows])
        cells, kind = self._value[:, hole].astype(object), self._kind[:, hole]
        texts = (kind != NUMBER) & (kind != ODD)
        cells[texts] = self._text(self._cells(hole)[texts]).to_numpy(zero_copy_only=False)
        cells[kind == ODD] = self._odd.get(hole)
        return list(cells[rows].tolist())

    def _only(self, hole: int, kinds: int) -> bool:
        return not self._seen[hole] & ~kinds

    def _read_odd(self, hole: int) -> NDArray[np.object_]:
        rows = np.flatnonzero(self._kind[:, hole] == ODD)
        tokens = Coded.of(self._text(self._cells(hole)[rows]).view(pa.large_binary()))
        cells = np.empty(len(tokens.distinct), object)
        refused = np.zeros(len(cells), bool)
        for place, token in enumerate(tokens.distinct):
            try:
                cells[place] = read_hole(self.template.stencil.holes[hole], token)
            except Refused:
                refused[place] = True
        self._irregular[self.message[rows[refused[tokens.code]]]] = True
        return cells[tokens.code]

    def _text(self, cells: Indices) -> pa.Array:
        """Cells are numbered row after row."""
        spans, ends = self._span.reshape(-1, 2), np.zeros(len(cells) + 1, np.int64)
        text = np.empty((spans[:, 1][cells] - spans[:, 0][cells]).sum(), np.uint8)
        gather(self._data, spans, cells, text, ends)
        return pa.LargeStringArray.from_buffers(len(cells), pa.py_buffer(ends), pa.py_buffer(text))

    def _cells(self, hole: int) -> Indices:
        return np.arange(hole, self._kind.size, self._kind.shape[1])
