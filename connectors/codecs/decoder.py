"""Messages in, rows out.

Messages that share their shape with others are read in bulk, and all else one message at a
time. Both ways give the same rows, so a record's result depends only on itself and the settings,
never on its batch or on what came before.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import nan
from typing import Any

import numpy as np
import pyarrow as pa
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from oddwatch.connectors.batch import MAX_CELLS, Batch, Layout, Messages, Reject
from oddwatch.connectors.codecs.bulk import BulkReader
from oddwatch.connectors.codecs.cache import Cache
from oddwatch.connectors.codecs.cells import Coded, Column, number
from oddwatch.connectors.codecs.documents import FlatRecord
from oddwatch.connectors.codecs.limits import (
    MAX_FIELDS,
    MAX_NAME,
    Refused,
    quote,
    too_long,
    too_many_fields,
)
from oddwatch.connectors.codecs.merge import merge
from oddwatch.connectors.codecs.parser import Parser
from oddwatch.connectors.codecs.registry import RegistryUnavailable, with_schema_ids
from oddwatch.connectors.codecs.roles import Roles
from oddwatch.connectors.codecs.rows import Block, Chunk, RowMaker, TooUneven, check_padding
from oddwatch.connectors.input_settings import MESSAGE_KEY, InputSettings

_Row = tuple[int, dict[str, Any], Layout, list[Any]]
"""A record's position, its cells by role, its layout and its values."""


class Decoder:
    """Reads JSON (flat, nested, Telegraf, Connect, tags), Influx line protocol and Avro."""

    def __init__(self, settings: InputSettings) -> None:
        self.rekeys = (
            settings.key not in ([], [MESSAGE_KEY])
            or settings.one_sensor
            or settings.tag_pattern is not None
        )
        """Whether the detector's key differs from the message key."""
        self._settings = settings
        self._reads_keys = not self.rekeys or MESSAGE_KEY in (*settings.key, settings.tag)
        self._maker = RowMaker(settings)
        self._parser = Parser(settings)
        self._roles = Cache(self._find_roles, lambda shape: sum(100 + len(n) for n in shape[0]))
        self._keys = Cache(self._parser.key, lambda key: 2 * len(key or b""))
        self._bulk = BulkReader(settings, self._parser, self._roles_of, self._maker.quality)

    def framed(self, messages: Messages) -> Messages:
        """With the schema ids of their headers in place, if there is a registry to ask."""
        return with_schema_ids(messages) if self._settings.schema_registry else messages

    def decode(self, messages: Messages) -> tuple[Batch, list[Reject]]:
        """A message gives any number of rows, and one reject if any part of it is unreadable.

        Raises `RegistryUnavailable` if a schema cannot be fetched, and `TooUneven` if the messages
        must be decoded in parts. Either way nothing has changed.
        """
        messages = self.framed(messages)
        batch, _, rejects = self._read(messages.values, messages.keys, messages.timestamp)
        position = batch.offset
        partition, offset = messages.partition.take(position), messages.offset.take(position)
        return replace(batch, partition=partition, offset=offset), rejects

    def chunks(
        self, values: list[Any], keys: list[Any] | None, clock: NDArray[np.int64], first: int = 0
    ) -> Iterator[Chunk]:
        """As `decode`, with labels, and with offsets counted from `first`. A file has no `keys`."""
        try:
            yield _moved(self._read(values, keys, clock), first)
        except TooUneven as error:
            for part in parts(len(values), error.parts):
                some = values[part], keys and keys[part], clock[part]
                yield from self.chunks(*some, first + part.start)

    def _read(self, values: list[Any], keys: list[Any] | None, clock: NDArray[np.int64]) -> Chunk:
        """Whatever a message raises costs that message alone: halving finds it."""
        labelled = self._settings.label is not None
        try:
            return self._read_all(values, keys, clock)
        except RegistryUnavailable, TooUneven, MemoryError, OSError, NumbaError:  # not its fault
            raise
        except Exception as error:
            if len(values) <= 1:
                return merge([], [Reject(0, "internal_error", quote(repr(error)))], labelled)
        halves = [
            _moved(self._read(values[part], keys and keys[part], clock[part]), part.start)
            for part in parts(len(values), 2)
        ]
        if not Batch.fit_together([half.batch for half in halves]):
            raise TooUneven(2)
        return merge(halves, [], labelled)

    def _read_all(self, values: list[Any], keys: list[Any] | None, clock: Any) -> Chunk:
        sent = None if keys is None else Coded.of(pa.array(keys, pa.large_binary()))
        blocks, others = self._bulk.read(values, sent)
        rows, rejects = list[_Row](), list[Reject]()
        for position in others:
            for record in self._records(values[position]):
                row = record if type(record) is Refused else self._row(position, record)
                if isinstance(row, Refused):
                    rejects.append(Reject(position, row.reason, row.detail))
                elif row:
                    rows.append(row)
        blocks += [_stacked(rows)] if rows else []
        if len(blocks) > 1:
            widths = [np.full(len(block.values), block.values.shape[1]) for block in blocks]
            check_padding(np.concatenate(widths))
        key = sent.convert(self._keys.__getitem__) if sent and self._reads_keys and blocks else None
        chunks = [
            self._maker.make(
                block,
                key and Coded(key.distinct, key.code.take(block.position)),
                clock.take(block.position),
            )
            for block in blocks
        ]
        return merge(chunks, rejects, self._settings.label is not None)

    def _records(self, value: bytes | None) -> list[Any]:
        found = self._parser.records(value)
        if len(found) * MAX_FIELDS > MAX_CELLS:
            widest = max(len(each.fields) if type(each) is FlatRecord else 0 for each in found)
            if len(found) * widest > MAX_CELLS:
                detail = f"its {len(found):,} records have up to {widest:,} fields"
                return [Refused("too_large", detail)]
        return found

    def _row(self, position: int, record: FlatRecord) -> _Row | Refused | None:
        roles, fields = self._roles_of(record), record.fields
        if isinstance(roles, Refused):
            return roles
        if roles.skip:
            return None
        layout, cells = roles.channels, list(map(fields.__getitem__, roles.channels))
        if roles.flags or not {float}.issuperset(map(type, cells)):
            read = dict(zip(layout, map(number, cells), strict=True))
            for name, (scheme, flag) in roles.flags.items():
                if read[name] is not None and not self._maker.quality.is_good(scheme, fields[flag]):
                    read[name] = nan
            layout = tuple(name for name, value in read.items() if value is not None)
            cells = list(map(read.__getitem__, layout))
        if not layout and self._settings.tag is None:
            return Refused("no_channels", f"no number to watch among {quote(', '.join(fields))}")
        if roles.prefix:
            layout = tuple(name.removeprefix(roles.prefix) for name in layout)
        return position, {role: fields[name] for role, name in roles.named.items()}, layout, cells

    def _roles_of(self, record: FlatRecord) -> Roles | Refused:
        return self._roles[tuple(record.fields), record.labels]

    def _find_roles(self, shape: tuple[tuple[str, ...], str | None]) -> Roles | Refused:
        names, labels = shape
        if len(names) > MAX_FIELDS:
            return too_many_fields()
        if len(longest := max(sorted(names), key=len, default="")) > MAX_NAME:
            return too_long(longest)
        return self._maker.role_finder.roles(names, labels)


def parts(size: int, count: int) -> list[slice]:
    """At most `count` slices of about the same size, none of them empty."""
    ends = sorted({size * part // count for part in range(count + 1)})
    return [slice(start, end) for start, end in pairwise(ends)]


def _stacked(rows: list[_Row]) -> Block:
    positions, cells, layouts, values = zip(*rows, strict=True)
    layout = Coded.of(layouts)
    widths = np.array(list(map(len, layout.distinct)))[layout.code]
    check_padding(widths)
    matrix = np.full((len(rows), widths.max()), np.nan)
    matrix[np.arange(widths.max()) < widths[:, None]] = [value for row in values for value in row]
    roles = set().union(*cells)
    columns: dict[str, Column] = {role: [row.get(role) for row in cells] for role in roles}
    gaps = {role: np.array([role not in row for row in cells]) for role in roles}
    return Block(np.array(positions), columns, layout.distinct, layout.code, matrix, gaps)


def _moved(chunk: Chunk, first: int) -> Chunk:
    rejects = [reject._replace(position=reject.position + first) for reject in chunk.rejects]
    return Chunk(replace(chunk.batch, offset=chunk.batch.offset + first), chunk.labels, rejects)
