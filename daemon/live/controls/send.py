"""Send a verdict, from the command line or the console."""

import glob
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from fnmatch import fnmatchcase

import msgspec

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Log, OutMessage
from oddwatch.daemon.alerts.schema import Action
from oddwatch.daemon.alerts.terminal import printable
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.controls.schema import MAX_NAME, MAX_NOTE, Control
from oddwatch.daemon.live.status.read import read_status
from oddwatch.daemon.settings.live import TopicNames
from oddwatch.daemon.settings.spelling import suggest


def send_to(
    log: Log,
    names: TopicNames,
    keys: Sequence[str],
    action: Action,
    start: int = 0,
    end: int = 0,
    *,
    yes: bool = False,
    channel: str | None = None,
    by: str | None = None,
    note: str | None = None,
) -> str:
    """Send one control for each key or pattern, or raise UserError and send none.

    Gives words for the keys that matched at the detector's last report.
    """
    texts = ("channel", channel, MAX_NAME), ("name", by, MAX_NAME), ("note", note, MAX_NOTE)
    for what, text, longest in texts:
        if text and len(text) > longest:
            raise UserError(f"the {what} is longer than {longest:,} characters")
        if text and any("\ud800" <= letter <= "\udfff" for letter in text):
            raise UserError(f"the {what} is not UTF-8 text")
    topics.require(log, names.controls)
    known = read_status(log, names.status).fleet().keys
    patterns = dict(_checked(each, known, action, yes) for each in keys)
    said = channel or None, by or "", note or "", time.time_ns() // 1000
    controls = [msgspec.json.encode(Control(action, each, start, end, *said)) for each in patterns]
    with closing(log.writer()) as writer:
        writer.send(OutMessage(names.controls, None, each, 0) for each in controls)
    found = sorted(set[str]().union(*patterns.values()))
    return printable(", ".join(found) or "none so far") if len(found) <= 5 else f"{len(found):,}"


def _checked(
    given: str, known: Collection[str], action: Action, yes: bool
) -> tuple[str, list[str]]:
    """The pattern to send, and the keys that it matches."""
    if given in known:  # a key's own name means that key, even with a `[` or a `*` in it
        return glob.escape(given), [given]
    found = [key for key in known if fnmatchcase(key, given)]
    if not found and not (action == "mute" and yes):
        later = " (--yes mutes keys that are yet to come)" * (action == "mute")
        raise UserError(f"no key matches {given}{suggest(given, known)}{later}")
    if action == "mute" or yes:
        return given, found
    if len(found) > 1:
        raise UserError(f"that would {action} {len(found):,} keys; add --yes to go ahead")
    return glob.escape(found[0]), found  # the detector may know more keys by now
