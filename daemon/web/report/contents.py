"""Chooses what the report lists: the worst keys first, and within fixed limits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

from oddwatch.daemon.alerts.schema import micros
from oddwatch.daemon.replay.key_totals import KeyTotal
from oddwatch.daemon.replay.labels import Fault
from oddwatch.daemon.replay.results import ABOUT_THE_SENSOR, Incident, Results, seriousness
from oddwatch.daemon.web.charts import Panel

_LEAST_A_KEY = 3
_WHOLE_FEED = "(the whole feed)"


@dataclass
class Stretch:
    """Part of a key's history: an incident, a labelled fault that was missed, or all of it."""

    start: int
    end: int
    incident: Incident | None = None
    panels: list[Panel] = field(default_factory=list)
    drawn: tuple[int, int] = (0, 0)  # the time that the panels cover

    @property
    def length(self) -> timedelta:
        return timedelta(microseconds=max(self.end - self.start, 0))


@dataclass
class Section:
    """What the report says of one key."""

    name: str
    total: KeyTotal | None  # None for the whole feed
    incidents: list[Stretch]  # the worst first
    faults: list[Fault]
    missed: list[Stretch]
    listed: list[Stretch]  # of the incidents and the missed faults
    whole: Stretch | None = None

    def rank(self) -> tuple[object, ...]:
        """By the worst severity and the time spent at it. Of quiet keys, those with misses lead."""
        worst = [each.incident.worst for each in self.incidents if each.incident]
        levels = [(a.kind not in ABOUT_THE_SENSOR, seriousness(a)[0]) for a in worst]
        top = max(levels, default=(False, -1))
        spent = sum(
            s.end - s.start for s, at in zip(self.incidents, levels, strict=True) if at == top
        )
        return top[0], bool(self.missed), top[1], spent, self.total.peak if self.total else 0


def ranked_keys(results: Results, faults: Sequence[Fault]) -> list[Section]:
    incidents, labelled = defaultdict(list), defaultdict(list)
    for each in results.worst_first():
        stretch = Stretch(micros(each.worst.started), micros(results.ended(each)), each)
        incidents[_WHOLE_FEED if each.worst.whole_feed else each.worst.key].append(stretch)
    for fault in faults:
        labelled[fault.key].append(fault)
    keys = []
    for name in sorted({*results.keys.numbers, *incidents}):
        own, total = incidents[name], results.keys.get(name)
        missed = [
            Stretch(fault.start, fault.end) for fault in labelled[name] if fault.delay is None
        ]
        # The longest miss comes early, so that it is charted even among many incidents.
        missed.sort(key=lambda stretch: stretch.length, reverse=True)
        listed = [*own[:1], *missed[:1], *own[1:], *missed[1:]]
        keys.append(Section(name, total, own, labelled[name], missed, listed))
    return sorted(keys, key=Section.rank, reverse=True)


def limited(keys: Sequence[Section], limit: int) -> Iterator[Section]:
    """At most `limit` stretches in all, shared out so that one noisy key cannot take them all."""
    each = _LEAST_A_KEY
    counts = [len(key.listed) for key in keys]
    while each < max(counts, default=0) and sum(min(n, each + 1) for n in counts) <= limit:
        each += 1
    for key in keys:
        if limit:
            listed = key.listed[: min(each, limit)]
            limit -= max(len(listed), 1)
            yield replace(key, listed=listed)
