"""What verdicts need of a series beyond its own state, and how a real fault is unlearned."""

from collections.abc import Collection

import msgspec
import numpy as np

from oddwatch.models.stream.incidents import Incident
from oddwatch.models.stream.series import Series
from oddwatch.models.stream.state import NEVER, PEAKS, VIEWS
from oddwatch.models.stream.tuning import MEDIUM

LIMITS = "blocks", "gain", "limit", "peak"
"""The fields of a channel that hold its limits."""


class Stretch(msgspec.Struct):
    """The time of one incident, with the count of the limits' blocks at each end."""

    start: int
    first_block: int
    runs: dict[str, tuple[int, int]] = {}  # by channel at fault: its longest run and gap before
    end: int = NEVER
    last_block: int = NEVER
    real: list[str] | None = None  # channels acknowledged as faulty; empty for all

    @property
    def faulty(self) -> list[str]:
        return [] if self.real is None else self.real or list(self.runs)

    def acknowledge(self, names: Collection[str] | None) -> None:
        if names is None or self.real == []:
            self.real = []
        else:
            self.real = sorted({*(self.real or ()), *self.runs.keys() & set(names)})

    def release(self, names: Collection[str]) -> None:
        """The channels are no longer part of the fault."""
        self.runs = {name: each for name, each in self.runs.items() if name not in names}
        if self.real:
            self.real = [name for name in self.real if name not in names] or None


class Memory(msgspec.Struct):
    open: dict[str, Stretch] = {}  # by the incident's name
    last: Stretch | None = None  # that ended by itself
    relearning: dict[str, tuple[int, int]] = {}  # until this count, or this time
    unsampled: int = 0  # rows taken off `learned` meanwhile
    hidden: list[str] = []
    at_stop: dict[str, float] = {}  # each channel's usual residual then,
    settled: int = NEVER  # and the count at which it holds again
    origins: dict[str, list[float]] = {}  # a channel has one for each accepted offset
    spans: dict[str, list[float]] = {}  # the lowest and highest of its other accepted levels


def blocks_of(series: Series) -> int:
    return int(series.channels["blocks"].max())


def stretch_of(series: Series, memory: Memory, incident: Incident) -> Stretch:
    if not (stretch := memory.open.get(incident.name)):
        # A fault begins a little before it is noticed.
        lead = int(MEDIUM * series.state["period"])
        stretch = Stretch(incident.time - lead, blocks_of(series))
    for name, j in series.places(set(incident.watched) - stretch.runs.keys()).items():
        stretch.runs[name] = series.channels[["longest_run", "longest_gone"]][j].item()
    stretch.runs = dict(sorted(stretch.runs.items()))
    return stretch


def blank(series: Series, stretch: Stretch) -> bool:
    """Take an acknowledged fault out of the window. True if any of it was there."""
    if not stretch.faulty:
        return False
    window, state = series.arrays.window[series.slot], series.state
    time = series.arrays.window_time[series.slot, : state["learned"]]
    rows = np.flatnonzero((time >= stretch.start) & (time <= stretch.end))
    cells = np.ix_(rows, np.flatnonzero(series.mask(stretch.faulty)))
    known = ~np.isnan(window[cells])
    # The pending retrain reads the window in place, so it begins again.
    if stale := series.pending and known[rows < state["requested_rows"]].any() and series.pending:
        stale.model.cancel()
    window[cells] = np.nan
    if stale:
        series.resume()
    return bool(known.any())


def forget(series: Series, stretch: Stretch) -> None:
    """An acknowledged fault that is over must not make its like seem usual."""
    if not stretch.faulty:
        return
    blank(series, stretch)
    series.incidents.past = [each for each in series.incidents.past if each.time != stretch.end]
    ago = blocks_of(series) - np.arange(stretch.first_block, stretch.last_block + 1)[-PEAKS - 1 :]
    for name, j in series.places(stretch.faulty).items():
        channel, peaks = series.channels[j], series.arrays.peaks[series.slot, j]
        channel["longest_run"], channel["longest_gone"] = stretch.runs[name]
        channel["peak"] = -1 if 0 in ago else channel["peak"]
        for k in range(VIEWS):
            blocks = int(channel["blocks"][k])
            kept = min(blocks, PEAKS)
            during = np.zeros(kept, bool)
            during[(blocks - ago[(ago > 0) & (ago <= kept)]) % PEAKS] = True
            if kept and during.all():
                series.reset(j, LIMITS)
            elif during.any():
                peaks[k, :kept][during] = np.median(peaks[k, :kept][~during])
