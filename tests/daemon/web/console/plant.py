"""A detector's topics, written by hand, and a console over them."""

from contextlib import nullcontext
from datetime import timedelta
from functools import partial

import msgspec

from oddwatch.connectors.batch import SECOND
from oddwatch.connectors.log import OutMessage, read_topic
from oddwatch.connectors.memory import MemoryLog
from oddwatch.daemon.alerts.schema import Alert, Channel, Evidence, Trace, moment
from oddwatch.daemon.alerts.summary import summarise, told
from oddwatch.daemon.demo.simulator import START
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.controls.schema import Control
from oddwatch.daemon.live.status import pages
from oddwatch.daemon.live.status.details import Details
from oddwatch.daemon.live.status.read import Reports
from oddwatch.daemon.pipeline.stats import KeyStatus, OpenIncident
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.web.console.app import create_app
from oddwatch.daemon.web.console.follow import Known
from oddwatch.daemon.web.console.guard import Guard
from oddwatch.daemon.web.console.verdicts import send_form


class Plant:
    def __init__(self, log=None, topic="pumps"):
        self.log, self.names = log or MemoryLog(), GroupSettings(topic=topic).names
        self.now, self.keys, self.open, self.count = START, {}, {}, 0
        for name in self.names.alerts, self.names.status, self.names.controls:
            topics.create(self.log, name, 1)
        self.writer = self.log.writer()
        self.details = Details(self.names.status, [0], Reports())

    def connect(self):
        return nullcontext(self.log)

    def clock(self):
        return self.now / SECOND

    def wait(self, **duration):
        self.now += timedelta(**duration) // timedelta(microseconds=1)

    def add(self, name, score=0.5, state="healthy"):
        self.keys[name] = KeyStatus(
            name, state, 1000, 1.0, self.now, 1, score=score, trend=[0.5, 0.6, score]
        )

    def alert(self, key, status="open", severity="warning", channel="bearing_c", **fields):
        """The key has at most one incident, which this opens or changes."""
        self.count += 1
        time, before = moment(self.now), self.open.pop(key, None)
        alert = Alert(
            id=f"a{self.count}",
            incident=before.incident if before else f"i{self.count}",
            status=status,
            key=key,
            severity=severity,
            time=time,
            started=before.started if before else time,
            score=2.0,
            summary="",
            channels=[Channel(channel, 80.0, 60.0, 1.0, symptom="high")],
            **{"kind": "anomaly", "reason": "recovered" if status == "resolved" else None} | fields,
        )
        if status == "open":
            times = [time - timedelta(minutes=ago) for ago in range(9, -1, -1)]
            alert.evidence = Evidence(times, [Trace(channel, [60.0] * 9 + [80.0], [60.0] * 10)])
        alert.summary = summarise(alert)
        if alert.verdict:
            alert.summary += f" Verdict {told(alert.verdict)}"
        if status != "resolved":
            self.open[key] = alert
        message = OutMessage(self.names.alerts, key.encode(), msgspec.json.encode(alert))
        self.writer.send([message, *self.details.follow([alert], {})])
        return alert

    def report(self, observed=80.0, backlog=False):
        def readings(key):
            named = self.open[key].channels[0].name if key in self.open else "bearing_c"
            return [Channel(named, observed, 60.0, 0), Channel("speed_rpm", 1470.2, None, 0)]

        keys = [each._replace(last_time=self.now) for each in self.keys.values()]
        opened = [OpenIncident.of(alert) for alert in self.open.values()]
        self.writer.send(pages.report(self.names.status, [0], {}, keys, opened, self.now, backlog))
        self.writer.send(list(self.details.report(keys, self.open.values(), readings, {})))

    def client(self, password=None, hosts=(), history=None):
        """Of a console that has just started, and read everything."""
        known = Known()
        known.history = history or known.history
        for messages in read_topic(self.log, self.names.status):
            known.add_reports(messages)
        for messages in read_topic(self.log, self.names.alerts):
            known.add_alerts(messages)
        known.trouble = ""
        send = partial(send_form, self.connect, self.names, self.clock)
        guard = Guard(password, hosts, self.clock)
        return create_app(lambda: known, guard, send, self.names.group, self.clock).test_client()

    def controls(self):
        values = (value for m in read_topic(self.log, self.names.controls) for value in m.values)
        return [msgspec.json.decode(value, type=Control) for value in values]
