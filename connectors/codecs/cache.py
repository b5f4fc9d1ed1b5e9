"""A memo that input cannot grow without bound."""

from collections.abc import Callable

CAPACITY = 32 << 20  # roughly bytes
ENTRY = 200  # what an entry costs beyond its weight


class Cache[K, V](dict[K, V]):
    """Computes what it lacks, and starts afresh when full.

    Unlike `lru_cache` it is bounded by size, since one entry may be a thousand times another.
    """

    def __init__(self, compute: Callable[[K], V], weigh: Callable[[K], int]) -> None:
        self._compute = compute
        self._weigh = weigh
        self._weight = 0

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if self._weight > CAPACITY:
            self.clear()
            self._weight = 0
        self._weight += ENTRY + self._weigh(key)
        self[key] = value
        return value
