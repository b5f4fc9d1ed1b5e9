"""Messages in, rows out.

JSON that shares its shape with many neighbours goes through a `Template`; everything else is read
one message at a time. Both ways give the same rows, so a record's result depends only on itself
and the settings, never on its batch or on what came before.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch, Layout, Messages, Reject
from oddwatch.connectors.codecs.cache import Cache
from oddwatch.connectors.codecs.cells import Coded, Column, number, numbers
from oddwatch.connectors.codecs.documents import Record
from oddwatch.connectors.codecs.limits import (
    MAX_FIELDS,
    MAX_NAME,
    MAX_RECORD_BYTES,
    Refused,
    quote,
    too_long,
    too_many_fields,
)
from oddwatch.connectors.codecs.merge import merge
from oddwatch.connectors.codecs.parser import Parser
from oddwatch.connectors.codecs.roles import Roles
from oddwatch.connectors.codecs.rows import Block, Chunk, RowMaker
from oddwatch.connectors.codecs.template import Shredded, Template
from oddwatch.connectors.input_settings import MESSAGE_KEY, InputSettings

PROBES = 12  # messages that a template is tried on before it is given the rest
MIN_FIT = 3  # of those; with fewer, the misfits cost more than the template saves
MAX_MISSES = 3  # templates that may fail their probe in one batch
MIN_BYTES = 1000  # less JSON than this is quicker to read without a template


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
        self._roles = Cache(self._cast, lambda shape: sum(100 + len(name) for name in shape[0]))
        self._keys = Cache(self._parser.key, lambda key: 2 * len(key or b""))

    def decode(self, messages: Messages) -> tuple[Batch, list[Reject]]:
        """A message gives any number of rows, and one reject if any part of it is unreadable.

        Raises `RegistryUnavailable`, having changed nothing, if a schema cannot be fetched.
        """
        batch, _, rejects = self.read(messages.values, messages.keys, messages.timestamp)
        position = batch.offset
        partition, offset = messages.partition[position], messages.offset[position]
        return replace(batch, partition=partition, offset=offset), rejects

    def read(
        self, values: list[bytes | None], keys: list[bytes | None] | None, clock: NDArray[np.int64]
    ) -> Chunk:
        """As `decode`, with labels, and with positions for offsets. A file has no `keys`."""
        blocks, others = self._read_alike(values)
        rejects: list[Reject] = []
        blocks += self._read_each(values, others, rejects)
        key = None
        if keys is not None and self._reads_keys and blocks:
            key = Coded.of(map(self._keys.__getitem__, keys))
        chunks = [
            self._maker.make(
                block, key and Coded(key.distinct, key.code[block.position]), clock[block.position]
            )
            for block in blocks
        ]
        return merge(chunks, rejects, self._settings.label is not None)

    def _read_alike(self, values: list[Any]) -> tuple[list[Block], list[int]]:
        """Blocks of the JSON messages that share a shape, and the positions of all others."""
        blocks: list[Block] = []
        others: list[int] = []
        todo = np.arange(len(values))
        if not all(values) or max(map(len, values), default=0) > MAX_RECORD_BYTES:
            usable = np.array([0 < len(value or b"") <= MAX_RECORD_BYTES for value in values])
            todo, others = todo[usable], todo[~usable].tolist()
        misses = 0
        while len(todo) and misses < MAX_MISSES:
            whole = len(todo) == len(values)
            messages = values if whole else list(map(values.__getitem__, todo.tolist()))
            sample = messages[misses * len(messages) // MAX_MISSES]
            if len(messages) * len(sample) < MIN_BYTES:
                break
            template = Template.like(sample, self._parser.path)
            spread = np.linspace(0, len(messages) - 1, min(PROBES, len(messages))).astype(int)
            if template is None or len(template.decode(messages[i] for i in spread)[0]) < MIN_FIT:
                misses += 1
                continue
            decoded, misfits = template.decode(messages)
            fitted, todo = np.delete(todo, misfits), todo[misfits]
            shredded = template.shred(decoded)
            block = self._columns(shredded, fitted)
            if block is not None:
                blocks.append(block)
            others += fitted[shredded.irregular].tolist()
        return blocks, sorted(others + todo.tolist())

    def _columns(self, shredded: Shredded, position: NDArray[np.intp]) -> Block | None:
        """A block of the regular messages. Marks as irregular those with text out of place."""
        fields, labels, message, irregular = shredded
        roles = self._roles[tuple(fields), labels]
        if isinstance(roles, Refused):
            irregular[:] = True
            return None
        channels = {}
        for name in roles.channels:
            values, is_text = numbers(fields[name])
            mostly_text = is_text is not None and bool(is_text.mean() > 0.5)
            if is_text is not None:
                irregular[message[is_text != mostly_text]] = True
            if not mostly_text:
                channels[name] = values
        if not channels and self._settings.tag is None:
            irregular[:] = True
        if irregular.all():
            return None
        cells: dict[str, Column] = {role: fields[name] for role, name in roles.named.items()}
        matrix = np.stack(list(channels.values()), 1) if channels else np.zeros((len(message), 0))
        if irregular.any():
            rows = np.flatnonzero(~irregular[message])
            kept = rows.tolist()
            cells = {role: list(map(column.__getitem__, kept)) for role, column in cells.items()}
            matrix, message = matrix[rows], message[rows]
        layout = np.zeros(len(message), np.int32)
        return Block(position[message], cells, [tuple(channels)], layout, matrix, {})

    def _read_each(
        self, values: list[bytes | None], positions: list[int], rejects: list[Reject]
    ) -> list[Block]:
        """At most one block, read one message at a time."""
        rows: list[_Row] = []
        for position in positions:
            for record in self._parser.records(values[position]):
                row = record if isinstance(record, Refused) else self._row(position, record)
                if isinstance(row, Refused):
                    rejects.append(Reject(position, row.reason, row.detail))
                else:
                    rows.append(row)
        return [_block(rows)] if rows else []

    def _row(self, position: int, record: Record) -> "_Row | Refused":
        fields = record.fields
        roles = self._roles[tuple(fields), record.labels]
        if isinstance(roles, Refused):
            return roles
        layout = roles.channels
        values = list(map(number, map(fields.__getitem__, layout)))
        if None in values:
            layout = tuple(n for n, value in zip(layout, values, strict=True) if value is not None)
            values = [value for value in values if value is not None]
        if not layout and self._settings.tag is None:
            return Refused("no_channels", f"no number to watch among {quote(', '.join(fields))}")
        return position, {role: fields[name] for role, name in roles.named.items()}, layout, values

    def _cast(self, shape: tuple[tuple[str, ...], str | None]) -> Roles | Refused:
        names, labels = shape
        if len(names) > MAX_FIELDS:
            return too_many_fields()
        if len(longest := max(sorted(names), key=len, default="")) > MAX_NAME:
            return too_long(longest)
        return self._maker.casting.roles(names, labels)


_Row = tuple[int, dict[str, Any], Layout, list[Any]]
"""A record's position, its cells by role, its layout and its values."""


def _block(rows: list[_Row]) -> Block:
    positions, cells, layouts, values = zip(*rows, strict=True)
    layout = Coded.of(layouts)
    widths = np.array(list(map(len, layout.distinct)))[layout.code]
    matrix = np.full((len(rows), widths.max()), np.nan)
    matrix[np.arange(widths.max()) < widths[:, None]] = [value for row in values for value in row]
    roles = set().union(*cells)
    columns: dict[str, Column] = {role: [row.get(role) for row in cells] for role in roles}
    gaps = {role: np.array([role not in row for row in cells]) for role in roles}
    return Block(np.array(positions), columns, layout.distinct, layout.code, matrix, gaps)
