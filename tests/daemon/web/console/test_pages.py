import csv
import io
import re
from html import unescape

import pytest

from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.log import OutMessage, Partition
from oddwatch.daemon.alerts.schema import Verdict
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.web.console import follow, history, queries
from oddwatch.daemon.web.console.app import key_url
from tests.daemon.web.console.plant import Plant
from tests.waiting import until


def words(response, status=200):
    assert response.status_code == status
    return " ".join(unescape(re.sub(r"<[^>]+>", "", response.text.partition("<body>")[2])).split())


def keys(response):
    return [
        unescape(key) for key in re.findall(r'class="key"><a [^>]+><bdi>([^<]*)', response.text)
    ]


def test_the_least_healthy_keys_are_not_buried(plant):
    plant.add("pump-0", state="warming")
    plant.add("pump-4", score=0.95)
    plant.report()
    client = plant.client()
    assert keys(client.get("/")) == ["pump-3", "pump-2", "pump-4", "pump-1", "pump-0"]
    assert "critical bearing_c" in words(client.get("/"))
    assert keys(client.get("/?state=warning")) == ["pump-2"]
    assert keys(client.get("/?key=MP-4")) == ["pump-4"]
    assert keys(client.get("/?key=*-[13]")) == ["pump-3", "pump-1"]


def test_ten_thousand_keys_give_a_small_page_and_none_is_out_of_reach():
    plant = Plant()
    for number in range(10_000):
        plant.add(f"pump-{number:04}")
    plant.alert("pump-7777")
    plant.report()
    client = plant.client()
    first = client.get("/")
    assert (keys(first)[0], len(keys(first))) == ("pump-7777", queries.ROWS)
    assert "10,000all keys" in words(first) and len(first.data) < 150_000
    assert keys(client.get("/?page=9999"))[-1] == "pump-9999"
    assert keys(client.get("/?key=5432")) == ["pump-5432"]


@pytest.mark.parametrize("name", ["hall/b//1/", "/a", "..", "a?b#c%41 d", "泵\n1", "a/../b"])
def test_no_key_is_too_odd_to_have_a_page(plant, name):
    plant.add(name)
    plant.report()
    client = plant.client()
    assert f'href="{key_url(name)}"' in client.get("/").text
    assert "speed_rpm 1,470" in words(client.get(key_url(name)))


def test_a_new_console_still_draws_an_incident_from_before_it_began_until_now(plant):
    for hour in range(1, 4):
        plant.wait(hours=1)
        plant.report(observed=80 + hour)
    plant.alert("pump-2", "update", "critical", kind="shift", page=True)
    plant.wait(hours=1)
    plant.report(observed=95)
    page = words(plant.client().get("/incident/i1"))
    assert "critical · shift · open for 4h" in page and "bearing_c read 95, where 60 was" in page
    assert "bearing_c9560 2025-12-31 23:51:002026-01-01 04:00:00 How it began" in page
    assert re.search("Opened as warning.*critical, changed from anomaly to shift, paged", page)

    plant.alert("pump-2", "resolved")
    plant.wait(hours=1)
    plant.report()
    page = words(plant.client().get("/incident/i1"))
    assert "resolved after 4h" in page and "bearing_c9560" in page


def test_an_incident_that_outlasts_its_alerts_is_not_forgotten(plant):
    plant.log.truncate(Partition(plant.names.alerts, 0), 2)
    plant.wait(days=40)
    plant.report()
    client = plant.client()
    assert "no longer in the alert topic" in words(client.get("/incident/i1"))
    assert "40d, still open" in words(client.get("/alarms"))


def test_a_verdict_is_in_the_story_and_is_never_counted_as_an_incident(plant):
    ack = Verdict("ack", by="Ana", note="<b>seal</b>", effect="it is real")
    plant.alert("pump-2", "update", verdict=ack, acknowledged=True)
    plant.alert("pump-1", "resolved", kind="verdict", verdict=Verdict("mute", effect="it is muted"))
    client = plant.client()
    story = words(client.get("/incident/i1"))
    assert "· acknowledged" in story and "Verdict: ack" in story
    assert story.count("by Ana: it is real. Note: <b>seal</b>") == 1
    assert "Latest verdicts mute: it is muted." in words(client.get("/key/pump-1"))
    assert keys(client.get("/incidents")) == ["pump-2", "pump-3"]


@pytest.fixture
def week(plant):
    for _ in range(6):
        plant.wait(days=1)
        plant.alert("=pump-1", channel="@flow")
        plant.wait(hours=1)
        plant.alert("=pump-1", "resolved", channel="@flow")
        plant.wait(hours=-1)
    plant.alert("pump-2", "resolved")
    plant.wait(days=2)
    plant.report()
    return plant.client()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("", ["=pump-1"] * 6 + ["pump-2", "pump-3"]),
        ("severity=critical", ["pump-3"]),
        ("key=pump-2", ["pump-2"]),
        ("from=2026-01-03T00:30&to=2026-01-04", ["=pump-1"] * 2 + ["pump-2", "pump-3"]),
        ("from=2026-01-08", ["pump-3"]),
    ],
)
def test_the_history_and_its_csv_agree_on_a_filter(week, query, found):
    assert keys(week.get(f"/incidents?{query}")) == found
    text = week.get(f"/incidents.csv?{query}").data.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["key"].removeprefix("'") for row in rows] == found
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())


def test_the_overview_counts_incidents_and_not_their_alerts(week):
    page = words(week.get("/alarms"))
    assert "notices a day1.0 8 in all pages a day0.1 1 in all open now1" in page
    assert "=pump-1675%0" in page
    assert keys(week.get("/alarms"))[-1] == "pump-3"  # the one that still stands


def test_old_data_is_never_shown_as_current(plant):
    assert "out of date. The detector" not in words(plant.client().get("/"))
    plant.wait(minutes=5)
    for path in "/", "/key/pump-1", "/incident/i1", "/incidents", "/alarms":
        assert "last reported on some keys 5m ago" in words(plant.client().get(path))
    plant.report(backlog=True)
    assert "catching up" in words(plant.client().get("/"))
    for path in "/", "/incidents", "/alarms":
        assert "has not reported yet" in words(Plant().client().get(path))


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/key/nobody", 404, "has not reported a key"),
        ("/incident/nothing", 404, "does not hold that incident"),
        ("/?page=two", 400, "should be a number"),
        ("/incidents?from=yesterday", 400, "should be a time"),
        ("/incidents?to=9999-12-31", 400, "should be a time"),
        ("/incidents.csv?severity=bad", 400, "should be one of"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(plant, path, status, message):
    assert message in words(plant.client().get(path), status)


def test_strange_messages_on_the_topics_hide_nothing(plant):
    for topic in plant.names.alerts, plant.names.status:
        for name in None, b"9/9", b"incident/0/x", b"readings/0/pump-1", b"\xff/0/":
            plant.writer.send(OutMessage(topic, name, v, 0) for v in (None, b"{}", b"\xff"))
    client = plant.client()
    assert keys(client.get("/")) == ["pump-3", "pump-2", "pump-1"]
    assert "None reported yet" in words(client.get("/key/pump-1"))


def test_a_long_history_pushes_out_no_open_incident(plant):
    for _ in range(9):
        plant.wait(minutes=1)
        plant.alert("pump-1")
        plant.alert("pump-1", "resolved")
        plant.alert("pump-2", "update")
    client = plant.client(history=history.History(most_resolved=3, most_alerts=4))
    assert keys(client.get("/incidents")) == ["pump-1"] * 3 + ["pump-2", "pump-3"]
    assert re.findall("Opened|Updated", words(client.get("/incident/i1"))) == [
        "Opened",
        *["Updated"] * 3,
    ]


def test_on_real_kafka_it_waits_for_the_topics_and_then_follows_them(broker, topic):
    kafka, names = KafkaSettings(bootstrap=broker), GroupSettings(topic=topic).names
    with connect(kafka) as read, connect(kafka) as written, follow.following(read, names) as known:
        until(lambda: "there is no topic" in known().trouble)
        plant = Plant(written, topic)
        until(lambda: not known().trouble)
        plant.add("pump-1")
        opened = plant.alert("pump-1")
        plant.report()
        plant.writer.close()
        until(lambda: known().history.find(opened.incident) and known().reports.readings("pump-1"))
        with known().lock:
            assert known().reports.fleet().keys["pump-1"].health == 49
