"""The receivers that the settings name, and which alerts each of them wants."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.alerts.schema import SEVERITIES
from oddwatch.daemon.notify.alert import Alert
from oddwatch.daemon.settings.notify import Route

_RANKS: dict[str, int] = {severity: rank for rank, severity in enumerate(SEVERITIES)}
_URL = re.compile(r"([A-Za-z][A-Za-z0-9]{1,31})://.*")


def rank(severity: str) -> int:
    return _RANKS.get(severity, -1)


@dataclass
class Receiver:
    """One URL, with every route that leads to it."""

    name: str  # holds no secret: it labels logs and metrics, and keys what is stored
    origin: str  # where the user wrote it, for an error
    url: str = field(repr=False)
    routes: list[Route] = field(default_factory=list)

    def wants(self, alert: Alert) -> bool:
        return not alert.backlog and any(_matches(route, alert) for route in self.routes)


def receivers(routes: Sequence[Route]) -> list[Receiver]:
    found: dict[str, Receiver] = {}
    for route in routes:
        for receiver in _named_by(route, len(found)):
            found.setdefault(receiver.url, receiver).routes.append(route)
    return list(found.values())


def _matches(route: Route, alert: Alert) -> bool:
    severe = route.severity is not None and rank(alert.severity) >= rank(route.severity)
    # When nothing arrives at all, every route's machines are unwatched.
    return (alert.page or severe) and (
        alert.whole_feed or any(fnmatchcase(alert.key, keys) for keys in route.keys)
    )


def _named_by(route: Route, before: int) -> Iterator[Receiver]:
    for number, secret in enumerate(route.to, start=before + 1):
        url, origin = secret.get_secret_value().strip(), f"receiver {number}"
        yield Receiver(_name(_scheme(url, origin), url), origin, url)
    for path in route.to_file:
        url = _read(path)
        _scheme(url, str(path))
        # Named after the file, so that what waits for it outlasts a change of the secret.
        yield Receiver(_name(path.stem, str(path.absolute())), str(path), url)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None


def _scheme(url: str, origin: str) -> str:
    if not (match := _URL.fullmatch(url)):
        raise UserError(f"{origin} should be one URL, such as https://... or slack://...")
    return match[1].lower()


def _name(word: str, identity: str) -> str:
    # A slow hash, because the name is public and a URL may hold a password that can be guessed.
    digest = hashlib.scrypt(identity.encode(), salt=b"oddwatch", n=1 << 14, r=8, p=1, dklen=4)
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', word)[:40]}-{digest.hex()}"
