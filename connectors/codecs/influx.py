"""Influx line protocol, read into the shape of Telegraf's JSON.

`line-protocol-parser`, the one library for it, crashes the process on some malformed lines.
"""

import re
from collections.abc import Iterator
from typing import Any

from oddwatch.connectors.codecs.limits import Refused, quote

# The quantifiers are possessive, so that time stays linear whatever the input.
NAME = r"(?:[^\\ ,=\n]++|\\.)++"
VALUE = r'"(?:[^"\\]++|\\[\s\S])*+"|[^ ,"\r\n]++'
LINE = re.compile(
    rf"[ \t]*+(?:#.*+|((?:[^\\ ,\r\n]++|\\.)++)((?:,{NAME}={NAME})*+) ++"
    rf"({NAME}=(?:{VALUE})(?:,{NAME}=(?:{VALUE}))*+)(?: ++(-?[0-9]{{1,19}}+))?)?[ \r]*+(?:\n|\Z)"
    r"|(.++)\n?"
)
TAG = re.compile(rf",({NAME})=({NAME})")
FIELD = re.compile(rf",?({NAME})=({VALUE})")
ESCAPE = re.compile(r'\\([ ,="\\])')
NUMBER = re.compile(r"-?[0-9]++[iu]|[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
BOOLEANS = dict.fromkeys(("t", "T", "true", "True", "TRUE"), True)
BOOLEANS |= dict.fromkeys(("f", "F", "false", "False", "FALSE"), False)


def is_line(data: bytes) -> bool:
    return b"=" in data and data.lstrip(b" \t\r\n\xef\xbb\xbf")[:1] not in b'{["'


def points(data: bytes) -> Iterator[dict[str, Any] | Refused]:
    """Each line's point, or why it is none: one bad line does not cost the others."""
    for line in LINE.finditer(data.decode(errors="backslashreplace")):
        name, tags, fields, timestamp, bad = line.groups()
        try:
            if bad is not None:
                raise ValueError
            if name is not None:
                yield _point(name, tags, fields, timestamp)
        except ValueError:
            yield Refused("malformed", f"neither JSON nor line protocol: {quote(line[0].strip())}")


def _point(name: str, tags: str, fields: str, timestamp: str | None) -> dict[str, Any]:
    point = {
        "name": _unescape(name),
        "tags": {_unescape(tag): _unescape(value) for tag, value in TAG.findall(tags)},
        "fields": {_unescape(field): _value(value) for field, value in FIELD.findall(fields)},
    }
    return point if timestamp is None else point | {"timestamp": int(timestamp)}


def _value(spelled: str) -> float | bool | str:
    if NUMBER.fullmatch(spelled):
        return float(spelled.rstrip("iu"))
    if spelled[0] == '"':
        return _unescape(spelled[1:-1])
    if spelled in BOOLEANS:
        return BOOLEANS[spelled]
    raise ValueError


def _unescape(spelled: str) -> str:
    return ESCAPE.sub(r"\1", spelled) if "\\" in spelled else spelled
