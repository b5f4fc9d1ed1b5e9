"""The keys that a pipeline holds, within its limits, and each one's clocks and series."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch
from oddwatch.daemon.alerts.incidents import Key
from oddwatch.daemon.pipeline.clock import CLOCK
from oddwatch.daemon.pipeline.rules.book import Book, Policy
from oddwatch.daemon.pipeline.series import RuledDetector, RuledSeries
from oddwatch.models.slots import Slots
from oddwatch.models.stream.bank import slot_bytes
from oddwatch.models.stream.detector import MAX_CHANNELS
from oddwatch.models.stream.state import Structs

MAX_STATES = 16
"""The operating states that one key may have."""

REFUSALS = {-1: "too_many_keys", -2: "out_of_memory"}
"""Why a new key is turned away."""


class Keys:
    """Keys have small numbers, which are used again, so that arrays can be indexed by them."""

    def __init__(self, detector: RuledDetector, book: Book, limit: int, feeds: int) -> None:
        self.by_number: dict[int, Key] = {}
        self.owners: dict[int, tuple[Key, str]] = {}  # by series number: its key and state
        self.muting: dict[int, frozenset[str] | None] = {}
        """By series number: the channels that it has muted, if any, or None to work that out."""
        self.detector, self.book, self._limit = detector, book, limit
        self._policies: dict[Key, Policy] = {}
        self._slots = Slots(np.zeros(feeds, CLOCK))
        self._numbers: dict[str, int] = {}
        self._stateless: dict[str, int] = {}  # series numbers, for the usual case of no state

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def clocks(self) -> Structs:
        """By key number and feed. Those of unused numbers are blank."""
        return self._slots.rows

    def find(self, name: str) -> Key | None:
        return self.by_number.get(self._numbers.get(name, -1))

    def policy(self, key: Key) -> Policy:
        return self._policies[key]

    def latest(self, key: Key) -> int:
        return int(self.clocks["last"][key.number].max())

    def add(self, name: str) -> Key:
        number = self._numbers[name] = self._slots.take_one()
        key = self.by_number[number] = Key(name, number)
        self._policies[key] = self.book.policy(name)
        return key

    def attach(self, key: Key, state: str, series: RuledSeries) -> int:
        key.series[state], self.owners[series.number] = series, (key, state)
        if not state:
            self._stateless[key.name] = series.number
        series.policy = policy = self.policy(key)
        series.configure()
        if series.memory.hidden or any(map(policy.withholds, series.names)):
            self.muting[series.number] = None
        return series.number

    def renew(self, key: Key, state: str) -> None:
        """Begin a series again. It keeps its channels, so that no new key takes its memory."""
        names = [name for name in key.series[state].names if not self.policy(key).withholds(name)]
        self._remove(key.series[state])
        series = self.detector.add()
        if names:
            self.detector.extend(series, names, self.latest(key))
        self.attach(key, state, series)

    def remove_series(self, key: Key) -> None:
        while key.series:
            self._remove(key.series.popitem()[1])
        self._stateless.pop(key.name, None)

    def _remove(self, series: RuledSeries) -> None:
        del self.owners[series.number]
        self.muting.pop(series.number, None)
        self.detector.remove(series)

    def remove(self, key: Key) -> None:
        self.remove_series(key)
        del self.by_number[key.number], self._numbers[key.name], self._policies[key]
        self.clocks[key.number] = 0
        self._slots.give_back([key.number])

    def numbers_of(self, batch: Batch) -> NDArray[np.int64]:
        return _look_up(self._numbers, batch.keys)[batch.key]

    def admit(self, batch: Batch) -> NDArray[np.int64]:
        """Each row's key number, or a key of `REFUSALS`."""
        numbers, detector = _look_up(self._numbers, batch.keys), self.detector
        rows, room = np.flatnonzero(numbers[batch.key] < 0), detector.memory - detector.used_memory
        for row in np.sort(rows[np.unique(batch.key[rows], return_index=True)[1]]).tolist():
            if len(self) >= self._limit:
                break
            code, width = batch.key[row], len(batch.layouts[batch.layout[row]])
            size = slot_bytes(width, detector.window) if 0 < width <= MAX_CHANNELS else 0
            if size > room:
                numbers[code] = -2
            else:
                numbers[code], room = self.add(batch.keys[code]).number, room - size
        return numbers[batch.key]

    def series_of(self, batch: Batch) -> NDArray[np.int64]:
        """Each row's series number, or -1 past the state limit."""
        codes: NDArray[np.integer]
        if batch.states == [""]:
            numbers, codes = _look_up(self._stateless, batch.keys), batch.key
            unknown = {code: (code, 0) for code in _in_order(codes[numbers[codes] < 0])}
        else:
            joint = batch.key.astype(np.int64) * len(batch.states) + batch.state
            pairs, codes = np.unique(joint, return_inverse=True)
            numbers = np.empty(len(pairs), np.int64)
            unknown = {code: divmod(pairs[code], len(batch.states)) for code in _in_order(codes)}
        for code, (key, state) in unknown.items():
            numbers[code] = self._series(
                self.by_number[self._numbers[batch.keys[key]]], batch.states[state]
            )
        return numbers[codes]

    def _series(self, key: Key, state: str) -> int:
        if state in key.series:
            return key.series[state].number
        return self.attach(key, state, self.detector.add()) if len(key.series) < MAX_STATES else -1


def _look_up(numbers: dict[str, int], names: list[str]) -> NDArray[np.int64]:
    return np.fromiter(
        map(numbers.get, names, [-1] * len(names), strict=True), np.int64, len(names)
    )


def _in_order(codes: NDArray[np.integer]) -> list[int]:
    """The distinct codes, in the order of their first rows."""
    return list(dict.fromkeys(codes.tolist()))
