"""A simulated fleet's records, and the alerts that they give when nothing goes wrong."""

from collections import Counter, defaultdict
from contextlib import closing

import msgspec
import numpy as np

from oddwatch.connectors.batch import Messages
from oddwatch.connectors.codecs.decoder import Decoder
from oddwatch.connectors.log import OutMessage, read_topic
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.cli.commands.run import Settings
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.encoding import to_records
from oddwatch.daemon.live.status.read import read_status
from oddwatch.daemon.pipeline.build import build_pipeline

FIRST_FAULT = 400


class Story:
    """From step 400 on, one key or another is always in a fault. All end before the story does."""

    def __init__(self, log, topic, keys=6, steps=1200, partitions=(3,), faults=None, **settings):
        feeds = (topic, f"{topic}-b")[: len(partitions)]
        pair = {"pair_topic": feeds[1]} if len(feeds) == 2 else {}
        self.log, self.settings = (
            log,
            Settings(topic=topic, **pair, **settings),
        )
        self.names = self.settings.names
        if faults is None:
            starts = enumerate(range(FIRST_FAULT, steps - 300, 70))
            faults = [Fault("step", n % keys, at, 100, n % 5, size=30) for n, at in starts]
        self.fleet = Fleet(keys, seed=1, faults=faults, paired=bool(pair))
        self.records = list(to_records(self.fleet.next(steps), feeds))
        self.per_step, self.sent = keys * len(feeds), 0
        for feed, count in zip(feeds, partitions, strict=True):
            topics.create(log, feed, count)
        self.writer = log.writer()

    @property
    def unsent(self):
        return len(self.records) - self.sent

    def send(self, steps=None):
        """The next steps, or all the rest."""
        records = self.records[self.sent :][: steps and steps * self.per_step]
        self.write(records)
        self.sent += len(records)

    def write(self, records):
        self.writer.send(records)

    def stored(self):
        """The state topic as compaction would leave it, by partition and message key."""
        latest = {}
        for each in read_topic(self.log, self.names.state):
            places = zip(each.partition.tolist(), each.keys, strict=True)
            latest.update(zip(places, each.values, strict=True))
        return {at: value for at, value in latest.items() if value is not None}

    def overwrite(self, at, value):
        self.write([OutMessage(self.names.state, at[1], value, at[0])])

    def flags(self, client):
        """For `oddwatch run`."""
        pair = ["--pair-topic", self.settings.pair_topic] if self.settings.pair_topic else []
        return ["--client", client, *pair]

    def scored(self):
        """Whether the detector reports every record sent so far, and no more."""
        topic = self.names.status
        pages = read_status(self.log, topic).pages() if self.log.partitions(topic) else ()
        return sum(each.records for page in pages for each in page.keys) == self.sent

    def alerts(self):
        """What a `read_committed` reader finds."""
        values = (
            value for each in read_topic(self.log, self.names.alerts) for value in each.values
        )
        return [msgspec.json.decode(value, type=Alert) for value in values]

    def undisturbed(self):
        """The alerts of one pipeline given every record sent so far, with no log in between."""
        decoder, batches = Decoder(self.settings), []
        records = self.records[: self.sent]
        for feed, topic in enumerate(self.settings.feeds):
            order = np.array([n for n, record in enumerate(records) if record.topic == topic])
            _, keys, values, *_ = map(list, zip(*(records[n] for n in order), strict=True))
            zeros = np.zeros(len(order), np.int32)
            batch, _ = decoder.decode(Messages(topic, keys, values, zeros, order, zeros * 1))
            batch.feed[:] = feed
            batches.append(batch)
        batch = batches[0].join(batches)
        with closing(build_pipeline(self.settings, self.settings.feeds)) as pipeline:
            return pipeline.process(batch.take(np.argsort(batch.offset, kind="stable"))).alerts

    def check(self):
        check_alerts(self.alerts(), self.undisturbed())


def check_alerts(found, expected):
    """No alert lost or repeated, and no incident left open that should have ended."""
    assert any(alert.status == "open" for alert in expected), "the story proves nothing"
    assert len({alert.id for alert in found}) == len(found)
    assert essence(found) == essence(expected)
    behind = {alert.incident for alert in found if alert.backlog}
    assert pages(found, behind) == pages(expected, behind)
    sent, due = (Counter(a.incident for a in each if a.page) for each in (found, expected))
    assert sent <= due
    assert not any(alert.page and alert.backlog for alert in found)
    assert left_open(found) == left_open(expected)


def left_open(alerts):
    last = {alert.incident: alert.status for alert in alerts}
    return {incident for incident, status in last.items() if status != "resolved"}


def said(logs, words):
    return [line for line in logs if words in line["event"]]


def pages(alerts, but):
    return {each.id: each.evidence for each in alerts if each.page and each.incident not in but}


def essence(alerts):
    """Each key's alerts in order, without what says how and when they were read.

    That is the backlog mark, the update that lifts it, the page with its evidence, which a backlog
    puts off, and silence, which follows the wall clock. An alert that is no later than the one
    before takes its id from that one, which may be the update that lifted the mark.
    """
    by_key, last = defaultdict(list), {}
    for alert in alerts:
        before, last[alert.incident] = last.get(alert.incident), alert
        lifts = before and before.backlog and not alert.backlog and alert.offset is None
        lifts = lifts and alert.status == "update" and not alert.verdict
        if alert.kind != "silent" and not lifts:
            evidence = alert.evidence if alert.status == "open" else None
            plain = {"backlog": False, "offset": None, "page": False, "evidence": evidence}
            if before and alert.time <= before.time:
                plain["id"] = ""
            by_key[alert.key].append(msgspec.structs.replace(alert, **plain))
    return by_key
