"""Lays a stencil over messages: fixed text, with holes where the values are.

This knows no format's structure, which is in the fixed text. In a hole it reads only plain numbers
and plain text. Anything else is marked `ODD`, for the format's own parser to judge.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

from oddwatch.connectors.codecs.limits import MAX_RECORDS

Bytes = NDArray[np.uint8]
Indices = NDArray[np.int64]

JSON_VALUE, LINE_TAG, LINE_FIELD, LINE_TIME = range(4)
"""What a hole takes. The last three are parts of Influx line protocol."""

NUMBER, NUMERAL, TEXT, ODD = 1, 2, 4, 8
"""What a hole held. A `NUMERAL` is text with a value: in quotes, or too long an integer for a
float to keep. Booleans and null count as the numbers that they stand for."""

LONG = np.inf
"""In place of the value of a number that one division cannot get exactly right."""
EXACT_DIGITS, MOST_DIGITS = 15, 40
_TENS = 10.0 ** np.arange(EXACT_DIGITS + 1)

_QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _SPACE, _DELETE = b'"\\-+.0 \x7f'
_E, _SIGNED, _UNSIGNED, _LOWER_CASE = b"eiu\x20"
_TRUE, _FALSE, _NULL = (np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null"))

_BARE, _QUOTED, _NAME = range(3)
_ENDS = np.zeros((3, 256), np.bool_)
"""The bytes that end each kind of token. Control codes end all, so no scan leaves its message."""
_ENDS[:, :_SPACE] = True
_ENDS[_BARE, list(b' ,]}"')] = _ENDS[_QUOTED, _QUOTE] = _ENDS[_NAME, list(b" ,=")] = True

_memcmp: Any = types.ExternalFunction("memcmp", types.intc(types.intp, types.intp, types.intp))

# Reference counting would cost more than the work, and these functions allocate nothing.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_entry = njit(cache=True, nogil=True, **_OPTIONS)
_inner = njit(forceinline=True, **_OPTIONS)


class Stencil(NamedTuple):
    """Piece `i` of the text comes before hole `i`. Two more follow: the end, and what joins items.

    The holes from `first` to `last` are one item of a list, which a message may repeat.
    """

    text: Bytes
    bounds: Indices  # of the pieces
    holes: Bytes
    first: int
    last: int  # -1 without a list


class Cells(NamedTuple):
    """A row for each item, and a column for each hole."""

    message: Indices  # of each row
    kind: Bytes
    value: NDArray[np.float64]
    span: Indices  # the start and the end; left unset for a `NUMBER` that is not `LONG`
    seen: Bytes  # each column's kinds, and perhaps others


@_entry
def cut(stencil: Stencil, data: Bytes, bounds: Indices, todo: Indices, cells: Cells) -> int:
    """Fill in the cells of the messages that fit, and count the rows.

    Message `i` starts at `bounds[i]`, and is followed by one zero byte.
    """
    rows, holes = 0, len(stencil.holes)
    for message in todo:
        at, end, row, hole = bounds[message], bounds[message + 1] - 1, rows, 0
        at = _past_piece(stencil, 0, data, at, end)
        while at >= 0 and hole < holes:
            at = _fill(stencil.holes[hole], data, at, cells, row, hole)
            if at < 0:
                break
            again = _past_piece(stencil, holes + 1, data, at, end) if hole == stencil.last else -1
            if again >= 0 and row - rows + 1 < MAX_RECORDS:
                at, row, hole = again, row + 1, stencil.first
            else:
                hole += 1
                at = _past_piece(stencil, hole, data, at, end)
        if at == end:
            if row > rows:
                _share(cells, rows, row + 1, rows, 0, stencil.first)
                _share(cells, rows, row + 1, row, stencil.last + 1, holes)
            for each in range(rows, row + 1):
                cells.message[each] = message
            rows = row + 1
    return rows


@_entry
def gather(data: Bytes, spans: Indices, cells: Indices, text: Bytes, ends: Indices) -> None:
    """Copy the spans of these cells end to end, as Arrow lays out a column of text."""
    at = np.uint64(0)
    for i, cell in enumerate(cells):
        source, stop = np.uint64(spans[cell, 0]), np.uint64(spans[cell, 1])
        while source < stop:
            text[at] = data[source]
            at, source = at + np.uint64(1), source + np.uint64(1)
        ends[i + 1] = at


@_inner
def _share(cells: Cells, start: int, stop: int, source: int, first: int, after: int) -> None:
    """Give each item of a list the cells around the list."""
    for row in range(start, stop):
        for hole in range(first, after):
            cells.kind[row, hole] = cells.kind[source, hole]
            cells.value[row, hole] = cells.value[source, hole]
            for edge in range(2):
                cells.span[row, hole, edge] = cells.span[source, hole, edge]


@_inner
def _past_piece(stencil: Stencil, piece: int, data: Bytes, at: int, end: int) -> int:
    """Where the piece ends, or -1 if the message does not have it here."""
    start, stop = stencil.bounds[piece], stencil.bounds[piece + 1]
    if at + stop - start > end:
        return -1
    ours, theirs = stencil.text.ctypes.data + start, data.ctypes.data + at
    return -1 if _memcmp(ours, theirs, stop - start) else at + stop - start


@_inner
def _fill(takes: int, data: Bytes, at: int, cells: Cells, row: int, hole: int) -> int:
    """Read the hole that starts here. Gives its end, or -1 if the message does not fit."""
    quoted = data[at] == _QUOTE and takes in (JSON_VALUE, LINE_FIELD)
    token = _NAME if takes == LINE_TAG else _QUOTED if quoted else _BARE
    start = at + quoted
    stop, value, whole = _number(data, start)
    after = stop
    if takes == LINE_FIELD and whole and not quoted:
        after += data[stop] in (_SIGNED, _UNSIGNED)
    if stop > start and _ENDS[token, data[after]] and (takes != LINE_TIME or whole):
        is_text = token != _BARE or (whole and value == LONG and takes != LINE_FIELD)
        kind = NUMERAL if is_text else NUMBER
        if takes == LINE_TIME and stop - start > 19:
            kind = ODD
    else:
        stop, plain = _token(token, data, start)
        after, kind, value = stop, TEXT if plain and token != _BARE else ODD, np.nan
        if token == _BARE and takes != LINE_TIME:
            true, false = _spells(data[start:stop], _TRUE), _spells(data[start:stop], _FALSE)
            if true or false or (takes == JSON_VALUE and _spells(data[start:stop], _NULL)):
                kind, value = NUMBER, 1.0 if true else 0.0 if false else np.nan
    if (data[after] != _QUOTE) if quoted else (after == start):
        return -1
    cells.kind[row, hole], cells.value[row, hole] = kind, value
    cells.seen[hole] |= kind
    if kind == ODD:
        start, stop = at, after + quoted
    if kind != NUMBER or value == LONG:
        cells.span[row, hole, 0], cells.span[row, hole, 1] = start, stop
    return after + quoted


@_inner
def _number(data: Bytes, start: int) -> tuple[int, float, bool]:
    """The end of a number as JSON spells it, or `start`; its value; and whether it is whole."""
    negative = data[start] == _MINUS
    first = start + negative
    at, digits = _digits(data, first, 0)
    whole, decimals = at - first, 0
    if not whole or (whole > 1 and data[first] == _ZERO):
        return start, np.nan, False
    if data[at] == _POINT:
        end, digits = _digits(data, at + 1, digits)
        decimals = end - at - 1
        at = end if decimals else at
    end = at
    if data[at] | _LOWER_CASE == _E:
        power = at + 1 + (data[at + 1] in (_MINUS, _PLUS))
        end = _digits(data, power, 0)[0]
        end = end if 0 < end - power <= 2 else at
    if whole + decimals > MOST_DIGITS:
        return start, np.nan, False
    if end > at or whole + decimals > EXACT_DIGITS:
        return end, LONG, end == first + whole
    return end, (-digits if negative else digits) / _TENS[decimals], not decimals


@_inner
def _digits(data: Bytes, at: int, number: int) -> tuple[int, int]:
    while True:
        digit: Any = np.int64(data[np.uint64(at)]) - _ZERO
        if digit < 0 or digit > 9:
            break
        at, number = at + 1, 10 * number + digit
    return at, number


@_inner
def _token(token: int, data: Bytes, at: int) -> tuple[int, bool]:
    """Where it ends, and whether it is ASCII with no escape."""
    plain = True
    while not _ENDS[token, data[np.uint64(at)]]:
        byte = data[np.uint64(at)]
        if byte == _BACKSLASH or byte >= _DELETE:
            plain = False
            at += byte == _BACKSLASH and data[at + 1] >= _SPACE
        at += 1
    return at, plain


@_inner
def _spells(found: Bytes, word: Bytes) -> bool:
    same = len(found) == len(word)
    for i in range(len(word) * same):
        same &= found[i] == word[i]
    return same
