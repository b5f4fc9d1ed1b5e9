"""Numbers for names that hold across batches, each of which has its own list."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Name = TypeVar("Name", bound=Hashable)


class Names(dict[Name, int], Generic[Name]):
    """Names in the order in which they were first seen."""

    def number(self, names: Iterable[Name]) -> NDArray[np.int32]:
        return np.array([self.setdefault(name, len(self)) for name in names], np.int32)
