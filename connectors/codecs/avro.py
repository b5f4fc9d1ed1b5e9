"""Confluent's framing: a zero byte, a schema's id in the registry, and then the record."""

import base64
import http.client
import io
import json
import urllib.error
import urllib.parse
import urllib.request
from functools import lru_cache
from typing import Any

import fastavro

from oddwatch.connectors.codecs.documents import parse_json
from oddwatch.connectors.codecs.limits import MAX_DEPTH, MAX_RECORD_BYTES, Refused, quote, too_deep
from oddwatch.connectors.input_settings import InputSettings

HEADER = 5
TIMEOUT = 5.0  # seconds; the consumer is not polled meanwhile
NOT_FOUND = (40401, 40402, 40403)  # the registry's codes for a subject, a version and a schema
JSON = "JSON"


class RegistryUnavailable(Exception):
    """The schema registry gave no answer. Nothing was rejected: decode the same messages later."""


def is_framed(data: bytes) -> bool:
    return len(data) >= HEADER and data[0] == 0


class Registry:
    """Reads each record with the schema it was written with, so schemas may change freely."""

    def __init__(self, settings: InputSettings) -> None:
        self._url = settings.schema_registry
        auth, file = settings.schema_registry_auth, settings.schema_registry_auth_file
        self._auth = auth.get_secret_value() if auth else file and file.read_text().strip()
        self._schema = lru_cache(maxsize=256)(self._load)

    def read(self, data: bytes) -> Any:
        """Blocks on the registry the first time that it meets a schema."""
        if self._url is None:
            raise Refused("unknown_schema", "this looks like Avro, which needs --schema-registry")
        schema = self._schema(int.from_bytes(data[1:HEADER]))
        if isinstance(schema, Refused):
            raise Refused(schema.reason, schema.detail)
        if schema is JSON:
            return parse_json(data[HEADER:])
        body = io.BytesIO(data[HEADER:])
        try:
            record = fastavro.schemaless_reader(body, schema, None)
        except Exception:  # fastavro lets through whatever the bad bytes cause
            raise Refused("malformed", f"does not fit its Avro schema: {quote(data)}") from None
        if body.read(1):
            raise Refused("malformed", "is longer than its Avro schema allows")
        return record

    def _load(self, schema_id: int) -> Any:
        """The parsed schema, `JSON`, or why it cannot be used. An id never changes its meaning."""
        entry = self._get(f"/schemas/ids/{schema_id}")
        kind = entry.get("schemaType", "AVRO")
        if kind == JSON:
            return JSON
        named: dict[str, Any] = {}
        try:
            if kind != "AVRO":
                raise ValueError(f"{kind} is not supported")
            schema = self._parse(entry, named, 0)
            _takes_bytes(schema, named, 0)
        except (ValueError, KeyError, TypeError, fastavro.schema.SchemaParseException) as error:
            return Refused("unknown_schema", f"schema {schema_id}: {quote(str(error))}")
        return schema

    def _parse(self, entry: dict[str, Any], named: dict[str, Any], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise too_deep()
        for reference in entry.get("references") or ():
            if reference["name"] not in named:
                subject = urllib.parse.quote(reference["subject"], safe="")
                path = f"/subjects/{subject}/versions/{int(reference['version'])}"
                self._parse(self._get(path), named, depth + 1)
        return fastavro.parse_schema(json.loads(entry["schema"]), named)

    def _get(self, path: str) -> dict[str, Any]:
        request = urllib.request.Request(f"{(self._url or '').rstrip('/')}{path}")
        if self._auth:
            token = base64.b64encode(self._auth.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            try:
                response = urllib.request.urlopen(request, timeout=TIMEOUT)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                problem = f"answered {response.status}"
                body = response.read(MAX_RECORD_BYTES)
            entry = json.loads(body)
            # Only the registry's own word counts: a proxy's 404 must not reject good records.
            if entry.get("error_code") in NOT_FOUND:
                raise Refused("unknown_schema", f"the schema registry has no {path}")
            if "schema" in entry:
                return entry
        except (OSError, http.client.HTTPException) as error:
            problem = f"cannot be reached ({error})"
        except (ValueError, AttributeError):
            problem += ", and not as a registry does"
        raise RegistryUnavailable(f"The schema registry at {self._url} {problem}.")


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
