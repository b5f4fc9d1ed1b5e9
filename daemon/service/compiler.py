"""What numba's first compile needs from the process: a cache, and patience."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path

lazy from numba.core import event

BESIDE_CODE = Path(__file__).with_name("__pycache__")
IN_IMAGE = Path(sys.prefix, "compiled")
"""What the image's build compiled. numba reads only a cache that it can write, so it is copied."""


def ensure_cache(beside_code: Path = BESIDE_CODE, in_image: Path = IN_IMAGE) -> None:
    """Call before numba is imported. It refuses to run if it can write to none of these folders."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen and in_image.is_dir() and not os.path.exists(chosen):
        with suppress(OSError):  # whole or not at all, as half a file would stop numba
            os.rename(shutil.copytree(in_image, f"{chosen}.{os.getpid()}"), chosen)
    if not _any_writable(filter(None, (chosen, beside_code, Path(home, "numba")))):
        with suppress(OSError):  # many commands compile nothing
            os.environ["NUMBA_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="oddwatch-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _any_writable(folders: Iterable[str | Path]) -> bool:
    for folder in folders:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return True
    return False


def beating(beat: Callable[[], None]) -> AbstractContextManager[object]:
    """Beat at each pass of the compiler. On a busy core, a first compile takes minutes."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            beat()

        on_end = on_start

    return event.install_listener("numba:run_pass", Listener())


def announcing(tell: Callable[[str], None]) -> AbstractContextManager[object]:
    """Say so, once, if there is anything to compile."""
    words = "Compiling the scoring code. It takes about a minute, once after each install."
    return beating(cache(partial(tell, words)))
