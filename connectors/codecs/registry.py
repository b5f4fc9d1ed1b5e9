"""Confluent's framing: the id of a schema in the registry, and then the record."""

import ssl
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any
from uuid import UUID

lazy from confluent_kafka.schema_registry import SchemaRegistryClient  # slow to import
lazy from confluent_kafka.schema_registry.error import SchemaRegistryError

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.codecs.avro import AvroReader
from oddwatch.connectors.codecs.cache import Cache
from oddwatch.connectors.codecs.documents import parse_json
from oddwatch.connectors.codecs.limits import MAX_DEPTH, Refused, quote
from oddwatch.connectors.input_settings import InputSettings

ID_BYTES = {b"\0": 5, b"\1": 17}
"""By its first byte: a number follows, or a GUID."""
TIMEOUT = 5.0  # seconds; the consumer is not polled meanwhile
ASK_AGAIN = 60.0  # seconds for which an unknown id stays unknown
NOT_FOUND = (40401, 40402, 40403)  # the registry's codes for a subject, a version and a schema
READER_BYTES = 100_000  # a generous guess at a parsed schema

Reader = Callable[[bytes], Any]


class RegistryUnavailable(Exception):
    """The schema registry gave no answer. Nothing was rejected: decode the same messages later."""


def is_framed(data: bytes) -> bool:
    return 0 < ID_BYTES.get(data[:1], 0) <= len(data)


def with_schema_ids(messages: Messages) -> Messages:
    """Put each id that was sent in a header in front of its key or value, as the others are."""
    if not any(messages.headers):
        return messages

    def framed(parts: list[bytes | None], header: str) -> list[bytes | None]:
        ids = (dict(each or ()).get(header) for each in messages.headers)
        return [
            each + part if each and part is not None else part
            for each, part in zip(ids, parts, strict=True)
        ]

    keys = framed(messages.keys, "__key_schema_id")
    values = framed(messages.values, "__value_schema_id")
    return messages._replace(keys=keys, values=values, headers=())


class Registry:
    """Reads each record with the schema it was written with, so schemas may change freely."""

    def __init__(self, settings: InputSettings, clock: Callable[[], float] = time.monotonic):
        self._url, self._clock = settings.schema_registry, clock
        auth, file = settings.schema_registry_auth, settings.schema_registry_auth_file
        self._auth = auth.get_secret_value() if auth else file and file.read_text().strip()
        self._readers = Cache(self._load, lambda _: READER_BYTES)

    def read(self, data: bytes) -> Any:
        schema_id, reader = self.reader(data)
        return reader(data[len(schema_id) :])

    def reader(self, data: bytes) -> tuple[bytes, Reader]:
        """The schema's id, and its reader. Blocks on the registry when it first meets an id."""
        if self._url is None:
            raise Refused("unknown_schema", "this looks like Avro, which needs --schema-registry")
        schema_id = data[: ID_BYTES[data[:1]]]
        reader, asked = self._readers[schema_id]
        if not isinstance(reader, Refused):
            return schema_id, reader
        if self._clock() - asked <= ASK_AGAIN:
            raise Refused(reader.reason, reader.detail)
        del self._readers[schema_id]
        return self.reader(data)

    def _load(self, schema_id: bytes) -> tuple[Reader | Refused, float]:
        """A reader, or why there is none, and when that was found out."""
        name = UUID(bytes=schema_id[1:]) if schema_id[0] else int.from_bytes(schema_id)
        reader: Reader | Refused
        try:
            if isinstance(name, UUID):
                schema = self._ask("get_schema_by_guid", str(name))
            else:
                schema = self._ask("get_schema", name)
            if schema.schema_type == "JSON":
                reader = parse_json
            elif schema.schema_type in ("AVRO", None):
                reader = AvroReader(schema.schema_str, [*self._references(schema, {}, 0).values()])
            else:
                raise ValueError(f"{schema.schema_type} is not supported")
        except RegistryUnavailable:
            raise
        except Exception as error:  # fastavro lets through whatever a bad schema causes
            reader = Refused("unknown_schema", f"schema {name}: {quote(str(error))}")
        return reader, self._clock()

    def _references(self, schema: Any, found: dict[Any, str], depth: int) -> dict[Any, str]:
        if depth > MAX_DEPTH:
            raise ValueError("its references are too deep")
        for reference in schema.references or ():
            if (name := (reference.subject, reference.version)) not in found:
                inner = self._ask("get_version", *name, deleted=True).schema
                self._references(inner, found, depth + 1)[name] = inner.schema_str
        return found

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            answer = getattr(self._client, method)(*arguments, **options)
            if getattr(answer, "schema", answer).schema_str:
                return answer
            problem = "answered, but not as a registry does"
        except SchemaRegistryError as error:
            # Only the registry's own word counts: a proxy's 404 must not reject good records.
            if error.error_code in NOT_FOUND:
                raise LookupError("the schema registry does not have it") from None
            problem = f"answered {error.http_status_code}"
        except Exception as error:  # the client lets through those of its HTTP library
            problem = f"cannot be used ({type(error).__name__}: {error})"
        raise RegistryUnavailable(f"The schema registry at {self._url} {problem}.")

    @cached_property
    def _client(self) -> Any:
        # The caller tries again, and polls the consumer in between.
        config: dict[str, Any] = {"url": self._url, "timeout": TIMEOUT, "max.retries": 0}
        config["basic.auth.user.info"] = self._auth
        system = ssl.get_default_verify_paths()  # the client would trust only public authorities
        config["ssl.ca.location"] = system.cafile or system.capath
        return SchemaRegistryClient({k: v for k, v in config.items() if v not in (None, "")})
