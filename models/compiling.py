"""Compiles a function with numba, and caches it safely."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from numba import njit

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.blake2b(_SOURCES, digest_size=6).hexdigest()


def cached[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """`njit(cache=True)`, for a function that calls compiled functions in other files.

    numba checks only the function's own file, so after an upgrade it could go on running the old
    code of the others. Its cache is filed by name, so the name gets a digest of the whole package.
    """

    def decorate(function: Function) -> Function:
        function.__qualname__ += f"_{_DIGEST}"
        return cast(Function, njit(cache=True, nogil=True, **options)(function))

    return decorate
