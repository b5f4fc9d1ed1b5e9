import json
import re
import socket
import subprocess
import sys
from functools import partial
from itertools import count
from urllib.request import urlopen

from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.log import read_topic
from oddwatch.daemon.alerts.schema import Alert, moment
from oddwatch.daemon.alerts.terminal import make_console
from oddwatch.daemon.cli import main
from oddwatch.daemon.demo import script, show, tour
from oddwatch.daemon.demo.simulator import Fault, Fleet
from tests.broker import free_port
from tests.waiting import until

LARGE_FAULTS_CAUGHT = (
    r"vibration_mms shifts.* caught +anomaly",
    r"current_a freezes.* caught +.*stuck",
    r"Caught \d of 6 faults",
)


def demo(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("oddwatch.daemon.cli.commands.demo.setup_logging", lambda settings: None)
    assert main(["demo", "--pumps", "6", *arguments]) == 0
    out = capsys.readouterr().out
    assert [pattern for pattern in LARGE_FAULTS_CAUGHT if not re.search(pattern, out)] == []
    return out


def test_the_demo_catches_faults_and_serves_metrics_meanwhile(monkeypatch, capsys):
    scraped, describe, port = [], script.describe, free_port()

    def scrape_at_a_fault(*arguments):
        if len(scraped) < len(script.PUMP_FAULTS):
            with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
                scraped.append(response.read().decode())
        return describe(*arguments)

    monkeypatch.setattr(script, "describe", scrape_at_a_fault)
    out = demo(monkeypatch, capsys, "--metrics-port", str(port))
    assert f"Metrics: http://127.0.0.1:{port}/metrics" in out
    assert re.search(r"stops reporting.* caught +.*silent", out)
    assert re.search(r"open .* pump-3 vibration_mms", out)
    assert float(re.search(r"^oddwatch_records_total (\S+)", scraped[-1], re.MULTILINE)[1]) > 10_000


def test_the_demo_on_real_kafka_with_its_port_taken(monkeypatch, capsys, broker):
    monkeypatch.setattr(show, "STRIDE", 150)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        out = demo(monkeypatch, capsys, "--bootstrap", broker, "--metrics-port", port)
    assert "Metrics: not served" in out


def test_the_scorecard_owns_up_to_misses_and_false_alarms(capsys):
    faults = [Fault("step", 0, 100, 50), Fault("stuck", 1, 100, 50), Fault("crossed", 2, 100, 50)]
    fleet, ids = Fleet(4, faults=faults), count()

    def opened(key, step):
        when, name = moment(fleet.time_of(step)), str(next(ids))
        rest = {"status": "open", "kind": "anomaly", "severity": "warning", "score": 2}
        return Alert(
            id=name,
            incident=name,
            key=key,
            time=when,
            started=when,
            summary="",
            channels=[],
            **rest,
        )

    alerts = [opened("pump-0", 107), opened("pump-1", 90), opened("pump-2", 120)]
    script.print_scorecard(make_console(), [fleet], alerts)
    out = capsys.readouterr().out
    assert re.search("pump-0.* caught +anomaly +7s", out)
    assert "Caught 1 of 3 faults and missed 2. False alarms: 1." in out


def test_produce_sends_history_then_keeps_time_until_stopped(broker, topic):
    code = "from oddwatch.daemon.cli import main; raise SystemExit(main())"
    arguments = ["demo", "--bootstrap", broker, "--produce", topic, "--pumps", "6"]
    with (
        connect(KafkaSettings(bootstrap=broker)) as log,
        subprocess.Popen(
            [sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE
        ) as process,
    ):
        try:
            assert process.stdout.readline().startswith(b"Sending 6 simulated pumps")

            def sent():
                return [value for each in read_topic(log, topic) for value in each.values]

            until(lambda: len(sent()) >= 6 * (script.HEALTHY_STEPS + 3))
        finally:
            process.terminate()
        assert process.wait() == 0
        records = [json.loads(value) for value in sent()]
    assert set(records[0]) == {"time", *Fleet(1).channels}
    assert len({record["time"] for record in records}) < script.HEALTHY_STEPS + 60


def test_produce_needs_a_broker(capsys):
    assert main(["demo", "--produce", "pumps"]) == 2
    assert capsys.readouterr().err == "oddwatch: --produce needs --bootstrap\n"


def test_the_console_draws_the_demos_hot_bearing_with_no_broker(monkeypatch, capsys):
    pages = []

    def look_then_interrupt(*_):
        (url,) = re.findall(r"pumps are at (\S+)", capsys.readouterr().out)

        def page(path):
            with urlopen(url + path) as response:
                return response.read().decode()

        links = until(lambda: re.findall(r'href="/(incident/\w+)">bearing_temp_c', page("")))
        pages.append(page(links[0]))
        raise KeyboardInterrupt

    monkeypatch.setattr("oddwatch.daemon.cli.commands.demo.setup_logging", lambda settings: None)
    monkeypatch.setattr(tour, "tour", partial(tour.tour, stride=100))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(script.RecurringFaults, "inject", look_then_interrupt)
    assert main(["demo", "--console", "--pumps", "6", "--port", "0"]) == 130
    assert "From before it began until now" in pages[0]
