"""The fast way through JSON: a msgspec type made for one shape of message.

A template accepts only messages of exactly its shape, and turns them into columns with no Python
code run per message. What the columns mean is left to the code that reads any other message.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from operator import iconcat
from types import GenericAlias
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from oddwatch.connectors.codecs.cells import Coded
from oddwatch.connectors.codecs.documents import (
    CONNECT_DECIMAL,
    is_connect,
    is_telegraf,
    parse_json,
    records,
)
from oddwatch.connectors.codecs.limits import MAX_DEPTH, MAX_FIELDS, MAX_RECORDS, Refused

MAX_SHAPE_CHARACTERS = 200_000  # so that the cache of templates stays small

Shape = tuple[Any, ...]
"""("leaf",), ("fixed", JSON), ("object", names, shapes), ("tuple", shapes) or ("list", shape)."""


class Shredded(NamedTuple):
    """The records of many messages, as columns."""

    fields: dict[str, list[Any]]
    labels: str | None
    message: NDArray[np.intp]  # of each record, among those that were shredded
    irregular: NDArray[np.bool_]  # by message: it has the shape, but these columns misstate it


class Leaf(NamedTuple):
    """Stands for a column in a document."""

    number: int


@dataclass
class _Columns:
    """What is gathered on the way down a shape."""

    irregular: NDArray[np.bool_]
    cells: list[tuple[list[Any], bool]] = field(default_factory=list)  # and whether in the list
    message: NDArray[np.intp] | None = None  # of each item of the list, if there is one


class Template:
    """Decodes and shreds messages of one shape."""

    def __init__(self, shape: Shape, path: str | None) -> None:
        """Raises ValueError or Refused for a shape that cannot be read as columns."""
        self._shape = shape
        self._decode = msgspec.json.Decoder(_type(shape)).decode
        # With two items in the list, two records show that it is split rather than flattened.
        met = Counter[str]()
        found = list(records(_skeleton(shape, met), path))
        if met["list"] > 1 or len(found) != 1 + met["list"] or found[0] != found[-1]:
            raise ValueError("its records do not line up as columns")
        self._fields, self._labels = found[0]
        if sum(isinstance(leaf, Leaf) for leaf in self._fields.values()) < met["leaf"]:
            raise ValueError("two fields have one path")

    @staticmethod
    def like(message: bytes, path: str | None) -> "Template | None":
        """The template for messages shaped like this one, if there can be one."""
        try:
            return _compile(_shape(parse_json(message), 0), path)
        except (Refused, ValueError):
            return None

    def decode(self, messages: Iterable[bytes]) -> tuple[list[Any], list[int]]:
        """The messages that fit, decoded, and the positions of those that do not."""
        decoded: list[Any] = []
        misfits: list[int] = []
        remaining = map(self._decode, messages)
        while True:
            try:
                decoded.extend(remaining)  # keeps what it had appended when one fails
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                misfits.append(len(decoded) + len(misfits))
            else:
                return decoded, misfits

    def shred(self, decoded: list[Any]) -> Shredded:
        columns = _Columns(np.zeros(len(decoded), bool))
        _gather(self._shape, decoded, columns, False)
        message = np.arange(len(decoded)) if columns.message is None else columns.message
        owners = None if columns.message is None else message.tolist()

        def column(leaf: Any) -> list[Any]:
            if not isinstance(leaf, Leaf):
                return [leaf] * len(message)
            cells, in_list = columns.cells[leaf.number]
            return cells if in_list or owners is None else list(map(cells.__getitem__, owners))

        fields = {name: column(leaf) for name, leaf in self._fields.items()}
        return Shredded(fields, self._labels, message, columns.irregular)


@lru_cache(maxsize=128)
def _compile(shape: Shape, path: str | None) -> Template:
    return Template(shape, path)


def _shape(node: Any, depth: int) -> Shape:
    if not isinstance(node, dict | list):
        return ("leaf",)
    if depth > MAX_DEPTH:
        raise ValueError("too deep")
    if isinstance(node, list) and node and isinstance(node[0], dict):
        shape: Shape = ("list", _shape(node[0], depth + 1))
    elif len(node) > MAX_FIELDS:
        raise ValueError("too wide")
    elif isinstance(node, list):
        shape = ("tuple", tuple(_shape(item, depth + 1) for item in node))
    else:
        # These values decide what the other fields are called or mean.
        fixed = "schema" if is_connect(node) else "name" if is_telegraf(node) else None
        children = (
            ("fixed", msgspec.json.encode(child)) if name == fixed else _shape(child, depth + 1)
            for name, child in node.items()
        )
        shape = ("object", tuple(node), tuple(children))
    if depth == 0 and (
        len(spelled := repr(shape)) > MAX_SHAPE_CHARACTERS or CONNECT_DECIMAL in spelled
    ):
        raise ValueError("too large, or with values that the schema changes")
    return shape


def _type(shape: Shape) -> Any:
    match shape:
        case ("object", names, children):
            fields = [(f"f{index}", _type(child)) for index, child in enumerate(children)]
            rename = {f"f{index}": name for index, name in enumerate(names)}
            return msgspec.defstruct(
                "Message", fields, rename=rename, forbid_unknown_fields=True, gc=False
            )
        case ("tuple", children):
            return GenericAlias(tuple, tuple(map(_type, children)))
        case ("list", item):
            length = msgspec.Meta(min_length=1, max_length=MAX_RECORDS)
            return Annotated[GenericAlias(list, _type(item)), length]
        case ("fixed", _):
            return msgspec.Raw
    return int | float | str | bool | None


def _skeleton(shape: Shape, met: Counter[str]) -> Any:
    """A document of this shape, its leaves numbered in the order that `_gather` meets them."""
    met[shape[0]] += 1
    match shape:
        case ("object", names, children):
            return {name: _skeleton(c, met) for name, c in zip(names, children, strict=True)}
        case ("tuple", children):
            return [_skeleton(child, met) for child in children]
        case ("list", item):
            return [_skeleton(item, met)] * 2
        case ("fixed", spelled):
            return parse_json(spelled)
    return Leaf(met["leaf"] - 1)


def _gather(shape: Shape, nodes: list[Any], columns: _Columns, in_list: bool) -> None:
    match shape:
        case ("object", _, children) | ("tuple", children):
            cells = _join(map(astuple, nodes) if shape[0] == "object" else nodes)
            for index, child in enumerate(children):
                _gather(child, cells[index :: len(children)], columns, in_list)
        case ("list", item):
            columns.message = np.repeat(np.arange(len(nodes)), list(map(len, nodes)))
            _gather(item, _join(nodes), columns, True)
        case ("fixed", spelled):
            same = nodes.count(nodes[0]) == len(nodes)
            raw = (
                Coded.constant(bytes(nodes[0]), len(nodes)) if same else Coded.of(map(bytes, nodes))
            )
            differs = np.flatnonzero(raw.test(lambda other: not _spells(other, spelled)))
            message = columns.message if in_list else None
            columns.irregular[differs if message is None else message[differs]] = True
        case _:
            columns.cells.append((nodes, in_list))


def _join(rows: Iterable[Sequence[Any]]) -> list[Any]:
    return reduce(iconcat, rows, [])  # several times faster than itertools.chain


def _spells(raw: bytes, spelled: bytes) -> bool:
    try:
        return msgspec.json.encode(parse_json(raw)) == spelled
    except Refused:
        return False
