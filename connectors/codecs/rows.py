"""From raw cells to a `Batch`: the one place that judges keys, times, tags and quality."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import MAX_CELLS, Batch, Layout, Reject, overpadded
from oddwatch.connectors.codecs.cache import Cache
from oddwatch.connectors.codecs.cells import Coded, Column, cell_at, number, numbers, text
from oddwatch.connectors.codecs.limits import MAX_NAME, Refused, quote, too_long
from oddwatch.connectors.codecs.quality import SCHEMES, Quality
from oddwatch.connectors.codecs.roles import RoleFinder, find
from oddwatch.connectors.codecs.times import BAD_TIME, TimeReader
from oddwatch.connectors.input_settings import MESSAGE_KEY, ONE_SENSOR, InputSettings

KEY_SEPARATOR = "/"
NOT_A_FAULT = frozenset(("normal", "ok", "no", "good", "healthy"))


class Block(NamedTuple):
    """Records whose channels are numbers already, and whose other cells are still raw."""

    position: NDArray[np.intp]  # of each record's message, or its row number
    cells: dict[str, Column]  # by role
    layouts: list[Layout]
    layout: NDArray[np.int32]
    values: NDArray[np.float64]
    gaps: dict[str, NDArray[np.bool_]]  # by role: the records that have no such field

    def lacks(self, role: str) -> NDArray[np.bool_]:
        return self.gaps.get(role, np.full(len(self.position), role not in self.cells))


class TooUneven(Exception):
    """A few wide records would pad many narrow ones. Read the messages in this many `parts`."""

    def __init__(self, parts: int) -> None:
        self.parts = parts


def check_padding(widths: NDArray[np.integer]) -> None:
    rows, width = len(widths), int(widths.max(initial=0))
    if overpadded(rows, width, int(widths.sum())):
        raise TooUneven(max(2, 1 + rows * width // MAX_CELLS))


class Chunk(NamedTuple):
    batch: Batch
    labels: NDArray[np.bool_] | None  # one a row, if a label is set
    rejects: list[Reject]


class RowMaker:
    """Turns blocks into chunks. Each row's outcome depends on that row alone."""

    def __init__(self, settings: InputSettings) -> None:
        self.role_finder = RoleFinder(settings)
        self._settings = settings
        self._times = TimeReader(settings)
        self.quality = Quality(settings.good_quality)
        self._pattern = _tag_pattern(settings.tag_pattern or "{key}{tag}")
        self._names = Cache(_name, lambda cell: 2 * len(str(cell)))
        self._tags = Cache(self._split_tag, lambda cell: 3 * len(str(cell)))

    def make(self, block: Block, message_key: Coded | None, clock: NDArray[np.int64]) -> Chunk:
        """`clock` has the times to use if the block has none. The offsets are its positions."""
        rows = len(block.position)
        keep = _Filter(block.position)

        def cells(role: str) -> Coded:
            if self.role_finder.wanted.get(role) == MESSAGE_KEY and message_key is not None:
                return message_key
            return (
                Coded.of(block.cells[role]) if role in block.cells else Coded.constant(None, rows)
            )

        def names(role: str) -> Coded:
            return keep.apply(cells(role).map(self._names.__getitem__))

        parts = [names(f"key{part}") for part in range(len(self._settings.key))]
        state = names("state")
        if self._settings.tag is not None:
            split = keep.apply(
                cells("tag").convert(self._tags.__getitem__), _Tag("", (), False, False)
            )
            block, state = self._readings(block, split, state, cells, keep)
            if self._settings.tag_pattern:
                parts.append(split.map(attrgetter("machine")))
        key = self._key(parts, message_key, keep)
        time = self._time(block, clock, keep)

        values = block.values
        if (infinite := np.isinf(values)).any():
            values = np.where(infinite, np.nan, values)
        batch = replace(
            Batch.of(key.distinct, key.code, (), values, time),
            layouts=block.layouts,
            layout=block.layout,
            offset=block.position,
            states=state.distinct,
            state=state.code,
        )
        labels = None if self._settings.label is None else cells("label").test(_is_fault)
        chunk = Chunk(batch, labels, keep.rejects)
        return chunk if keep.rows.all() else take(chunk, keep.rows)

    def _key(self, parts: list[Coded], message_key: Coded | None, keep: _Filter) -> Coded:
        if parts:
            named = " or ".join(self._settings.key)
            missing = f"no value for the key: {named or 'the machine in --tag-pattern'} (see --key)"
        elif message_key is None or self._settings.one_sensor:
            return Coded.constant(ONE_SENSOR, len(keep.rows))
        else:
            parts = [keep.apply(message_key).map(str)]
            missing = "no message key: name the field that holds it with --key, or use --one-sensor"
        key = parts[0]
        for part in parts[1:]:
            key = key.zip(part, lambda a, b: _name(f"{a}{KEY_SEPARATOR}{b}") if a and b else "")
            key = keep.apply(key)
        if "" in key.distinct:
            keep.refuse(key.code == key.distinct.index(""), lambda _: Refused("no_key", missing))
        return key

    def _time(self, block: Block, clock: NDArray[np.int64], keep: _Filter) -> NDArray[np.int64]:
        untimed = block.lacks("time")
        if self._settings.time is not None:
            missing = Refused("bad_time", f"no field {quote(self._settings.time)} (see --time)")
            keep.refuse(untimed, lambda _: missing)
        if untimed.all():
            return clock
        column = block.cells["time"]
        time = np.where(untimed, clock, self._times.read(column))
        bad = time == BAD_TIME
        keep.refuse(bad, lambda row: Refused("bad_time", self._times.why_not(cell_at(column, row))))
        if "nanoseconds" in block.cells:
            nanoseconds = np.nan_to_num(numbers(block.cells["nanoseconds"]).values)
            time = time + nanoseconds.clip(0, 1e9).astype(np.int64) // 1000
        return time

    def _readings(
        self, block: Block, tag: Coded, state: Coded, cells: Callable[[str], Coded], keep: _Filter
    ) -> tuple[Block, Coded]:
        """Each reading becomes a row of one channel, for `Assemble` to gather."""
        keep.rows &= tag.test(attrgetter("wanted"))
        for role in SCHEMES:
            if role in block.cells:
                keep.apply(cells(role).convert(partial(self._judge, role)))
        missing = Refused("no_channels", "the reading has no value (see --value)")
        keep.refuse(block.lacks("value"), lambda _: missing)
        if "value" not in block.cells:
            return block, state
        column = block.cells["value"]
        values = numbers(column).values
        if (is_state := tag.test(attrgetter("is_state"))).any():
            values = np.where(is_state, np.nan, values)
            given = Coded.of(column).map(lambda cell: text(cell)[:MAX_NAME])
            code = np.where(is_state, given.code + len(state.distinct), state.code)
            state = Coded(state.distinct + given.distinct, code).map(str)
        layout = tag.map(attrgetter("layout"))
        return block._replace(
            layouts=layout.distinct, layout=layout.code, values=values[:, None]
        ), state

    def _judge(self, scheme: str, flag: Any) -> str | Refused:
        if self.quality.is_good(scheme, flag):
            return ""
        return Refused("bad_quality", f"quality {quote(text(flag).lower())} (see --good-quality)")

    def _split_tag(self, cell: Any) -> _Tag | Refused:
        name, machine = _name(cell), ""
        if isinstance(name, Refused):
            return name
        if not name:
            return Refused("no_tag", f"no value for the tag: {self._settings.tag} (see --tag)")
        if self._settings.tag_pattern:
            if (match := self._pattern.fullmatch(name)) is None:
                return Refused("no_tag", f"{quote(name)} does not fit --tag-pattern")
            machine, name = match["key"], match["tag"]
        if self._settings.state is not None and find([name], [self._settings.state]):
            return _Tag(machine, (), True, True)
        return _Tag(machine, (name,), self.role_finder.watches(name), False)


class _Tag(NamedTuple):
    machine: str
    layout: Layout
    wanted: bool
    is_state: bool


class _Filter:
    """Which rows are still good, and the first reason why each other one is not."""

    def __init__(self, position: NDArray[np.intp]) -> None:
        self.rows = np.ones(len(position), bool)
        self.rejects: list[Reject] = []
        self._position = position

    def refuse(self, bad: NDArray[np.bool_], why: Callable[[int], Refused]) -> None:
        rows = np.flatnonzero(bad & self.rows)
        self.rows[rows] = False
        for row in rows.tolist():
            refused = why(row)
            self.rejects.append(Reject(int(self._position[row]), refused.reason, refused.detail))

    def apply(self, coded: Coded, blank: Any = "") -> Coded:
        """Refuse the rows whose cell is a `Refused`, and blank those cells."""
        if Refused not in map(type, coded.distinct):
            return coded
        bad = coded.test(lambda cell: isinstance(cell, Refused))
        self.refuse(bad, lambda row: coded.distinct[coded.code[row]])
        return coded.map(lambda cell: blank if isinstance(cell, Refused) else cell)


def take(chunk: Chunk, rows: NDArray[Any] | slice) -> Chunk:
    labels = None if chunk.labels is None else chunk.labels[rows]
    return Chunk(chunk.batch.take(rows), labels, chunk.rejects)


def _name(cell: Any) -> str | Refused:
    if isinstance(cell, Refused):
        return cell
    name = text(cell)
    return name if len(name) <= MAX_NAME else too_long(name)


def _is_fault(label: Any) -> bool:
    value = number(label)
    return text(label).lower() not in NOT_A_FAULT if value is None else abs(value) > 0


def _tag_pattern(pattern: str) -> re.Pattern[str]:
    """`{key}` is greedy, so in `{key}.{tag}` the tag is what follows the last dot."""
    parts = {"{key}": "(?P<key>.+)", "{tag}": "(?P<tag>.+)", "*": ".*?"}
    pieces = re.split(r"(\{key\}|\{tag\}|\*)", pattern)
    return re.compile("".join(parts.get(piece) or re.escape(piece) for piece in pieces))
