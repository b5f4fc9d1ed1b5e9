"""The CSV that InfluxDB's queries return: several tables, each under a header of its own.

https://docs.influxdata.com/influxdb/v2.7/reference/syntax/annotated-csv/
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddwatch.connectors.codecs.cells import Coded
from oddwatch.connectors.codecs.limits import quote
from oddwatch.connectors.codecs.roles import RoleFinder, matcher
from oddwatch.connectors.files import delimited
from oddwatch.connectors.files.raw_chunk import RawChunk
from oddwatch.connectors.input_settings import InputSettings

FORMAT = "InfluxDB CSV"
HEADER = re.compile(
    r'^(?=(?:.*[,;\t])?[ "]*result"?(?:[,;\t]|$))(?=(?:.*[,;\t])?[ "]*table"?(?:[,;\t]|$))'
    r'(?=(?:.*[,;\t])?[ "]*_time\b)[^,;\t\n]*([,;\t])',
    re.MULTILINE,
)
"""A line with the cells `result`, `table` and `_time`, in any order. Its group is the separator."""

ANNOTATIONS = {"#group", "#datatype", "#default"}
ABOUT_THE_QUERY = re.compile(r"Unnamed: \d+|result|table|_start|_stop")
_CLUE = re.compile(r"table|reference|#[gd]")
"""Only a line that has one of these can be other than data."""


def settings_for(names: list[str], given: InputSettings) -> dict[str, Any]:
    """One field a row, unless the query has pivoted them, or the user reads them another way."""
    if not {"_field", "_value"} <= {*names} or "_field" in given.key or "_value" in given.channel:
        return {}
    return {"tag": given.tag or "_field", "value": given.value or "_value"}


def raw_chunks(
    blocks: Iterator[str], separator: str, settings: InputSettings, notes: list[str]
) -> Iterator[RawChunk]:
    """The tables of the first block decide which columns there are."""
    named = matcher([*RoleFinder(settings).wanted.values(), *settings.ignore])
    unwanted: set[str] = set()
    names: list[str] = []
    measurements: dict[str, str] = {}
    for tables in _tables(blocks, separator, notes):
        every = dict.fromkeys(name for table in tables for name in table.columns)
        unwanted |= {name for name in every if ABOUT_THE_QUERY.fullmatch(name) and not named(name)}
        found = [name for name in every if name not in unwanted]
        names = names or found
        for name in {*found} - {*names}:
            unwanted.add(name)
            notes.append(f"Column {quote(name)} begins late in the file, so it is not read.")
        columns = {name: pa.concat_arrays([_column(t, name) for t in tables]) for name in names}
        if {"_field", "_measurement"} <= {*names} and not named("_measurement"):
            columns["_field"] = _fields(
                columns["_field"], columns.pop("_measurement"), measurements
            )
        position = np.concatenate([table.position for table in tables])
        yield RawChunk(columns, position, [each for table in tables for each in table.rejects])


def _tables(blocks: Iterator[str], separator: str, notes: list[str]) -> Iterator[list[RawChunk]]:
    """The tables, or parts of tables, in each block."""
    names, defaults, row = list[str](), list[str](), 0
    for block in delimited.whole_rows(blocks):
        tables = []
        for piece in _pieces(block, separator):
            if isinstance(piece, list):
                if "#default" in piece:
                    defaults = ["" if cell == "#default" else cell for cell in piece]
                elif ANNOTATIONS.isdisjoint(piece):
                    names = delimited.distinct_names(piece, [])
            elif not names or not (text := piece.strip("\n")):
                continue
            elif "table" not in names:
                notes.append(f"The export stops at InfluxDB's error {quote(text.strip(', '))}.")
            else:
                table = delimited.split(f"{text}\n", separator, names, row, set())
                row += len(table.position) + len(table.rejects)
                for name, default in zip(names, defaults, strict=False):
                    if default and len(table.position):
                        table.columns[name] = pc.fill_null(table.columns[name], default)
                tables.append(table)
        if tables:
            yield tables


def _pieces(block: str, separator: str) -> Iterator[str | list[str]]:
    """Each run of data as text, and each header or annotation as its cells."""
    given = end = 0
    while clue := _CLUE.search(block, end):
        start = block.rfind("\n", 0, clue.start()) + 1
        end = block.find("\n", start) + 1 or len(block)
        cells = [cell.strip() for cell in delimited.split_line(block[start:end], separator) or []]
        held = {*cells}
        if held & ANNOTATIONS or held >= {"result", "table"} or held >= {"error", "reference"}:
            yield from (block[given:start], cells)
            given = end
    yield block[given:]


def _column(table: RawChunk, name: str) -> pa.Array:
    return table.columns.get(name, pa.nulls(len(table.position), pa.string()))


def _fields(field: pa.Array, measurement: pa.Array, first: dict[str, str]) -> pa.Array:
    """A field becomes `measurement.field` if an earlier measurement has one of its name."""
    names = Coded.of(field).zip(
        Coded.of(measurement), lambda f, m: f if first.setdefault(f, m) == m else f"{m}.{f}"
    )
    return pa.array(names.distinct, pa.string()).take(names.code)
