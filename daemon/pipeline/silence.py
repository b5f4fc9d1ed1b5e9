"""Opens and resolves the `silent` incidents of keys, and of whole feeds."""

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import SECOND
from oddwatch.daemon.alerts.incidents import Incidents, Key, Subject
from oddwatch.daemon.alerts.schema import WHOLE_FEED, micros
from oddwatch.daemon.pipeline.clock import LATE, SHORTEST_SILENCE, STEP, is_known, limits
from oddwatch.daemon.pipeline.feed_clock import EVERY_KEY, FEED, advance
from oddwatch.daemon.pipeline.keys import Keys
from oddwatch.daemon.pipeline.mutes import Mutes
from oddwatch.models.stream.state import Structs

LONGEST_TICK = 5 * SECOND
"""Ticks further apart than this mean that we were lagging or away, which is no one's silence."""


class Silence:
    """A whole feed's incident is kept by one of its keys, and is stored and moved with it."""

    def __init__(
        self, names: tuple[str, ...], warmup: int, keys: Keys, incidents: Incidents, mutes: Mutes
    ) -> None:
        self._mutes = mutes
        self.unread: list[tuple[NDArray[np.int64], NDArray[np.int8], Structs]] = []
        """The records of the last batch, which only a replay goes on to read."""
        self._names, self._warmup, self._keys, self._incidents = names, warmup, keys, incidents
        self._feeds, self._now = np.zeros(len(names), FEED), 0

    def hear(
        self,
        key: NDArray[np.int64],
        feed: NDArray[np.int8],
        time: NDArray[np.int64],
        steps: Structs,
    ) -> None:
        """Note records, and resolve the silences that they end. Late ones end none."""
        clocks, news = self._keys.clocks, steps["timing"] != LATE
        self.unread.append((key, feed, steps))
        clocks["fresh"][key, feed] = True
        for number in range(len(self._names)):
            subject = "feed", str(number)
            for keeper in self._keepers(number):
                times = time[news & (feed == number)]
                if self._incidents.backlog:  # a restore runs old records again
                    started = micros(keeper.incidents[subject].started)
                    times = times[times > started + SHORTEST_SILENCE]
                if len(times):
                    self._incidents.resolve(keeper, subject, int(times[0]), "recovered")
        for row in np.flatnonzero(clocks["silent"][key, feed] & news).tolist():
            owner, subject = self._keys.by_number[key[row]], ("silent", str(feed[row]))
            clocks["silent"][key[row], feed[row]] = False
            if subject in owner.incidents:
                self._incidents.resolve(owner, subject, int(time[row]), "recovered")

    def follow_records(self) -> None:
        """In a replay: announce the silences that the last batch held, and those still going."""
        while self.unread:
            ended = advance(self._feeds, self._keys.clocks, *self.unread.pop(0))
            for feed, key, start, limit, end in ended:
                if opened := self._open(feed, key, start, start + limit, end):
                    self._incidents.resolve(*opened, end, "recovered")
        self._now = int(self._feeds["latest"].max())
        self._announce(None)

    def follow_ticks(self, now: int, elapsed: int) -> None:
        """Live, at zero lag: announce the silences that have passed their limits."""
        self._now += min(elapsed, LONGEST_TICK)
        clocks = self._keys.clocks
        key, feed = np.array((clocks["fresh"] & (clocks["refusals"] == 0)).nonzero())
        steps = np.zeros(len(key), STEP)
        steps["since"] = steps["now"] = self._now
        steps["limit"] = np.nan_to_num(self._feed_limits(), posinf=0)[feed]
        advance(self._feeds, clocks, key, feed.astype(np.int8), steps)
        clocks["heard_at"][clocks["fresh"] | (clocks["heard_at"] == 0)] = now
        clocks["fresh"] = False
        self._announce(now)

    def restart(self, key: Key) -> None:
        """Count a restored key's quiet from now."""
        self._keys.clocks["heard"][key.number] = self._feeds["clock"]
        self._feeds["heard"] = self._now

    def excuse(self, key: Key) -> None:
        """Take the key's present silence, however long it gets, as part of its pace."""
        clocks = self._keys.clocks[key.number]
        clocks["excused"] |= clocks["silent"]
        clocks["silent"] = False

    def _announce(self, now: int | None) -> None:
        clocks, feeds = self._keys.clocks, self._feeds
        limit, feed_quiet = limits(clocks), self._now - feeds["heard"]
        quiet = feeds["clock"] - clocks["heard"] + (feed_quiet if len(self._keys) == 1 else 0)
        for key, feed in np.argwhere(self._watched() & (quiet > limit)).tolist():
            clock = clocks[key, feed]
            last = int(clock["last"])
            until = now or last + int(quiet[key, feed])
            if self._mutes.covers(self._keys.by_number[key].name, until, until):
                clock["heard"] += quiet[key, feed]
            elif self._open(feed, key, last, last + int(limit[key, feed]), None):
                clock["silent"] = clock["announced"] = True
        for feed, longest in enumerate(self._feed_limits() if len(self._keys) > 1 else ()):
            if feed_quiet[feed] > longest and not self._keepers(feed):
                last = int(clocks["last"][:, feed].max())
                until = now or last + int(feed_quiet[feed])
                if self._open(feed, EVERY_KEY, last, last + int(longest), until):
                    feeds["announced"][feed] = True

    def _open(
        self, feed: int, number: int, start: int, noticed: int, end: int | None
    ) -> tuple[Key, Subject] | None:
        whole = number == EVERY_KEY
        subject = "feed" if whole else "silent", str(feed)
        for each in np.flatnonzero(self._watched()[:, feed]).tolist() if whole else [number]:
            key = self._keys.by_number[each]
            if end is None or not self._mutes.covers(key.name, noticed, end):
                self._incidents.open(
                    key,
                    subject,
                    "silent",
                    "critical" if whole else "warning",
                    start,
                    noticed,
                    key=WHOLE_FEED if whole else key.name,
                    feed=self._names[feed] if len(self._names) > 1 else None,
                    whole_feed=whole,
                    page=whole and not self._incidents.backlog,
                )
                return key, subject
        return None

    def _watched(self) -> NDArray[np.bool_]:
        clocks = self._keys.clocks
        return np.asarray(is_known.py_func(clocks, self._warmup) & ~clocks["silent"])

    def _feed_limits(self) -> NDArray[np.float64]:
        """A feed is silent once its most regular key is."""
        return limits(self._keys.clocks).min(0, initial=np.inf, where=self._watched())

    def _keepers(self, feed: int) -> list[Key]:
        subject = "feed", str(feed)
        return [key for key in self._incidents.keys.values() if subject in key.incidents]
