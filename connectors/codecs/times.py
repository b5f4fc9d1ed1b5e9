"""Times, however they are spelled, as microseconds since the epoch."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from oddwatch.connectors.batch import SECOND
from oddwatch.connectors.codecs.cells import (
    Coded,
    Column,
    cast,
    cell_at,
    number,
    plain_numbers,
    text,
)
from oddwatch.connectors.codecs.limits import quote
from oddwatch.connectors.input_settings import InputSettings

BAD_TIME = np.iinfo(np.int64).min
LIMIT = 9e15  # the years 1685 to 2255; a time outside them is a misread one
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)

UNITS = ("s", "ms", "us", "ns")
UNIT_ENDS = (1e11, 1e14, 1e17)  # each is the year 5138 in one unit, and 1973 in the next
SCALES = np.array([1e6, 1e3, 1.0, 1e-3])
EXCEL_EPOCH = 25_569  # a spreadsheet counts days, and this one is 1970-01-01

ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
ZONE_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
"""dateutil knows no abbreviations, and tzdata has PST in Manila and CDT in Havana too."""

CLOCK = re.compile(
    r"(?<![\d:+])(\d\d?):([0-5]\d)(?::([0-5]\d|60)(?:[.,](\d+))?)?(?![\d:])(?:\s*([AP])\.?M\.?)?"
)
ZONE_AND_OFFSET = re.compile(r"(?<=[\d ])[A-Z]{3,4} ?(?=[+-]\d[\d:]*(?: \d{4})?$)")
"""dateutil reads GMT+2 as POSIX does, two hours behind."""
SIX_DECIMALS = (r"(\.\d{6})\d+", r"\1")
NUMERIC_DATE = re.compile(r"(\d\d?)([/.-])\s?(\d\d?)\2\s?(\d\d|\d{4})(?![\d/.-])", re.ASCII)
"""A date that may have either its day or its month first."""


class TimeReader:
    """Reads columns of times under one set of settings."""

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._zone = None if settings.timezone == "UTC" else ZoneInfo(settings.timezone)

    def read(self, column: Column) -> NDArray[np.int64]:
        """`BAD_TIME` marks each cell that is no time; `why_not` explains one."""
        times = None if self._settings.time_format else self._read_uniform(column)
        if times is None:
            times = self._read_each(column)
        return np.where(np.abs(times.astype(np.float64)) < LIMIT, times, BAD_TIME)

    def why_not(self, cell: Any) -> str:
        if not text(cell):
            return "the time is empty"
        try:
            self._parse(cell)
        except AmbiguousDate as error:
            return str(error)
        except ValueError, ArithmeticError:
            pass
        # Spelled alike whether it came as a number or as text.
        spelled = (
            text(cell) if (value := number(cell)) is None or value != value else f"{value:.15g}"
        )
        return f"{quote(spelled)} is not a time; see --time, --time-format and --time-unit"

    def _read_uniform(self, column: Column) -> NDArray[np.int64] | None:
        """A whole column of numbers, of ISO text or of Arrow timestamps."""
        typed = isinstance(column, pa.Array) and pa.types.is_temporal(column.type)
        first = None if typed else cell_at(column, 0)
        if not typed and number(first) is not None:
            epochs = plain_numbers(column)
            return None if epochs is None else self._from_epoch(epochs)
        try:
            array = column if isinstance(column, pa.Array) else _alike(column)
            zoned = bool(getattr(array.type, "tz", None) or _names_zone(first))
            array = _to_microseconds(array, "UTC" if zoned else None)
        except pa.ArrowException, TypeError, OverflowError:
            return None
        if array.null_count:
            return None
        times = array.cast(pa.int64()).to_numpy()
        return times if zoned else self._from_local(times)

    def _read_each(self, column: Column) -> NDArray[np.int64]:
        coded = Coded.of(column)
        epochs = np.full(len(coded.distinct), np.nan)
        parsed: list[tuple[int, int, bool]] = []
        for row, cell in enumerate(coded.distinct):
            spelled = self._settings.time_format or (isinstance(cell, str) and ":" in cell)
            if not spelled and (epoch := number(cell)) is not None:
                epochs[row] = epoch
                continue
            try:
                parsed.append((row, *self._parse(cell)))
            except ValueError, ArithmeticError:
                continue
        times = self._from_epoch(epochs)
        rows, micros, zoned = np.array(parsed, np.int64).reshape(-1, 3).T
        times[rows] = np.where(zoned, micros, self._from_local(micros))
        return times[coded.code]

    def _from_epoch(self, epochs: NDArray[np.float64]) -> NDArray[np.int64]:
        unit = self._settings.time_unit
        epochs = np.where(np.abs(epochs) < LIMIT * 1000, epochs, np.nan)
        if unit == "excel":  # its days are good to about a millisecond
            micros = np.rint((epochs - EXCEL_EPOCH) * (DAY / 1000)) * 1000
        else:
            micros = np.rint(epochs * SCALES[UNITS.index(unit) if unit else epoch_unit(epochs)])
        times = np.where(np.abs(micros) < LIMIT, micros, BAD_TIME).astype(np.int64)
        return self._from_local(times) if unit == "excel" else times

    def _from_local(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The hour that repeats when the clocks go back is read as its first pass."""
        if self._zone is None:
            return times
        known = np.abs(times.astype(np.float64)) < LIMIT
        quarters, code = np.unique(np.where(known, times, 0) // (15 * MINUTE), return_inverse=True)
        starts = (EPOCH + timedelta(minutes=15 * quarter) for quarter in quarters.tolist())
        offsets = [(self._zone.utcoffset(start) or timedelta()) // MICROSECOND for start in starts]
        return np.where(known, times - np.array(offsets, np.int64)[code], BAD_TIME)

    def _parse(self, cell: Any) -> tuple[int, bool]:
        """Microseconds, and whether they are already UTC."""
        if self._settings.time_format and not isinstance(cell, datetime):
            cell = datetime.strptime(text(cell), self._settings.time_format)
        if not isinstance(cell, datetime):
            return _parse_text(text(cell), self._settings.date_order)
        return _micros(cell)


class AmbiguousDate(ValueError):
    """Either of two numbers could be the day."""


def epoch_unit(epochs: NDArray[np.float64]) -> NDArray[np.intp]:
    """The index in `UNITS` that each number's size implies."""
    return np.searchsorted(UNIT_ENDS, np.abs(epochs), "right")


def _alike(cells: list[Any]) -> pa.Array:
    """Arrow would take a number among times for a time, and a local time among others for UTC."""
    if set(map(type, cells)) == {datetime} and len(set(map(attrgetter("tzinfo"), cells))) == 1:
        return pa.array(cells)
    return pa.array(cells, pa.string())


def _to_microseconds(array: pa.Array, zone: str | None) -> pa.Array:
    """Never by way of nanoseconds: they end in 2262, and older Arrows wrap a later year around."""
    kind = pa.timestamp("us", zone)
    if pa.types.is_temporal(array.type):
        return array.cast(kind, safe=getattr(array.type, "unit", None) != "ns")
    try:
        return cast(array, kind)
    except pa.ArrowInvalid:  # perhaps for having more than six decimals
        cast(pc.replace_substring_regex(array[:1], *SIX_DECIMALS), kind)
        return cast(pc.replace_substring_regex(array, *SIX_DECIMALS), kind)


def _names_zone(iso: Any) -> bool:
    return isinstance(iso, str) and any(mark in iso[11:] for mark in "Z+-")


def _parse_text(spelled: str, order: str | None) -> tuple[int, bool]:
    """dateutil is slow, so it is asked once for each hour."""
    if len(spelled) > 64:
        raise ValueError
    spelled = spelled.upper()
    if (clock := CLOCK.search(spelled)) is None:
        return _parse_hour(spelled, order)
    day, rest = re.sub(r"(?<=\d)T$|[ ,-]+$", "", spelled[: clock.start()]), spelled[clock.end() :]
    hours, minute, second, fraction, _ = clock.groups("0")
    half = f"{clock[5]}M " if clock[5] else ""
    hour, zoned = _parse_hour(f"{day} {hours}:00 {half}{rest}".lstrip(), order)
    micros = int(minute) * MINUTE + int(second) * SECOND + int(fraction[:6].ljust(6, "0"))
    return hour + micros, zoned


@lru_cache(maxsize=1 << 17)
def _parse_hour(spelled: str, order: str | None) -> tuple[int, bool]:
    if match := NUMERIC_DATE.match(spelled):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        order = order or date_order(match)
        if order is None and first != second:
            raise AmbiguousDate(
                f"{quote(match[0])} could have its day or its month first; "
                "say which with --date-order dmy or --date-order mdy"
            )
        day, month = (first, second) if order == "dmy" else (second, first)
        spelled = f"{date(year + 2000 * (year < 100), month, day)}{spelled[match.end() :]}"
    spelled = ZONE_AND_OFFSET.sub("", spelled)
    spelled, midnights = re.subn(r"(?<![\d:+-])24:00", "00:00", spelled)  # the end of that day
    # dateutil fills in what is missing, so a whole date is one that two defaults agree on.
    one, other = (
        parser.parse(spelled, default=default, tzinfos=_zone_seconds)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError
    return _micros(one + timedelta(days=midnights))


def _zone_seconds(name: str | None, offset: int | None) -> Any:
    if offset is None and name is not None:
        if name not in ZONE_HOURS:
            raise ValueError
        return 3600 * ZONE_HOURS[name]
    return offset


def _micros(time: datetime) -> tuple[int, bool]:
    epoch = EPOCH.replace(tzinfo=UTC) if time.tzinfo else EPOCH
    return (time - epoch) // MICROSECOND, time.tzinfo is not None


def date_order(match: re.Match[str]) -> str | None:
    """The order that a `NUMERIC_DATE` proves. Dates with dots always have the day first."""
    if int(match[3]) > 12:
        return "mdy"
    return "dmy" if int(match[1]) > 12 or match[2] == "." else None
