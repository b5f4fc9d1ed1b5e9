import io
import re
from dataclasses import replace

import numpy as np
import pytest

from oddwatch.daemon.alerts.schema import Alert, Channel, moment
from oddwatch.daemon.cli import main
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.pipeline.pipeline import Outcome
from oddwatch.daemon.replay.results import Results
from oddwatch.daemon.web.report import page
from oddwatch.daemon.web.report.recording import POINTS, Excerpt, Recording
from tests.histories import save

MARKUP = '</title><img src=x onerror="document.title=1"><script>document.title=2</script>'


def report(*arguments):
    out = arguments[0].with_suffix(".html")
    assert main(["replay", *map(str, arguments), "--key", "pump", "--report", str(out)]) == 0
    return out


def test_the_page_in_a_browser_with_markup_for_names(tmp_path, browser):
    fleet = Fleet(1, 4, faults=[Fault("step", 0, 700, 300, size=30)])
    batch = fleet.next(1100)
    named = replace(batch, keys=[MARKUP], layouts=[("<b>flow</b>", *fleet.channels[1:])])
    path = report(save(tmp_path / "<i>.csv", named, fleet.faulty(batch)), "--label", "label")
    tab, requests, complaints = browser.new_page(), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", complaints.append)
    tab.goto(path.as_uri())

    assert (len(requests), complaints) == (1, [])
    assert tab.title() == "<i>.csv · oddwatch backtest"
    assert tab.locator("img, script").count() == 0
    assert tab.locator(".name").all_inner_texts() == [MARKUP]
    assert "1 of 1" in tab.locator("#labels").inner_text()
    worst = tab.locator("article:not(.quiet)").first
    labels = worst.locator(".label").all_inner_texts()
    assert (labels[0], labels[-1]) == ("<b>flow</b>", "score")
    expected, observed = (worst.locator("path").nth(i).bounding_box() for i in (0, 1))
    assert observed["y"] < expected["y"] - 20
    assert worst.locator("path.threshold").count() == 1
    for width in (1280, 380):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    tab.locator("summary").click()
    assert not worst.is_visible()


def test_a_pairs_channels_are_drawn_and_name_their_feed(tmp_path):
    batch = Fleet(1, faults=[Fault("step", 0, 700, 100, 5, size=30)], paired=True).next(900)
    a, b = (save(tmp_path / f"{feed}.csv", batch.take(batch.feed == feed)) for feed in (0, 1))
    assert 'aria-label="vibration_mms (1.csv)"' in report(a, "--pair", b).read_text()


def test_a_missed_fault_and_a_key_with_no_incident_are_drawn(tmp_path, browser):
    fleet = Fleet(2, 4, faults=[Fault("step", 1, 700, 50, 2, size=30)])
    batch = fleet.next(900)
    path = save(tmp_path / "a.csv", batch, fleet.faulty(batch))
    tab = browser.new_page()
    tab.goto(report(path, "--label", "label", "--sensitivity", 0.01).as_uri())
    assert tab.locator(".name").all_inner_texts() == ["pump-1", "pump-0"]
    assert "0 of 1" in tab.locator("#labels").inner_text()
    missed, quiet = tab.locator("article.missed"), tab.locator("details").last
    assert missed.locator(".label").first.inner_text() == fleet.channels[2]
    assert missed.locator("i.fault").first.bounding_box()["width"] > 100
    assert (quiet.locator("figure").count(), quiet.locator("i.fault").count()) == (1, 0)


def test_a_history_of_one_row(tmp_path):
    assert "No incidents" in report(save(tmp_path / "a.csv", Fleet(1).next(1))).read_text()


def outcome(batch, score, alerts=()):
    return Outcome(batch, score.astype(np.float32), score > 1, batch.values + 1, list(alerts), [])


def test_a_spike_survives_thinning_whatever_the_batches():
    fleet, recording = Fleet(2), Recording(io.BytesIO())
    batch = fleet.next(20_000)
    score = np.where(np.arange(len(batch)) == 24_691, 9, 0.5)
    for rows in np.array_split(np.arange(len(batch)), 7):
        recording.add(outcome(batch.take(rows), score[rows]))
    trace = Excerpt("pump-1", fleet.time_of(0), fleet.time_of(19_999), ["speed_rpm", "gone"])
    recording.fill([trace])
    slot = trace.score.argmax()
    assert np.isfinite(trace.score).sum() == POINTS
    assert (trace.score[slot], trace.time[slot]) == (9, pytest.approx(12_345 / 19_999))
    ((observed, expected),) = trace.channels.values()
    assert observed[slot] == batch.values[24_691, 3] == expected[slot] - 1


@pytest.mark.parametrize("values", [(5, 5), (-1e308, 1e308), (1e9, 1e9 + 0.01), (0, 5e-324)])
def test_any_readings_stay_inside_the_chart(values):
    trace = Excerpt("k", 0, 1000, channels={"c": np.full((2, POINTS), np.nan)})
    trace.time[:2], trace.channels["c"][0, :2], trace.score[:2] = (0, 1), values, (0, np.inf)
    channel, score = page.panels(trace, {"c": "c"}, period=1000)
    assert (channel.low == channel.high) == (values[0] == values[1])
    for panel in (channel, score):
        assert re.fullmatch(r"M0 \d\d?h0L1000 \d\d?", panel.line)


def test_thousands_of_keys_give_a_bounded_page_with_the_worst_first():
    fleet, results, recording, out = (
        Fleet(2000, 1),
        Results(("a",)),
        Recording(io.BytesIO()),
        io.BytesIO(),
    )
    batch, channels = fleet.next(10), [Channel("flow_m3h", 1, 2, 1)]

    def opened(key, number):
        severity, step = {1999: ("critical", 8), 7: ("warning", 1)}.get(key, ("warning", 5))
        when, name = moment(fleet.time_of(step)), f"{key}/{number}"
        rest = {
            "status": "open",
            "kind": "anomaly",
            "score": 2,
            "summary": "",
            "channels": channels,
        }
        key = fleet.keys[key]
        return Alert(
            id=name, incident=name, key=key, severity=severity, time=when, started=when, **rest
        )

    alerts = [opened(key, number) for key in range(2000) for number in range(5)]
    for listener in (results, recording):
        listener.add(outcome(batch, np.ones(len(batch)), alerts))
    page.write_report(out, results, recording)
    html = out.getvalue().decode()
    names = re.findall(r'class="name">([^<]+)', html)
    assert names[:2] == ["pump-1999", "pump-0007"]
    assert f"And {2000 - len(names):,} more keys" in html
    assert html.count("<figure>") == page.MAX_CHARTED + page.MAX_WHOLE
    assert len(html) < 2_000_000
