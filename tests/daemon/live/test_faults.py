"""Rebalances, a frozen replica and a failing broker, each against an undisturbed run.

Those marked `faults` run in `make faults`.
"""

import signal
import threading
import time
from contextlib import ExitStack, closing

import pytest

from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.log import partitions_of
from oddwatch.models.stream import retrainer
from tests.broker import Broker, NoBroker
from tests.daemon.live.process import QUICK_TAKEOVER, Daemon
from tests.daemon.live.proxy import ADD_OFFSETS, END_TRANSACTION, Proxy
from tests.daemon.live.replicas import Threaded
from tests.daemon.live.story import FIRST_FAULT, Story
from tests.missing import missing
from tests.waiting import until

faults = pytest.mark.faults


def finish(story):
    """Send the rest, wait until it has all been scored, and check the alerts."""
    story.send()
    until(story.scored, seconds=240, pause=0.3)
    story.check()


def trickle(story, condition, keep=300, steps=3):
    """Keep the load on until the condition holds, leaving the last steps unsent."""

    def met():
        if story.unsent > keep * story.per_step:
            story.send(steps)
        return condition()

    until(met, seconds=240, pause=0.1)


@pytest.mark.parametrize("partitions", [(3,), pytest.param((3, 5), marks=faults)])
def test_growing_to_three_replicas_and_back_under_load(kafka, topic, partitions):
    story = Story(kafka, topic, steps=1400, partitions=partitions)
    story.send(FIRST_FAULT)
    with Threaded(kafka, story.settings) as first:
        trickle(story, lambda: first.count("records_total"), keep=800)
        with Threaded(kafka, story.settings) as second, Threaded(kafka, story.settings) as third:
            replicas = first, second, third
            trickle(story, lambda: all(r.count("assigned_partitions") for r in replicas), keep=600)
            trickle(story, lambda: story.unsent <= 400 * story.per_step, steps=20)
            until(story.scored, pause=0.3)
            assert sum(len(replica.pipeline.status()) for replica in replicas) == 6
        trickle(story, lambda: first.count("assigned_partitions") == max(partitions))
        finish(story)
    assert sum(replica.count("records_total") for replica in replicas) == len(story.records)


@faults
def test_a_frozen_replica_resumes_after_its_partitions_have_moved(kafka, broker, topic, client):
    story = Story(kafka, topic, steps=1500)
    story.send(FIRST_FAULT)
    with closing(Daemon(broker, topic, *story.flags(client), *QUICK_TAKEOVER)) as frozen:
        trickle(story, lambda: frozen.count("records_total") and story.alerts(), keep=900)
        story.send(100)
        frozen.process.send_signal(signal.SIGSTOP)
        with Threaded(kafka, story.settings) as other:
            story.send(200)
            until(story.scored, pause=0.3)
            assert other.count("assigned_partitions") == 3
            story.send(100)
            frozen.process.send_signal(signal.SIGCONT)
            trickle(story, lambda: 0 < frozen.count("assigned_partitions") < 3)
            finish(story)


@pytest.fixture(scope="module")
def proxied():
    """A broker that may be killed, which the daemon reaches through a proxy.

    Not the latest Kafka, which can leave a transaction open for ever if it is killed in the midst
    of committing it (KAFKA-20734). No client can recover from that.
    """
    with Proxy() as proxy:
        try:
            own = Broker(
                listeners={"PROXIED": "PLAINTEXT"},
                advertised={"PROXIED": proxy.address},
                version="4.0.1",
            )
        except NoBroker as error:
            missing(f"no Kafka of our own to break ({error})")
        proxy.broker_port = own.ports["PROXIED"]
        with own:
            yield own, proxy


@faults
@pytest.mark.parametrize("mishap", ["restart", "lost answer", "lost answers", "timeout"])
def test_a_commit_that_goes_wrong(proxied, topic, client, mishap):
    own, proxy = proxied
    struck, outage_ends = threading.Event(), []

    def meddle(request):
        if request != (ADD_OFFSETS if mishap == "timeout" else END_TRANSACTION):
            return False
        if mishap == "lost answers":  # for longer than the daemon will wait
            outage_ends.append(time.monotonic() + 35)
            struck.set()
            return time.monotonic() < outage_ends[0]
        if struck.is_set():
            return False
        struck.set()
        if mishap == "timeout":
            time.sleep(8)
        elif mishap == "restart":
            threading.Timer(0.002, own.kill).start()
        return mishap != "timeout"

    limit = {"transaction.timeout.ms": "4000"} if mishap == "timeout" else {}
    with ExitStack() as stack:
        direct = stack.enter_context(connect(KafkaSettings(bootstrap=own.address)))
        settings = KafkaSettings(bootstrap=proxy.address, client=client, kafka_property=limit)
        story = Story(direct, topic)
        story.send(FIRST_FAULT - 10)
        replica = stack.enter_context(
            Threaded(stack.enter_context(connect(settings)), story.settings)
        )
        until(story.scored, pause=0.3)

        # Strike at the first commit that holds an alert.
        alerts = partitions_of(direct, story.names.alerts)
        proxy.meddle = lambda request: (
            request in (ADD_OFFSETS, END_TRANSACTION)
            and (struck.is_set() or any(direct.offsets(alerts, "end").values()))
            and meddle(request)
        )
        stack.callback(setattr, proxy, "meddle", lambda request: False)
        story.send(200)
        assert struck.wait(60)
        if mishap == "restart":
            own.process.wait()
            own.start()
        finish(story)
        if mishap in ("lost answers", "timeout"):
            assert replica.count("aborted_commits_total")


@faults
def test_sigterm_stops_a_replica_whose_broker_is_away(proxied, topic, client):
    own, _ = proxied
    with connect(KafkaSettings(bootstrap=own.address)) as log:
        story = Story(log, topic)
        story.send(FIRST_FAULT + 50)
        with closing(Daemon(own.address, topic, *story.flags(client))) as daemon:
            until(story.scored, seconds=300, pause=0.3)
            own.kill()
            try:
                until(lambda: daemon.count("phase", phase="disconnected"), seconds=120, pause=0.3)
                daemon.stop()
            finally:
                own.start()
        with Threaded(log, story.settings):
            finish(story)


@faults
def test_a_trainer_that_dies_costs_a_model_and_no_incident(kafka, topic, monkeypatch):
    story = Story(kafka, topic)
    story.send(FIRST_FAULT + 50)
    with Threaded(kafka, story.settings) as replica:
        until(story.scored, pause=0.3)
        with monkeypatch.context() as patch:
            patch.setattr(retrainer, "train", lambda *_: 1 / 0)
            story.send()
            until(story.scored, pause=0.3)
        assert replica.pipeline.stats.retrain_failures

    def changes(alerts):
        return sorted((a.key, a.kind, a.status) for a in alerts if a.status != "update")

    assert changes(story.alerts()) == changes(story.undisturbed())


@faults
def test_a_retrain_that_ends_after_its_partition_has_moved(kafka, topic, monkeypatch):
    story = Story(kafka, topic, partitions=(2,))
    story.send(FIRST_FAULT)
    begun, allowed, train = threading.Event(), threading.Event(), retrainer.train

    def held_up(*arguments):
        if threading.current_thread().name.startswith("retrainer") and not begun.is_set():
            begun.set()
            allowed.wait(240)
        return train(*arguments)

    with Threaded(kafka, story.settings) as first:
        until(story.scored, pause=0.3)
        monkeypatch.setattr(retrainer, "train", held_up)
        try:
            while not begun.is_set():
                story.send(10)
                until(lambda: first.count("records_total") == story.sent)
            with Threaded(kafka, story.settings) as second:
                until(lambda: second.count("assigned_partitions") == 1)
                allowed.set()
                finish(story)
                assert len(first.pipeline.status() + second.pipeline.status()) == 6
        finally:
            allowed.set()
