"""From the scanner's cells to a `Block`, with no Python code run for each message."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddwatch.connectors.codecs.catalog import ABSENT, FIXED, WORD, Catalog
from oddwatch.connectors.codecs.cells import Coded, Column, numbers
from oddwatch.connectors.codecs.limits import Refused
from oddwatch.connectors.codecs.quality import SCHEMES, Quality
from oddwatch.connectors.codecs.rows import Block, check_padding
from oddwatch.connectors.codecs.scanner import (
    LONG,
    NUMBER,
    NUMERAL,
    ODD,
    TEXT,
    TIME,
    Bytes,
    Cells,
    Indices,
    gather,
    spread,
)
from oddwatch.connectors.codecs.template import read_hole
from oddwatch.connectors.numbering import distinct_codes


class Scanned:
    """The first `rows` records of `cells`. A message that they would misstate is left out."""

    def __init__(self, catalog: Catalog, data: Bytes, cells: Cells, rows: int) -> None:
        self._catalog, self._data, self._cells = catalog, data, cells
        self._message, self._start = cells.message[:rows], cells.start[: rows + 1]
        self._kind, self._hole = cells.kind[: self._start[-1]], cells.hole[: self._start[-1]]
        self._left_out = [np.zeros(0, np.int64)]
        seen = np.bitwise_or.reduce(self._kind)
        if seen & LONG:
            long = np.flatnonzero(self._kind & LONG)
            cells.value[long] = self._text(long).cast(pa.float64()).to_numpy()
            self._kind[long] ^= LONG
        self._odd = np.flatnonzero(self._kind == ODD) if seen & ODD else np.zeros(0, np.int64)
        self._odd_values = self._read_odd()
        if seen & (TEXT | ODD):
            self._read_words()

    def block(self, quality: Quality, measured: set[str]) -> Block | None:
        """A `measured` role is only ever a number, so a numeral may come as its value."""
        catalog, cells = self._catalog, self._cells
        if catalog.has_flags:
            self._blank_bad(quality)
        rows = np.arange(len(self._message))
        if len(left_out := np.concatenate(self._left_out)):
            messages = self._message[np.searchsorted(self._start, left_out, "right") - 1]
            rows = rows[~np.isin(self._message, messages)]
        if not len(rows):
            return None
        if (np.diff(self._message) < 0).any():  # some were scanned in a later round
            rows = rows[np.argsort(self._message.take(rows), kind="stable")]
        shape, start = cells.shape.take(rows), cells.start.take(rows)
        check_padding(widths := catalog.widths.take(shape))
        values = np.full((len(rows), widths.max()), np.nan)
        spread(cells, rows, catalog.column, values)
        columns, gaps = {}, {}
        for role, holes in catalog.role_holes.items():
            hole = holes.take(shape)
            if hole.min() >= 0:
                columns[role] = self._column(start + hole, role in measured)
            elif not (absent := hole == ABSENT).all():
                column = np.full(len(rows), None)
                column[hole >= 0] = self._objects((start + hole)[hole >= 0])
                column[hole == FIXED] = [catalog.roles[n][role] for n in shape[hole == FIXED]]
                columns[role], gaps[role] = column.tolist(), absent
        used, place = distinct_codes(shape)
        layout = Coded(used.tolist(), place).convert(catalog.layouts.__getitem__)
        return Block(self._message.take(rows), columns, layout.distinct, layout.code, values, gaps)

    def _read_odd(self) -> NDArray[np.object_]:
        found = np.empty(len(self._odd), object)
        takes = self._catalog.table.holes["takes"][self._hole[self._odd]]
        for each in set(takes.tolist()):
            some = self._odd[takes == each]
            tokens = Coded.of(self._text(some).view(pa.large_binary()))
            read, refused = np.empty(len(tokens.distinct), object), []
            for place, token in enumerate(tokens.distinct):
                try:
                    read[place] = read_hole(each, token)
                except Refused, ValueError:
                    refused.append(place)
            self._left_out.append(some[np.isin(tokens.code, refused)])
            found[takes == each] = read[tokens.code]
        return found

    def _read_words(self) -> None:
        """Text in a channel must stand for a number, such as `Bad`, and other text must not."""
        some = np.flatnonzero((self._kind & (TEXT | ODD)) != 0)
        column = self._catalog.column.take(self._hole.take(some))
        some, is_word = some[column >= WORD], column[column >= WORD] == WORD
        if len(some):
            self._cells.value[some], is_text = numbers(self._column(some, measured=False))
            self._left_out.append(some[is_word if is_text is None else is_word != is_text])

    def _blank_bad(self, quality: Quality) -> None:
        distance, scheme = self._catalog.flag[self._hole], self._catalog.scheme[self._hole]
        bad = []
        for number, name in enumerate(SCHEMES):
            if len(some := np.flatnonzero((distance != 0) & (scheme == number))):
                flags = Coded.of(self._column(some + distance[some], measured=False))
                bad.append(some[~flags.test(partial(quality.is_good, name))])
        for some in bad:
            self._cells.value[some] = np.nan

    def _column(self, cells: Indices, measured: bool) -> Column:
        kinds = int(np.bitwise_or.reduce(self._kind.take(cells)))
        if not kinds & ~(NUMBER | NUMERAL * measured):
            return pa.array(self._cells.value.take(cells))
        if kinds == TIME:
            return self._times(cells)
        return self._objects(cells).tolist() if kinds & ~(TEXT | NUMERAL) else self._text(cells)

    def _objects(self, cells: Indices) -> NDArray[Any]:
        found, kind = self._cells.value.take(cells).astype(object), self._kind.take(cells)
        texts = (kind == TEXT) | (kind == NUMERAL)
        found[texts] = self._text(cells[texts]).to_numpy(zero_copy_only=False)
        found[kind == TIME] = self._times(cells[kind == TIME]).to_pylist()
        found[kind == ODD] = self._odd_values[np.searchsorted(self._odd, cells[kind == ODD])]
        return found

    def _times(self, cells: Indices) -> pa.Array:
        return pa.array(self._cells.value.take(cells).astype(np.int64), pa.timestamp("us", "UTC"))

    def _text(self, cells: Indices) -> pa.Array:
        spans, ends = self._cells.span, np.zeros(len(cells) + 1, np.int64)
        chosen = spans.take(cells, 0)
        text = np.empty(chosen[:, 1].sum() - chosen[:, 0].sum(), np.uint8)
        gather(self._data, spans, cells, text, ends)
        return pa.LargeStringArray.from_buffers(len(cells), pa.py_buffer(ends), pa.py_buffer(text))
