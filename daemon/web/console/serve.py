"""Run the console: the thread that follows Kafka, and the web server."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from waitress import create_server, wasyncore

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Log
from oddwatch.daemon.settings.console import ConsoleSettings
from oddwatch.daemon.settings.live import TopicNames
from oddwatch.daemon.web.console.app import create_app
from oddwatch.daemon.web.console.follow import following
from oddwatch.daemon.web.console.guard import Guard
from oddwatch.daemon.web.console.verdicts import send_form

LARGEST_FORM = 16 << 10  # bytes


@contextmanager
def serve_console(
    connect: Callable[[], AbstractContextManager[Log]],
    names: TopicNames,
    settings: ConsoleSettings,
    clock: Callable[[], float] = time.time,
) -> Iterator[str]:
    """Serve from other threads. Gives the address for a browser.

    Each verdict has a connection of its own, as not every client can be shared between threads.
    """
    guard = Guard(_password(settings), [settings.host, *settings.allowed_hosts])
    sockets: dict[int, Any] = {}
    stopping = threading.Event()

    def run() -> None:
        while not stopping.is_set():
            wasyncore.loop(0.1, use_poll=True, map=sockets, count=1)

    with connect() as log, following(log, names, clock) as known:
        app = create_app(
            known, guard, partial(send_form, connect, names, clock), names.group, clock
        )
        host = "127.0.0.1" if settings.host == "localhost" else settings.host
        host = f"[{host}]" if ":" in host else host
        try:
            server = create_server(
                app,
                sockets,
                listen=f"{host}:{settings.port}",
                ident="oddwatch",
                max_request_body_size=LARGEST_FORM,
                channel_timeout=30,
                connection_limit=500,
            )
        except (OSError, ValueError) as error:
            wasyncore.close_all(sockets)
            raise UserError(
                f"cannot serve the console on {settings.host} port {settings.port}: "
                f"{getattr(error, 'strerror', error)}; check --host and --port"
            ) from error
        thread = threading.Thread(target=run, name="console", daemon=True)
        thread.start()
        try:
            yield f"http://{host}:{getattr(server, 'effective_port', settings.port)}/"
        finally:
            stopping.set()
            thread.join()
            server.task_dispatcher.shutdown()
            wasyncore.close_all(sockets)


def _password(settings: ConsoleSettings) -> str | None:
    if (path := settings.password_file) is None:
        return None
    try:
        lines = path.read_text("utf-8-sig").strip().splitlines()
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    if len(lines) != 1:
        raise UserError(f"{path} should hold one line, the console's password")
    return lines[0]
