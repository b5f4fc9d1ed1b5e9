"""The `oddwatch` command. It imports only the subcommand that is asked for, to start quickly."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
lazy from importlib.metadata import version

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.settings.spelling import suggest
lazy from oddwatch.daemon.alerts.terminal import printable
lazy from oddwatch.daemon.cli import flags
lazy from oddwatch.daemon.service.compiler import ensure_cache
lazy from oddwatch.daemon.service.memory import keep_freed
lazy from oddwatch.daemon.settings import loading

COMMANDS = {
    "demo": "Watch a simulated pump fleet with faults. Needs no broker.",
    "replay": "Run a file of history through the detector.",
    "drill": "Plant faults in a file of history, and find the smallest that are caught.",
    "inspect": "Show how a topic or a file would be read, and the settings to use.",
    "load": "Hand what a replay learned to a detector, so that it starts trained.",
    "run": "Watch a Kafka topic and publish alerts.",
    "feed": "Send a file to a topic.",
    "tail": "Print alerts as they are published.",
    "notify": "Send pages to Teams, Slack, e-mail, PagerDuty or a webhook.",
    "status": "Show each key's health and open incidents, the worst first.",
    "console": "Serve a web page of the fleet and its incidents.",
    "ack": "Say that a key's incident is real, so that it is never learned.",
    "accept": "Add a key's present behaviour to what is normal.",
    "relearn": "Forget what was normal, after an overhaul or a new sensor.",
    "undo": "Take back a key's last verdict.",
    "mute": "Stop a key alerting and learning for a while.",
    "retire": "Forget a key that is gone for good.",
    "compile": "Compile the scoring code now, and not at the first start.",
}

GC_AFTER = 200_000
"""Allocations. Imports and polls make many objects, and next to no garbage for the collector."""

HELP = """\
usage: oddwatch COMMAND [options]

Watches sensor streams on Kafka and raises incidents, with no labels and no tuning.

commands:
{commands}

options:
  -h, --help  Show this help. `oddwatch COMMAND --help` shows a command's own.
  --version   Show the version.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit with 0, with 2 for something that the user can put right, or as a signal would."""
    # The matrices are small, so more threads only spin. Torch, MKL and OpenBLAS all read this.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(GC_AFTER)
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):  # a key may have letters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _dispatch(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        # Otherwise Python meets the closed pipe again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except UserError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    return code


def command(name: str) -> ModuleType:
    if name not in COMMANDS:
        hint = suggest(name, COMMANDS) or " (see oddwatch --help)"
        raise UserError(f"there is no command {name.split('=')[0]}{hint}")
    return import_module(f"oddwatch.daemon.cli.commands.{name}")


def read_settings(name: str, arguments: Sequence[str]) -> Any:
    """A command's `Settings`, from its arguments, the environment and the settings file."""
    module = command(name)
    given = flags.parse(name, module, arguments)
    config = given.pop("config", None) or os.environ.get(loading.PREFIX + "CONFIG")
    path = Path(config) if config else None
    only_typed = getattr(module.Settings, "ONLY_FLAGS", ())
    positional = flags.positional(module)
    return loading.load(module.Settings, given, path, known_settings, positional, only_typed)


@cache
def known_settings() -> frozenset[str]:
    """Every setting that some command takes from the environment or a file."""
    return frozenset(
        name
        for module in map(command, COMMANDS)
        for name in loading.fields_of(module.Settings)
        if name not in flags.positional(module)
    )


def _dispatch(name: str = "--help", *arguments: str) -> int:
    if name in ("-h", "--help", "help"):
        lines = (f"  {word:10}  {summary}" for word, summary in COMMANDS.items())
        print(HELP.format(commands="\n".join(lines)), end="")
        return 0
    if name == "--version":
        print("oddwatch", version("oddwatch"))
        return 0
    settings = read_settings(name, arguments)
    ensure_cache()
    keep_freed()
    try:
        return command(name).main(settings)
    except RuntimeError as error:
        if "no locator available" not in str(error):  # numba's words
            raise
        raise UserError(
            "there is no folder for compiled code: set NUMBA_CACHE_DIR to one that can be written"
        ) from None


def _fail(message: str) -> int:
    print("oddwatch:", printable(message), file=sys.stderr)
    return 2
