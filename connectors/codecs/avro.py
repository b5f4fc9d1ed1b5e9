"""Avro records, read by fastavro with the schema that they were written with."""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro

from oddwatch.connectors.codecs.limits import MAX_DEPTH, Refused, quote


class AvroReader:
    def __init__(self, schema: str, references: Sequence[str]) -> None:
        """`references` are the schemas that it names, each after those that it names in turn."""
        named: dict[str, Any] = {}
        for reference in references:
            fastavro.parse_schema(_load(reference), named)
        root = _load(schema)
        # Only a record's parsed schema remembers the named types. The bytes are the same.
        self.wrapped = not (isinstance(root, dict) and root.get("type") == "record")
        if self.wrapped:
            root = {"type": "record", "name": "_root", "fields": [{"name": "root", "type": root}]}
        self.schema = fastavro.parse_schema(root, named)
        _takes_bytes(self.schema, named, 0)

    def __call__(self, data: bytes) -> Any:
        body = io.BytesIO(data)
        try:
            record: Any = fastavro.schemaless_reader(body, self.schema, None)
        except Exception:  # fastavro lets through whatever the bad bytes cause
            raise Refused("malformed", f"does not fit its Avro schema: {quote(data)}") from None
        if body.read(1):
            raise Refused("malformed", "is longer than its Avro schema allows")
        return record["root"] if self.wrapped else record


def _load(schema: str) -> Any:
    return json.loads(schema, object_hook=_without_invalid_decimal)


def _without_invalid_decimal(node: dict[str, Any]) -> dict[str, Any]:
    """Avro says to ignore an invalid logical type, where fastavro refuses the whole schema."""
    if node.get("logicalType") == "decimal":
        try:
            fastavro.parse_schema({**node, "precision": node["precision"] or -1})
        except KeyError, TypeError, ValueError, fastavro.schema.SchemaParseException:
            del node["logicalType"]
    return node


def _takes_bytes(schema: Any, named: dict[str, Any], depth: int) -> bool:
    """Whether a value takes any bytes. Refuses schemas where a few bytes ask endless work."""
    if depth > 2 * MAX_DEPTH:  # a level may also be a union
        raise ValueError("it is recursive or too deep")
    if isinstance(schema, str):
        return _takes_bytes(named[schema], named, depth) if schema in named else schema != "null"
    if isinstance(schema, list):
        for branch in schema:
            _takes_bytes(branch, named, depth + 1)
        return True
    match schema["type"]:
        case "record":
            return sum(_takes_bytes(f["type"], named, depth + 1) for f in schema["fields"]) > 0
        case "array":
            if not _takes_bytes(schema["items"], named, depth + 1):
                raise ValueError("it has an array of empty items")
        case "map":
            _takes_bytes(schema["values"], named, depth + 1)
    return schema["type"] != "null" and schema.get("size") != 0
