"""Opens a file of readings, whatever its form."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from oddwatch.connectors.batch import SECOND, Reject
from oddwatch.connectors.codecs import influx
from oddwatch.connectors.codecs.cells import Column, numbers
from oddwatch.connectors.codecs.decoder import Decoder
from oddwatch.connectors.codecs.documents import FlatRecord, columns_of
from oddwatch.connectors.codecs.limits import quote
from oddwatch.connectors.codecs.parser import Parser
from oddwatch.connectors.codecs.roles import RoleFinder
from oddwatch.connectors.codecs.rows import Chunk
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.files import delimited, influx_csv, parquet
from oddwatch.connectors.files.columns import (
    ColumnReader,
    identifier_notes,
    join_time,
    split_time,
    unwatched_note,
)
from oddwatch.connectors.files.daylight_saving import hint_at_zone, place_repeated_hour
from oddwatch.connectors.files.infer import check_names, has_local_times, infer_settings
from oddwatch.connectors.files.raw_chunk import RawChunk
from oddwatch.connectors.files.source import Source
from oddwatch.connectors.files.time_order import in_time_order, last_to_first, order_of
from oddwatch.connectors.input_settings import InputSettings

HEAD_RECORDS = 1000
JSON_START = re.compile(r'^\s*(?:\[\s*)?\{\s*"', re.MULTILINE)


def open_table[S: InputSettings](
    path: str | Path, settings: S, *, paired: bool = False
) -> Table[S]:
    """Open a file, or `-` for standard input. Blocks until the first row has arrived.

    One file of a pair may lack a column that `ignore` or `channel` names.
    """
    source = Source(path)
    try:
        return Table(source, settings, paired)
    except BaseException:
        source.close()
        raise


class Table[S: InputSettings]:
    """An open file. Iterate once for its chunks, whose offsets are data row numbers from 0.

    Each row comes out as a row or as a reject, in the file's order unless it is `reordered`.
    Ignored tags are left out.
    """

    def __init__(self, source: Source, settings: S, paired: bool) -> None:
        self.settings = settings
        """The settings given, and what the file decided of those left open."""
        self.head: dict[str, Column] = {}
        """The first rows, as they were before any setting applied."""
        self.rows = 0
        """Data rows read so far, whatever became of them."""
        self._source = source
        self._paired = paired
        self._notes: list[str] = []
        self._plain: set[str] = set()
        self._columns: ColumnReader | None = None
        self.format = "CSV"
        chunks = self._open()
        first = next(chunks)
        self.chunks: Iterator[Chunk] = chain([first], chunks)
        """In the file's own order, for a look at its start."""
        self._order = order_of(first.batch, piped=not source.rereadable)
        if self._order != "oldest first":
            self._notes.append(f"The rows are {self._order}; they are read oldest first.")
        by_tag = self.settings.tag is not None and source.rereadable
        self._sorted = by_tag or self._order == "mixed"
        self.reordered = self._sorted or self._order == "newest first"
        """Whether the rows come in time order, which may not be the file's."""

    def _open(self) -> Iterator[Chunk]:
        source, settings = self._source, self.settings
        if source.magic == parquet.MAGIC:
            self.format = "Parquet"
            return self._open_columns(lambda notes: parquet.raw_chunks(source, notes))
        blocks = source.blocks(settings.encoding)
        first = next((block for block in blocks if not block.isspace()), "")

        def text() -> Iterator[str]:
            return source.blocks(settings.encoding) if source.rereadable else chain([first], blocks)

        if JSON_START.search(first, 0, 2000):
            self.format = "JSON Lines"
            return self._open_lines(text)
        if header := influx_csv.HEADER.search(first, 0, 20_000):
            self.format = influx_csv.FORMAT
            return self._open_columns(
                lambda notes: influx_csv.raw_chunks(text(), header[1], settings, notes)
            )
        if isinstance(next(influx.points(first[:2000].encode()), None), dict):
            self.format = "Influx line protocol"
            return self._open_lines(text)
        return self._open_columns(
            lambda notes: delimited.raw_chunks(text(), source.name, notes, self._plain)
        )

    @property
    def progress(self) -> float | None:
        """The share read so far, or None for a pipe."""
        return self._source.progress

    @property
    def notes(self) -> list[str]:
        """Whatever was skipped, guessed or read as missing so far."""
        return [*dict.fromkeys(self._notes), *(self._columns.notes if self._columns else [])]

    def __iter__(self) -> Iterator[Chunk]:
        """Raises UserError at the end if nothing could be read."""
        chunks = last_to_first(self.chunks) if self._order == "newest first" else self.chunks
        if self._order != "mixed" and has_local_times(self.head, self.settings):
            if self.settings.timezone == "UTC":
                chunks = hint_at_zone(chunks, self._notes)
            else:
                chunks = place_repeated_hour(chunks, self.settings.timezone)
        readable, example = False, list[Reject]()
        for chunk in in_time_order(chunks) if self._sorted else chunks:
            readable = readable or bool(np.isfinite(chunk.batch.values).any())
            example = example or chunk.rejects[:1]
            yield chunk
        if not readable:
            why = [
                f"Row {reject.position + 1}: {reject.detail}." for reject in example
            ] or self.notes
            raise UserError(" ".join([f"{self._source.name} has nothing to watch.", *why[:3]]))

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _infer(self, whole_column: Callable[[str], Iterator[Column]]) -> None:
        def pieces(name: str) -> Iterator[Column]:
            return whole_column(name) if self._source.rereadable else iter([self.head[name]])

        found = infer_settings(self.head, self.settings, pieces, self._notes)
        self.settings = self.settings.model_copy(update=found)
        self._notes += check_names(list(self.head), self.settings, self._paired)

    def _open_columns(self, read: Callable[[list[str]], Iterator[RawChunk]]) -> Iterator[Chunk]:
        rest = read(self._notes)
        first = next(rest, None)
        if first is None:
            raise UserError(f"{self._source.name} has no rows.")
        if split := split_time(first, self.settings):
            self._notes.append(f"The time is read from {' and '.join(map(quote, split))}.")

        def raw_chunks(notes: list[str]) -> Iterator[RawChunk]:
            for raw in read(notes) if self._source.rereadable else chain([first], rest):
                yield join_time(raw, *split) if split else raw

        self.head = dict((join_time(first, *split) if split else first).columns)
        if self.format == influx_csv.FORMAT:
            found = influx_csv.settings_for(list(self.head), self.settings)
            self.settings = self.settings.model_copy(update=found)
        self._infer(lambda name: (raw.columns[name] for raw in raw_chunks([])))
        reader = self._columns = ColumnReader(list(self.head), self.settings, self._plain)

        def chunk(raw: RawChunk) -> Chunk:
            self.rows += len(raw.position) + len(raw.rejects)
            return reader.read(raw)

        return map(chunk, raw_chunks(self._notes))

    def _open_lines(self, text: Callable[[], Iterator[str]]) -> Iterator[Chunk]:
        parser = Parser(self.settings)

        def lines() -> Iterator[list[Any]]:
            return (list(filter(bytes.strip, block.encode().split(b"\n"))) for block in text())

        def records(some: list[bytes]) -> list[FlatRecord]:
            return [r for line in some for r in parser.records(line) if isinstance(r, FlatRecord)]

        head = records(next(filter(None, lines()))[:HEAD_RECORDS])
        if not head:
            raise UserError(f"{self._source.name} must have one whole JSON object on each line.")
        self.head = dict(columns_of(head))
        self._infer(lambda name: (columns_of(records(some)).get(name, []) for some in lines()))
        roles = RoleFinder(self.settings).roles(list(self.head), head[0].labels)
        self._notes += identifier_notes(roles)
        for name in roles.channels:
            values, is_text = numbers(self.head[name])
            if is_text is not None and np.isnan(values).all():
                self._notes.append(unwatched_note(name, self.head[name][int(is_text.argmax())]))
        return self._decode(lines())

    def _decode(self, blocks: Iterator[list[Any]]) -> Iterator[Chunk]:
        decoder = Decoder(self.settings)
        for lines in filter(None, blocks):
            row, self.rows = self.rows, self.rows + len(lines)
            clock = np.arange(row, row + len(lines)) * SECOND
            yield from decoder.chunks(lines, None, clock, row)
