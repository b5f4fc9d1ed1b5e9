"""Serve a web page of the fleet and its incidents. It is read-only without --password-file."""

import signal
import sys
from functools import partial
from threading import Event

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.console import ConsoleSettings
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.settings.service import LogSettings
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.service.logs import setup_logging
lazy from oddwatch.daemon.web.console.serve import serve_console


class Settings(LogSettings, ConsoleSettings, GroupSettings, KafkaSettings):
    pass


def main(settings: Settings) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    setup_logging(settings)
    with serve_console(partial(connect, settings), settings.names, settings) as url:
        mode = "with verdicts" if settings.password_file else "read-only"
        print(f"The console is at {url} ({mode}). Ctrl-C stops it.", flush=True)
        Event().wait()
    return 0
