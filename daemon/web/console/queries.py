"""The choices that a page's address can make: a search, filters, and a page of a long list."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from math import ceil
from typing import Any, NamedTuple

from werkzeug.exceptions import BadRequest

from oddwatch.daemon.alerts.schema import SEVERITIES
from oddwatch.daemon.web.console.history import Incident

ROWS = 100
LONGEST_SEARCH = 300


class Paged(NamedTuple):
    rows: Sequence[Any]
    number: int
    pages: int
    total: int


def paged(rows: Sequence[Any], arguments: Mapping[str, str]) -> Paged:
    """The nearest page that exists, since a list can shrink while it is on the screen."""
    pages = max(1, ceil(len(rows) / ROWS))
    try:
        number = min(max(int(arguments.get("page", 1)), 1), pages)
    except ValueError:
        raise BadRequest("The page should be a number.") from None
    return Paged(rows[(number - 1) * ROWS : number * ROWS], number, pages, len(rows))


def searching(arguments: Mapping[str, str]) -> Callable[[str], bool]:
    """Whether a key has the text in it, or fits it as a pattern, in any letter case."""
    text = arguments.get("key", "").strip().casefold()
    if len(text) > LONGEST_SEARCH:
        raise BadRequest(f"A search can have at most {LONGEST_SEARCH} characters.")
    if not set(text) & set("*?["):
        return lambda key: text in key.casefold()
    return lambda key: text in key.casefold() or fnmatchcase(key.casefold(), text)


def filtered(incidents: Iterable[Incident], arguments: Mapping[str, str]) -> list[Incident]:
    """The newest first. The time filter takes those that were open at any time within it."""
    matches, severity = searching(arguments), arguments.get("severity")
    if severity and severity not in SEVERITIES:
        raise BadRequest(f"The severity should be one of {', '.join(SEVERITIES)}.")
    since, until = time_of(arguments, "from"), time_of(arguments, "to", timedelta(days=1))
    found = (
        each
        for each in incidents
        if (not severity or each.severity == severity)
        and (since is None or each.is_open or each.latest.time >= since)
        and (until is None or each.latest.started < until)
        and matches(each.latest.key)
    )
    return sorted(found, key=lambda each: each.latest.started, reverse=True)


def time_of(
    arguments: Mapping[str, str], name: str, after_date: timedelta = timedelta(0)
) -> datetime | None:
    if not (text := arguments.get(name)):
        return None
    try:
        time = datetime.fromisoformat(text)
        time += after_date if len(text) <= len("2026-01-31") else timedelta(0)
    except ValueError, OverflowError:
        raise BadRequest(f'"{name}" should be a time such as 2026-01-31T18:00.') from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
