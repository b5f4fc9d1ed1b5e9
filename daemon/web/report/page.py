"""Draws the report's charts, and writes the page."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from oddwatch.daemon.alerts.schema import moment
from oddwatch.daemon.replay.drill import output
from oddwatch.daemon.replay.drill.faults import SHAPES
from oddwatch.daemon.replay.drill.run import Drill
from oddwatch.daemon.replay.labels import Evaluation
from oddwatch.daemon.replay.results import Incident, Results, percent
from oddwatch.daemon.web import charts
from oddwatch.daemon.web.rendering import environment
from oddwatch.daemon.web.report.contents import Section, Stretch, limited, ranked_keys
from oddwatch.daemon.web.report.recording import POINTS, Excerpt, Recording

MAX_LISTED = 3000
MAX_CHARTED = 300
MAX_WHOLE = 50
"""Whole histories that are charted: of so many keys with incidents, and of as many without."""
_MOST_BANDS = 200  # of one kind, on one chart
_CHANNELS = 3
_LEAST_SHARE = 0.1  # of the score, for a channel to be drawn
_MARGIN_RECORDS = 60


def write_report(
    out: IO[bytes],
    results: Results,
    recording: Recording,
    evaluation: Evaluation | None = None,
    drill: Drill | None = None,
) -> None:
    faults, figures = evaluation or ([], [])
    ranked = ranked_keys(results, faults)
    quiet = [key for key in ranked if not key.listed][:MAX_WHOLE]
    keys = list(limited([key for key in ranked if key.listed], MAX_LISTED))
    charted = [(key, each) for key in limited(keys, MAX_CHARTED) for each in key.listed]
    for key in keys[:MAX_WHOLE] + quiet:
        if key.total:
            key.whole = Stretch(key.total.first, key.total.last)
            charted.append((key, key.whole))
    _draw(charted, recording, results.feeds)
    first, last = moment(results.keys.first), moment(results.keys.last)
    unit, bars = charts.bars([each.worst for each in results.incidents.values()], first, last)

    template = environment().get_template("report/page.html")
    page = template.generate(
        title=" and ".join(results.feeds),
        results=results,
        first=first,
        last=last,
        figures=figures,
        keys=keys + quiet,
        unlisted=len(ranked) - len(keys + quiet),
        unit=unit,
        bars=bars,
        bands=_bands,
        percent=percent,
        most_charted=MAX_CHARTED,
        drill=drill and (SHAPES, output.blind_spots(drill), output.tables(drill), drill.notes),
    )
    out.writelines(part.encode() for part in page)


def _draw(
    charted: Sequence[tuple[Section, Stretch]], recording: Recording, feeds: Sequence[str]
) -> None:
    excerpts = []
    for key, stretch in charted:
        if total := key.total:
            margin = max((stretch.end - stretch.start) // 2, round(_MARGIN_RECORDS * total.period))
            start = max(stretch.start - margin, total.first)
            end = max(min(stretch.end + margin, total.last), stretch.end, start + 1)
            incident = (key.listed[0] if stretch is key.whole and key.listed else stretch).incident
            wanted = _at_fault(incident, feeds) if incident else []
            excerpts.append((stretch, Excerpt(key.name, start, end, wanted or None), total.period))
    recording.fill([excerpt for _, excerpt, _ in excerpts])
    for stretch, excerpt, period in excerpts:
        names = excerpt.wanted or _most_changed(excerpt, stretch)
        # A pair's rows name their channels "0/..." and "1/...".
        labels = {n: f"{n[2:]} ({feeds[int(n[0])]})" if len(feeds) == 2 else n for n in names}
        stretch.panels = panels(excerpt, labels, period)
        stretch.drawn = excerpt.start, excerpt.end


def panels(excerpt: Excerpt, labels: dict[str, str], period: float) -> list[charts.Panel]:
    """One for each of these channels, then the score."""
    # Lines break at a pause of several slots and of several records.
    pause = 5 * max(1 / POINTS, period / (excerpt.end - excerpt.start))
    lines = ((labels[name], excerpt.channels[name]) for name in labels if name in excerpt.channels)
    drawn = (charts.channel_panel(name, excerpt.time, y[0], y[1], pause) for name, y in lines)
    return [*filter(None, drawn), charts.score_panel(excerpt.time, excerpt.score, pause)]


def _at_fault(incident: Incident, feeds: Sequence[str]) -> list[str]:
    named = [(c.feed, c.name) for c in incident.worst.channels if c.share >= _LEAST_SHARE]
    chosen = list(dict.fromkeys([*named[:1], *incident.leading, *named]))[:_CHANNELS]
    return [f"{feeds.index(feed)}/{name}" if feed else name for feed, name in chosen]


def _most_changed(excerpt: Excerpt, stretch: Stretch) -> list[str]:
    """With no alert to go by: the channels in which the stretch, or else the peak, stands out."""
    time = excerpt.start + excerpt.time * (excerpt.end - excerpt.start)
    inside = (time >= stretch.start) & (time <= stretch.end)
    if inside.sum() == np.isfinite(time).sum():
        inside = np.arange(POINTS) == np.nan_to_num(excerpt.score).argmax()

    def change(name: str) -> float:
        observed = excerpt.channels[name][0]
        during, other = (observed[np.isfinite(observed) & part] for part in (inside, ~inside))
        if not (len(during) and len(other)):
            return -1
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.abs(during - other.mean()).mean() / other.std()))

    return sorted(excerpt.channels, key=change, reverse=True)[:_CHANNELS]


def _bands(key: Section, first: int, last: int) -> list[tuple[str, str]]:
    """The class and style of each incident and labelled fault in a chart, the worst on top."""
    incidents = [(s.incident.worst.severity, s.start, s.end) for s in key.incidents if s.incident]
    faults = [("fault missed" if f.delay is None else "fault", f.start, f.end) for f in key.faults]
    shown = ([b for b in kind if b[1] <= last and b[2] >= first] for kind in (incidents, faults))
    return [
        (name, charts.across(start, end, first, last))
        for kind in shown
        for name, start, end in reversed(kind[:_MOST_BANDS])
    ]
