"""River detectors that run the daemon's own detection code, one record at a time."""

import math
import struct
from collections.abc import Collection, Hashable, Mapping
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from river import base

from oddwatch.models.stream import storage
from oddwatch.models.stream.defaults import LEAST_WARMUP, LEAST_WINDOW, WARMUP, WINDOW
from oddwatch.models.stream.detector import MAX_CHANNELS, SECOND_FEED, Detector
from oddwatch.models.stream.loop import (
    CURSOR,
    END,
    SCORE_ONLY,
    SIGNALS,
    SLOT,
    SWITCH,
    TASK_COLUMNS,
    USE,
    Records,
)

_RECORD = 1_000_000
"""Records have no times here, so they count as a second apart."""


class OnlineL0AE(base.AnomalyDetector):
    """L0-AE, retrained on a sliding window. A score of 1 is the daemon's alert threshold.

    Scores are 0 during the warm-up. Features that are not numbers are ignored. The score tells of
    what is new, so that of a lasting change fades.

    >>> import random
    >>> noise = random.Random(0).gauss
    >>> model = OnlineL0AE()
    >>> for _ in range(500):
    ...     model.learn_one({"flow": noise(30, 1), "pressure": noise(6, 0.1)})
    >>> [model.score_one({"flow": flow, "pressure": 6}) > 1 for flow in (30, 5)]
    [False, True]
    """

    def __init__(
        self, window: int = WINDOW, warmup: int = WARMUP, sensitivity: float = 1.0
    ) -> None:
        if window < LEAST_WINDOW or warmup < LEAST_WARMUP or not sensitivity > 0:
            raise ValueError(
                f"window must be {LEAST_WINDOW} or more, warmup {LEAST_WARMUP} or more, "
                "and sensitivity above 0."
            )
        self.window, self.warmup, self.sensitivity = window, warmup, sensitivity
        self._features: dict[str, Hashable] = {}
        self._start(0, None)

    def _start(self, time: int, stored: tuple[dict[str, Any], storage.Stored] | None) -> None:
        paired = isinstance(self, OnlineMMOD)
        self._detector = Detector(self.window, self.warmup, self.sensitivity, paired=paired)
        self._series = storage.load(self._detector, *stored) if stored else self._detector.add()
        self._time = time
        self._line_up()

    def _line_up(self) -> None:
        """Make the arrays that every record passes through."""
        series = self._series
        self._columns = [self._features[name] for name in series.names]
        self._known = set(self._columns)
        self._row = Records.plain(np.zeros((1, len(self._columns))), np.zeros(1, np.int64))
        tasks = np.zeros((1, TASK_COLUMNS), np.int64)
        self._task, values = tasks[0], self._row.values
        self._write = partial(struct.Struct(f"{values.size}d").pack_into, values.data, 0)
        self._task[SLOT], self._task[END] = series.slot, 1
        if series.bank:
            self._advance = partial(series.bank.advance, self._row, np.zeros(1, np.int64), tasks)

    def _channel(self, feature: Hashable) -> str:
        return repr(feature)

    def learn_one(self, x: Mapping[Any, Any]) -> None:
        self._time += _RECORD
        if not self._known.issuperset(x):
            self._extend(x)
        if self._columns and (signals := self._run(x, self._time, USE)):
            self._series.handle(signals)

    def score_one(self, x: Mapping[Any, Any]) -> float:
        if not self._columns:
            return 0.0
        self._row.score[0] = 0
        self._run(x, self._time + _RECORD, SCORE_ONLY)
        return self._row.score.item()

    def _extend(self, x: Mapping[Any, Any]) -> None:
        new = {
            self._channel(feature): feature
            for feature, value in x.items()
            if feature not in self._known and math.isfinite(_number(value))
        }
        if not new:
            return
        if self._detector.room_for(self._series, len(new)):
            raise ValueError(f"At most {MAX_CHANNELS} features can be watched.")
        self._detector.extend(self._series, list(new), self._time)
        self._features |= new
        self._line_up()

    def _run(self, x: Mapping[Any, Any], time: int, mode: int) -> int:
        try:
            self._write(*map(x.get, self._columns))
        except struct.error:  # not all are numbers
            self._write(*map(_number, map(x.get, self._columns)))
        self._row.time[0], self._row.mode[0], self._task[CURSOR] = time, mode, 0
        self._advance()
        signals: int = self._task.item(SIGNALS)
        if signals == SWITCH:
            self._series.switch()
            return self._run(x, time, mode)
        return signals

    def __getstate__(self) -> dict[str, Any]:
        """River copies its estimators, and a detector holds a thread and mapped memory."""
        stored = storage.dump(self._series)
        return self._get_params() | {"_features": self._features, "stored": (self._time, stored)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(*vars(self).pop("stored"))


class OnlineMMOD(OnlineL0AE):
    """The same for a pair of feeds, with MMOD beside L0-AE.

    Each record holds the features of both feeds, and `second_feed` names those of the second.
    """

    def __init__(
        self,
        second_feed: Collection[Hashable],
        window: int = WINDOW,
        warmup: int = WARMUP,
        sensitivity: float = 1.0,
    ) -> None:
        self.second_feed = second_feed
        super().__init__(window, warmup, sensitivity)

    def _channel(self, feature: Hashable) -> str:
        return (SECOND_FEED if feature in self.second_feed else "0/") + repr(feature)

    @classmethod
    def _unit_test_params(cls) -> Any:
        yield {"second_feed": ("f6", "f7", "f8", "f9")}


def _number(value: object) -> float:
    return float(value) if isinstance(value, (float, int, Real, Decimal, np.bool_)) else math.nan
