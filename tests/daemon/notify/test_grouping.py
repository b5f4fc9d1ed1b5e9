"""Who is told what, and when, as timelines in seconds."""

import random

import msgspec
import pytest

from oddwatch.daemon.notify.group import Incident
from oddwatch.daemon.notify.outbox import Outbox
from tests.daemon.notify.alerts import HOT, PUMPS, TRIPPED, page, resolved, update
from tests.daemon.notify.timeline import CONSOLE, Timeline


def tripped(line, spread=60, pumps=PUMPS):
    pages = [page(key, TRIPPED) for key in pumps]
    for number, alert in enumerate(pages):
        line.at(number * spread / len(pages), alert)
    return pages


def test_lone_page_says_what_where_and_since_when_within_ten_seconds():
    alert = page("P-07")
    line = Timeline().at(0, alert).at(10)
    (message,) = line.messages
    assert message.title == "Critical: P-07, anomaly in bearing_c"
    assert message.body.splitlines() == [
        "P-07: bearing_c is abnormal.",
        "P-07: anomaly since 2026-01-03 04:00:00 UTC.",
        "bearing_c (high): 96.5, expected 61",
        f"{CONSOLE}/incident/{alert['incident']}",
    ]
    ending = line.at(100, resolved(alert)).at(110).messages[1]
    assert ending.title == "Resolved: P-07 is back"
    assert "(1h30m)" in ending.body
    assert ending.closes == [message.id]
    assert not line.outbox.incidents


def test_page_does_not_wait_behind_an_earlier_one():
    line = Timeline()
    for number in range(9):
        alert = page(f"P-{number}", [(f"tag{number // 2}", 1, 2, "low")])  # alike two by two
        assert len(line.at(20 * number, alert).at(20 * number + 10).times) > number


def test_pages_of_a_staggered_trip_gather_and_none_waits_over_a_minute():
    line = Timeline()
    pages = tripped(line, spread=90, pumps=PUMPS[:9])
    assert len(line.finish()) == 5
    sent = [time for time, each in zip(line.times, line.messages, strict=True) for _ in each.alerts]
    assert line.ids == [alert["id"] for alert in pages]
    assert max(time - 10 * number for number, time in enumerate(sent)) <= 60


def test_machine_that_gets_worse_does_not_wait_for_a_staggered_trip():
    line = Timeline()
    worse = update(tripped(line, spread=60, pumps=PUMPS[:6])[0], page=True)
    assert worse["id"] in line.at(80, worse).at(90).ids


def test_trip_is_one_notification_and_one_when_they_are_back():
    line = Timeline()
    first = tripped(line)
    line.at(600, *(update(alert, kind="shift") for alert in first))
    line.at(2000, *map(resolved, first[:5]))  # which look normal for a while
    second = [page(key, TRIPPED[::-1]) for key in PUMPS[:49]]
    line.at(2400, *second)
    for number, alert in enumerate([*first[5:], *second]):
        line.at(5400 + 10 * number, resolved(alert))
    start, end = line.finish()

    assert start.title == "Critical: 51 machines, anomaly in flow and pressure"
    assert "flow (low) on 51 of 51: typically 0.2, expected 120" in start.body
    assert end.title == "Resolved: 51 machines are back"
    assert all(key in start.body and key in end.body for key in PUMPS)
    assert len(line.ids) == 200
    assert line.times[1] < 5400 + 950 + 10


def test_slow_trip_does_not_page_for_every_machine():
    line = Timeline()
    pages = tripped(line, spread=1200)
    line.at(1600)
    assert len(line.messages) <= 10
    assert sorted(line.ids) == sorted(alert["id"] for alert in pages)


def test_flood_of_unlike_pages_is_slowed_to_one_notification_a_minute():
    line = Timeline()
    for number in range(90):
        line.at(20 * number, page(f"P-{number}", [(f"tag{number}", 1, 2, "low")]))
    line.finish()
    assert len([time for time in line.times if 600 <= time < 1200]) <= 10
    assert len(line.ids) == 90


@pytest.mark.parametrize(
    "other",
    [
        page("P-07"),
        page("P-07", [("flow", 300, 120, "high")]),
        page("P-07", TRIPPED, kind="limit"),
        page("fan"),
    ],
)
def test_another_fault_is_not_hidden_by_a_flood(other):
    line = Timeline()
    tripped(line)
    assert line.at(100, other).at(110).ids[-1] == other["id"]


def test_page_is_not_hidden_by_a_flood_of_warnings():
    line = Timeline(severity="warning")
    warnings = [page(key, TRIPPED, page=False, severity="warning") for key in PUMPS]
    worse = update(warnings[3], page=True, severity="critical")
    assert line.at(0, *warnings).at(20, worse).at(30).ids[-1] == worse["id"]


def test_machine_that_gets_worse_in_a_flood_is_told_of_within_the_interval():
    line = Timeline()
    worse = update(tripped(line)[3], page=True)
    assert line.at(100, worse).at(400).ids[-1] == worse["id"]


def test_old_flood_does_not_swallow_new_pages():
    line = Timeline()
    tripped(line)
    late = page("P-07", TRIPPED)
    assert line.at(86400, late).at(86410).ids[-1] == late["id"]


def test_odd_one_out_of_a_trip_is_named():
    (message,) = Timeline().at(0, *(page(key, TRIPPED) for key in PUMPS), page("P-99")).finish()
    assert "Unlike the rest: P-99.\nP-99: bearing_c is abnormal." in message.body


def test_one_machine_that_stays_down_does_not_hold_back_the_others():
    line = Timeline()
    first, *others = tripped(line)
    partial = line.at(5400, *map(resolved, others)).at(5700).messages[1]
    assert partial.title == "Resolved: 50 machines are back, 1 still open"
    assert "Still open: P-01." in partial.body
    assert partial.closes == []
    last = line.at(9000, resolved(first)).at(9010).messages[2]
    assert last.closes == [line.messages[0].id]


def test_machine_with_another_page_open_is_not_back():
    hot, slow = page("a"), page("a", TRIPPED)
    messages = Timeline().at(0, hot).at(60, slow).at(120, resolved(slow)).finish()
    assert messages[2].title == "Resolved: a, anomaly in flow and pressure"


def test_early_recovery_does_not_split_a_trip():
    line = Timeline().at(0, blip := page("P-99", TRIPPED), resolved(blip))
    tripped(line)
    assert len(line.finish()) == 1


def test_backlog_pages_only_when_it_is_confirmed():
    over, lasting = page("a", backlog=True), page("b", backlog=True)
    line = Timeline(severity="info").at(0, over, lasting, resolved(over)).at(100)
    assert line.messages == []
    confirmed = update(lasting, backlog=False, page=True)
    ending = resolved(confirmed, backlog=True)  # found after a restart of the detector
    line.at(100, confirmed).at(200, ending).finish()
    assert line.ids == [confirmed["id"], ending["id"]]


def test_only_pages_and_their_resolutions_go_by_default():
    quiet, loud = page("a", page=False), page("b", page=False, severity="warning")
    paged, again = update(loud, page=True), update(loud, page=True)
    ending = resolved(loud, kind="shift")
    line = Timeline().at(0, quiet, loud).at(50, paged).at(100, update(loud, kind="shift"))
    line.at(150, again, again).at(200, resolved(quiet), ending).finish()
    assert line.ids == [paged["id"], again["id"], ending["id"]]


def test_route_chooses_by_key_and_severity():
    mild = {"page": False, "severity": "warning"}
    wanted = [page("hall-b/1"), page("hall-b/2", **mild), page("*", [], whole_feed=True)]
    unwanted = [page("hall-a/1"), page("hall-b/3", page=False, severity="info")]
    line = Timeline(keys="hall-b/*", severity="warning").at(0, *wanted, *unwanted)
    worse = update(wanted[1], severity="critical")
    line.at(50, update(wanted[1], **mild)).at(100, worse).finish()
    assert line.ids == [alert["id"] for alert in (*wanted, worse)]


def test_words_and_fields_of_a_newer_detector_get_through():
    alert = page("a", [("x", 1, None, "wobbly")], kind="resonance", novel={"x": 1})
    line = Timeline().at(0, alert).at(50, update(alert, status="acknowledged", note="seen"))
    start, end = line.at(100, resolved(alert, reason="relearned")).finish()
    assert '"novel"' in start.alerts[0]
    assert end.title == "Closed: a, resonance in x"  # not "back": it did not recover


def test_page_that_is_over_before_it_is_sent_is_still_told():
    alert = page("a")
    (message,) = Timeline().at(0, alert).at(2, resolved(alert)).finish()
    assert "over before" in message.title
    assert "96.5, expected 61" in message.body
    assert message.closes == [message.id]


@pytest.mark.parametrize("seed", range(20))
def test_every_page_and_resolution_is_sent_once_whenever_the_outbox_is_restored(seed):
    rng, line, now, still_open, expected = random.Random(seed), Timeline(), 0, [], []
    for _ in range(150):
        now += rng.choice([0, 0, 1, 1, 5, 30, 400])
        if still_open and rng.random() < 0.35:
            alert = resolved(still_open.pop(rng.randrange(len(still_open))))
        elif still_open and rng.random() < 0.1:
            alert = update(rng.choice(still_open), page=True)
        else:
            still_open.append(alert := page(rng.choice(PUMPS), rng.choice([HOT, TRIPPED, []])))
        expected.append(alert["id"])
        outbox = line.at(now, alert).outbox
        if rng.random() < 0.1:
            stored = msgspec.json.encode(list(outbox.incidents.values()))
            incidents = msgspec.json.decode(stored, type=list[Incident])
            line.outbox = Outbox(line.wants, line.waits, incidents, outbox.paged)
    line.finish()
    assert sorted(line.ids) == sorted(expected)
    line.at(line.now, *map(resolved, still_open)).finish()
    opened = [message.id for message in line.messages if message.id]
    assert sorted(opened) == sorted(each for message in line.messages for each in message.closes)
    assert not line.outbox.incidents
