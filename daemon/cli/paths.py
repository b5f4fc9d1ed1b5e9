"""Opens a backtest's outputs, and refuses those that would destroy an input or each other."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.settings.replay import STANDARD, HistorySettings


def check_paths(settings: HistorySettings) -> None:
    """Before anything slow starts, or anything is written."""
    taken: dict[object, str] = {}
    for name, path in zip(("the input", "--pair"), settings.inputs, strict=False):
        if path != STANDARD and not path.exists():
            raise UserError(f"there is no file {path}")
        if taken.setdefault(_identity(path, 0), name) != name:
            raise UserError("--pair needs a different file from the first")
    for name, path in settings.outputs.items():
        if not path.parent.is_dir():
            raise UserError(f"--{name}: there is no folder {path.parent}")
        if path.is_dir():
            raise UserError(f"--{name}: {path} is a folder")
        other = taken.setdefault(_identity(path, 1), f"--{name}")
        if other != f"--{name}" and str(path) != os.devnull:
            raise UserError(f"--{name} {path} would overwrite {other}")


def create(path: Path, stack: ExitStack) -> IO[bytes]:
    return sys.stdout.buffer if path == STANDARD else stack.enter_context(path.open("wb"))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """An earlier file stays whole until the new one is."""
    with ExitStack() as stack:
        if path == STANDARD or (path.exists() and not path.is_file()):
            yield create(path, stack)
            return
        path = path.resolve()
        new = Path(stack.enter_context(TemporaryDirectory(dir=path.parent)), "new")
        with new.open("wb") as out:
            yield out
        new.replace(path)


def _identity(path: Path, stream: int) -> object:
    """The same for one file by any name, a link or a redirected standard stream among them."""
    with suppress(OSError):
        status = os.stat(stream if path == STANDARD else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return stream if path == STANDARD else path.resolve()
