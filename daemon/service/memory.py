"""How much memory the keys' state may take, and how the process gets it."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

RESERVED = 1 << 30
"""For torch, the compiled code, Kafka's buffers and a commit in progress."""

SHARE = 0.8
"""Of the rest. Retrains, snapshots and each key's Python objects also grow with the keys."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed() -> None:
    """glibc would hand each large array back to the kernel, which must zero it for the next."""
    with suppress(AttributeError, OSError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def default_budget(root: Path = Path("/")) -> int:
    limit = _limit(root)
    return int(max(SHARE * (limit - RESERVED), limit / 8))


def _limit(root: Path) -> int:
    """The least of the machine's memory, and the limits of our cgroup and of those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    lines, mount = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        own = Path(path.lstrip("/"))
        for group in own, *own.parents:
            with suppress(OSError, ValueError):  # a group without a limit says "max"
                limits.append(int((mount / controllers / group / name).read_text()))
    return min(limits)
