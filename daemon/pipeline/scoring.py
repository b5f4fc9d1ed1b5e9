"""Takes finished rows through rules and mutes to the detector, and announces what it finds."""

from functools import partial
from operator import itemgetter
from typing import cast

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch
from oddwatch.daemon.alerts import findings
from oddwatch.daemon.alerts.incidents import Incidents
from oddwatch.daemon.pipeline.keys import Keys
from oddwatch.daemon.pipeline.mutes import Muted, Mutes
from oddwatch.daemon.pipeline.rules.rows import Event, Rules
from oddwatch.models.stream import loop
from oddwatch.models.stream.columns import Table
from oddwatch.models.stream.detector import Scored
from oddwatch.models.stream.incidents import Reason
from oddwatch.models.stream.reports import Report


class Scorer:
    def __init__(
        self, keys: Keys, rules: Rules, mutes: Mutes, incidents: Incidents, feeds: tuple[str, ...]
    ) -> None:
        self._keys, self._rules, self._mutes = keys, rules, mutes
        self._incidents, self._feeds = incidents, feeds

    def score(
        self, batch: Batch, key: NDArray[np.int64], late: NDArray[np.bool_], explain: bool
    ) -> Scored:
        """`key` has each row's key number. A `late` row gets a score, but moves no state."""
        series, muted = self._keys.series_of(batch), self._mutes.of(batch)
        refused = [(row, "too_many_states") for row in np.flatnonzero(series < 0).tolist()]
        mode = np.full(len(batch), loop.USE, np.int8)
        mode[muted.rows], mode[late] = loop.MUTE, loop.SCORE_ONLY
        rows = self._rules.apply(batch, key, mode, muted.cells)
        scoring = np.where(np.where(muted.rows, late, rows.idle), -1, series)
        table = Table(scoring, rows.layouts, rows.layout, rows.values, batch.time, mode)

        # One pass, unless a series restarts or its muted channels change. Its later rows then wait.
        waiting, passes, events = np.ones(len(batch), bool), list[Scored](), list[Event]()
        restarts = set(rows.restarts)
        while True:
            turns = self._turns(series, waiting & (series >= 0) & ~late, muted, restarts)
            ready, waiting = waiting, _from(turns, series)
            if turns or passes:
                table = table._replace(series=np.where(ready & ~waiting, scoring, -1))
            passes.append(self._keys.detector.score(table, explain))
            events += [
                self._event(batch, row, series[row], each) for row, each in passes[-1].reports
            ]
            if not turns:
                break
            for row in turns:
                if row in restarts:
                    restarts.remove(row)
                    key_of_row, state = self._keys.owners[series[row]]
                    key_of_row.series[state].restart()
                events += self._turn(batch, row, series[row], muted.channels[muted.which[row]])
        for _, announce in sorted(events + rows.events, key=itemgetter(0)):
            announce()

        scored = passes[0]
        for later in passes[1:]:
            np.fmax(scored.score, later.score, out=scored.score)
            np.fmax(scored.expected, later.expected, out=scored.expected)
            np.logical_or(scored.alert, later.alert, out=scored.alert)
        refused += [row for each in passes for row in each.refused]
        if explain:
            scored = scored._replace(
                expected=rows.in_degrees(scored.expected, batch.values.shape[1])
            )
        return scored._replace(refused=refused)

    def _turns(
        self, series: NDArray[np.int64], among: NDArray[np.bool_], muted: Muted, restarts: set[int]
    ) -> list[int]:
        """Each series' first row that is a restart, or has other channels muted than it has now."""
        if muted.cells is None and not self._keys.muting and not restarts:
            return []
        turning = np.zeros(len(series), bool)
        if muted.cells is not None or self._keys.muting:
            codes: dict[object, int] = {each: i for i, each in enumerate(muted.channels)}
            numbers, place = np.unique(series, return_inverse=True)
            now = (self._keys.muting.get(number, frozenset()) for number in numbers.tolist())
            turning = np.array([codes.get(each, -1) for each in now], int)[place] != muted.which
        turning[list(restarts)] = True
        rows = np.flatnonzero(turning & among)
        return list(rows[np.unique(series[rows], return_index=True)[1]].tolist())

    def _turn(self, batch: Batch, row: int, number: int, muted: frozenset[str]) -> list[Event]:
        """Close the incidents of what is no longer watched, for a mute or by a changed rule."""
        key, state = self._keys.owners[number]
        series, policy, time = key.series[state], self._keys.policy(key), int(batch.time[row])
        self._keys.muting.pop(number, None)
        if muted:
            self._keys.muting[number] = muted
        for subject in self._rules.limits.withdrawn(key):
            self._incidents.resolve(key, subject, time, "rule_changed")
        if not series.bank:
            return []
        withheld = set(filter(policy.withholds, series.names))
        reports = series.hide(withheld.union(series.memory.hidden), cast(Reason, "rule_changed"))
        reports += series.hide(withheld.union(*map(series.called, muted)), "muted")
        return [self._event(batch, row, number, report) for report in reports]

    def _event(self, batch: Batch, row: int, number: int, report: Report) -> Event:
        key, state = self._keys.owners[number]
        time, offset = int(batch.time[row]), int(batch.offset[row])
        announce = partial(findings.announce, self._incidents, key, state, report)
        return row, partial(announce, time, offset, self._feeds)


def _from(firsts: list[int], series: NDArray[np.int64]) -> NDArray[np.bool_]:
    """These rows, and the later rows of their series."""
    if not firsts:
        return np.zeros(len(series), bool)
    first = np.full(series.max() + 2, len(series))  # the last is for series -1
    first[series[firsts]] = firsts
    return np.asarray(np.arange(len(series)) >= first[series])
