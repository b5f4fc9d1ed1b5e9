"""Numbers for names that hold across batches, each of which has its own list."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray


def distinct_codes(codes: NDArray[np.integer]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """The small numbers that occur, and each one's place among them: `np.unique` with no sort."""
    used = np.bincount(codes) > 0
    return np.flatnonzero(used), (used.cumsum(dtype=np.int32) - 1).take(codes)


class Numbering[Name: Hashable](dict[Name, int]):
    """Asking for a name's number gives it the next one, if it has none."""

    def __init__(self) -> None:
        self.names: list[Name] = []

    def __missing__(self, name: Name) -> int:
        number = self[name] = len(self.names)
        self.names.append(name)
        return number

    def number(self, names: Iterable[Name]) -> NDArray[np.int32]:
        return np.fromiter(map(self.__getitem__, names), np.int32)

    def look_up(self, numbers: NDArray[np.integer]) -> tuple[list[Name], NDArray[np.int32]]:
        """The distinct names, and each number's place among them."""
        distinct, place = distinct_codes(numbers)
        return [self.names[number] for number in distinct.tolist()], place

    def keep(self, numbers: NDArray[np.integer]) -> NDArray[np.int32]:
        """Forget all other names, and give the new numbers of these."""
        kept, place = self.look_up(numbers)
        self.clear()
        self.names = []
        self.number(kept)
        return place
