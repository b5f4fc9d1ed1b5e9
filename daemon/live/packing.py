"""State and batches as bytes: a checksum, a version, JSON, and arrays as safetensors."""

import json
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
from crc32c import crc32c
from numpy.typing import NDArray

from oddwatch.connectors.batch import NAME_LISTS, ROW_FIELDS, Batch
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.numbering import distinct_codes

VERSION = 2

_CHECKSUM = struct.Struct("<I")  # of all that follows
_HEADER = struct.Struct("<HI")  # the version, and the length of the JSON


class Corrupt(Exception):
    """The bytes are not what was written."""


def pack(meta: Mapping[str, Any], arrays: dict[str, NDArray[Any]] | None = None) -> bytes:
    text = json.dumps(meta, separators=(",", ":"), ensure_ascii=False).encode()
    front = _HEADER.pack(VERSION, len(text)) + text
    # safetensors writes an array's raw buffer, which for a strided view holds other numbers.
    whole = {name: np.asarray(array, order="C") for name, array in (arrays or {}).items()}
    back = safetensors.numpy.save(whole) if whole else b""
    return b"".join((_CHECKSUM.pack(crc32c(back, crc32c(front))), front, back))


def unpack(data: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    start = _CHECKSUM.size + _HEADER.size
    checksum = _CHECKSUM.pack(crc32c(memoryview(data)[_CHECKSUM.size :]))
    if len(data) < start or not data.startswith(checksum):
        raise Corrupt
    version, length = _HEADER.unpack_from(data, _CHECKSUM.size)
    if version > VERSION:
        raise UserError(
            f"the stored state has version {version}, and this oddwatch reads up to {VERSION}: "
            "upgrade it, or start afresh with another --group"
        )
    back = data[start + length :]
    return json.loads(data[start : start + length]), safetensors.numpy.load(back) if back else {}


def pack_batch(batch: Batch, **meta: Any) -> bytes:
    """A column that holds one value throughout is stored as that value."""
    arrays = {}
    for name in ROW_FIELDS:
        column = getattr(batch, name)
        same = column.ndim == 1 and (column == column[:1]).all()
        arrays[name] = column[:1] if same else column
    return pack({**meta, **{names: getattr(batch, names) for names in NAME_LISTS.values()}}, arrays)


def unpack_batch(data: bytes) -> tuple[Batch, dict[str, Any]]:
    meta, arrays = unpack(data)
    rows = len(arrays["values"])
    fields: dict[str, Any] = {
        name: column if len(column) == rows else column.repeat(rows)
        for name, column in arrays.items()
    }
    fields |= {names: meta.pop(names) for names in NAME_LISTS.values()}
    fields["layouts"] = list(map(tuple, fields["layouts"]))
    return Batch(**fields), meta


def trimmed(batch: Batch) -> Batch:
    """Without the names and the columns that no row uses."""
    fields: dict[str, Any] = {}
    for code, field in NAME_LISTS.items():
        if len(names := getattr(batch, field)) > 1 or not len(batch):
            used, fields[code] = distinct_codes(getattr(batch, code))
            fields[field] = list(map(names.__getitem__, used.tolist()))
    width = max(map(len, fields.get("layouts", batch.layouts)), default=0)
    return replace(batch, values=batch.values[:, :width], **fields)


def split(batch: Batch, group_of_key: NDArray[np.integer]) -> Iterator[tuple[int, Batch]]:
    """The rows of each group of keys, in their order. Those of group -1 are left out."""
    group = (group_of_key + 1).astype(np.uint16).take(batch.key)  # small, for a radix sort
    counts = np.bincount(group)
    order, ends = np.argsort(group, kind="stable"), counts.cumsum()
    for number in np.flatnonzero(counts[1:]).tolist():
        yield number, trimmed(batch.take(order[ends[number] : ends[number + 1]]))
