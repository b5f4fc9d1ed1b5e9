"""`oddwatch notify` as a process, on real Kafka, with real HTTP and SMTP receivers."""

import random
import time
from contextlib import ExitStack, closing

import pytest

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.cli import main, read_settings
from oddwatch.daemon.live import topics
from tests.daemon.live.process import QUICK_TAKEOVER, Daemon
from tests.daemon.notify.alerts import PUMPS, TRIPPED, page, publish, resolved
from tests.daemon.notify.conftest import SECRET
from tests.waiting import until


@pytest.fixture
def send(broker, topic):
    with connect(KafkaSettings(bootstrap=broker)) as log:
        topics.create(log, alerts := f"oddwatch.{topic}.alerts", 3)
        yield lambda *each: publish(log, alerts, each)


@pytest.fixture
def start(broker, topic):
    with ExitStack() as stack:

        def start(*flags):
            flags = ("--group-wait=1s", "--log-level=debug", *QUICK_TAKEOVER, *flags)
            return stack.enter_context(closing(Daemon(broker, topic, *flags, command="notify")))

        yield start


def test_trip_reaches_the_receivers_that_work_while_others_fail(
    send, start, hooks, mailbox, tmp_path
):
    good, hung, broken, hall = hooks(), hooks(), hooks(), hooks()
    hung.answering.clear()
    broken.status, mailbox.refusals = 500, 1
    (tmp_path / "mail").write_text(mailbox.url + "\n")
    (tmp_path / "notify.toml").write_text(
        f'to_file = "{tmp_path}/mail"\n[[route]]\nkeys = "P-0*"\nto = "{hall.url}"\n'
    )
    urls = (hung.url, f"json://me:{SECRET}@{broken.address}/{SECRET}", good.url)
    process = start(f"--config={tmp_path}/notify.toml", *(f"--to={url}" for url in urls)).ready()

    send(*(pages := [page(key, TRIPPED) for key in PUMPS]))
    until(lambda: good.taken and hall.taken and mailbox.mails and broken.attempts, seconds=25)
    send(*map(resolved, pages))
    until(lambda: len(good.taken) == len(mailbox.mails) == 2, seconds=25)
    titles = [
        "Critical: 51 machines, anomaly in flow and pressure",
        "Resolved: 51 machines are back",
    ]
    assert [each["title"] for each in good.taken] == titles
    assert [mail["Subject"] for mail in mailbox.mails] == titles
    assert sorted(alert["key"] for alert in hall.taken[0]["alerts"]) == PUMPS[:9]
    assert (hung.attempts, hung.taken) == (1, [])

    hung.answering.set()
    until(lambda: len(hung.ids) == 102)
    process.stop()
    assert "HTTP 500" in process.output
    assert SECRET not in process.output


def test_trial_says_which_receiver_fails(hooks, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("oddwatch.daemon.cli.commands.notify.setup_logging", lambda _: None)
    good, bad = hooks(), hooks()
    bad.status = 403
    assert main(["notify", "--topic=t", "--trial", f"--to={good.url}", f"--to={bad.url}"]) == 2
    assert [line.split(": ")[1] for line in capsys.readouterr().out.splitlines()] == [
        "sent",
        "HTTP 403",
    ]
    assert len(good.taken) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "--to, --to-file or a"),
        ('[[route]]\nkeys = "a"', "each route needs"),
        (f'[[route]]\nto = "x://{SECRET}"\nseverity = "high"', "severity.*'warning'"),
        (f'[[route]]\nto = "x://{SECRET}"\nkey = "a"', r"\bkey\b"),
        ('[[route]]\nto_file = "/no/such/file"', "to_file"),
        (f'to = "x://{SECRET}"\nconsole_url = "console:80"', "console_url"),
    ],
)
def test_wrong_setting_is_named(tmp_path, text, cause):
    (path := tmp_path / "s.toml").write_text(text)
    with pytest.raises(UserError, match=cause) as error:
        read_settings("notify", ["--topic=t", f"--config={path}"])
    assert SECRET not in str(error.value)


@pytest.mark.faults
@pytest.mark.parametrize(("client", "kills"), [("confluent", 8), ("kafka-python", 3)])
def test_kills_lose_no_page_and_no_resolution(send, start, hooks, client, kills):
    steady, flaky, rng = hooks(), hooks(), random.Random(kills)
    flaky.answers = [(rng.choice([200, 200, 429, 503, None]), {}) for _ in range(20)]
    flags = (f"--client={client}", "--group-interval=1s", "--to", steady.url, "--to", flaky.url)
    published, still_open = [], []

    def publish_some():
        endings = [resolved(still_open.pop(0)) for _ in range(len(still_open) // 2)]
        tags = [f"tag{len(published)}-{number}" for number in range(3)]
        pages = [page(rng.choice(PUMPS), [(tag, 1, 2, "low")]) for tag in tags]
        still_open.extend(pages)
        published.extend([*endings, *pages])
        send(*endings, *pages)

    for kill in range(kills):
        process = start(*flags).ready()
        attempts = steady.attempts
        if kill % 2:  # with a request in flight, which then fails
            steady.answering.clear()
            publish_some()
            until(lambda attempts=attempts: steady.attempts > attempts)
            steady.answers = [(None, {})]
        else:
            publish_some()
            time.sleep(rng.uniform(0, 2))
        process.process.kill()
        steady.answering.set()
        publish_some()  # while nothing is running

    replicas = [start(*flags), start(*flags)]
    send(*(endings := [resolved(alert) for alert in still_open]))
    wanted = {alert["id"] for alert in (*published, *endings)}
    until(lambda: set(steady.ids) == set(flaky.ids) == wanted, seconds=240)
    assert len(steady.taken) - len({str(each) for each in steady.taken}) <= kills
    for process in replicas:
        process.ready().stop()
