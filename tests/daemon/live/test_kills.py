"""`kill -9` of real daemons on real Kafka, each run against an undisturbed one.

`make faults` makes 1,000 kills, or as many as ODDWATCH_TEST_KILLS says.
"""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec
import pytest

from oddwatch.connectors.kafka.connect import connect
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.connectors.log import OutMessage, partitions_of, read_topic
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.status.read import read_status
from tests.daemon.live.forked import Forked
from tests.daemon.live.plant import PATHS, VERDICTS, Plant, Results
from tests.daemon.live.process import QUICK_TAKEOVER
from tests.daemon.live.story import check_alerts
from tests.waiting import until

KILLS = int(os.environ.get("ODDWATCH_TEST_KILLS", "1000"))
KILLS_A_RUN = 40
SIDE_BY_SIDE = 6
"""Runs. Each waits for Kafka to notice a death for about half of its time."""

MOMENTS = ("at random", "in a commit", "at random", "in a restore")


class Plan(NamedTuple):
    path: str
    client: str
    replicas: int
    kills: int
    seed: int


def plans(kills):
    """The paths take turns. One run in five has kafka-python, and one in four two replicas."""
    for n, done in enumerate(range(0, kills, KILLS_A_RUN)):
        client = "kafka-python" if n % 5 == 2 else "confluent"
        yield Plan(PATHS[n % 3], client, 1 + (n % 4 == 1), min(KILLS_A_RUN, kills - done), n)


class Run:
    """Sends a plant's records and verdicts to daemons, and kills them as it goes."""

    def __init__(self, log, broker, topic, folder, plan):
        self.plan, self.struck = plan, Counter()
        verdicts = min(len(VERDICTS), 1 + plan.kills // 4)
        self.plant = Plant(plan.path, topic, 700 + 35 * plan.kills, verdicts, plan.seed)
        (config := folder / f"{topic}.toml").write_text(self.plant.config)
        self._command = broker, topic, f"--config={config}", f"--client={plan.client}"
        self._log, self._names = log, self.plant.settings.names
        self._dice, self._daemons = random.Random(plan.seed), []
        self._sent, self._untold, self._awaited = 0, dict(self.plant.verdicts), None
        self._alerts, self._errors = [], []

    def play(self):
        settings, log = self.plant.settings, self._log
        for feed, count in zip(settings.feeds, (3, 5), strict=False):
            topics.create(log, feed, count)
        topics.create(log, self._names.alerts, 1)
        with closing(log.writer()) as self._writer, closing(log.reader()) as self._reader:
            self._reader.assign(dict.fromkeys(partitions_of(log, self._names.alerts), 0))
            try:
                for kill in range(self.plan.kills):
                    self._kill(kill)
                self._finish()
            finally:
                for daemon in self._daemons:
                    daemon.close()
        assert not self._errors
        pages = read_status(log, self._names.status).pages()
        return Results(
            [msgspec.json.decode(each, type=Alert) for each in self._read(self._names.alerts)],
            Counter(self._read(settings.scores_topic)),
            Counter(self._read(self._names.rejected)),
            {each.key: each.records for page in pages for each in page.keys},
        )

    def _kill(self, number):
        dice, moment = self._dice, MOMENTS[number % len(MOMENTS)]
        goal = len(self.plant.steps) * (number + 1) // (self.plan.kills + 1)
        while len(self._daemons) < self.plan.replicas:
            self._daemons.append(Forked(*self._command, *QUICK_TAKEOVER))
        victim = self._daemons[-1]
        if moment == "in a restore":
            victim.wait_for("restoring", "running")
            time.sleep(dice.uniform(0, 0.2))
            self.struck["in a restore"] += victim.phase() == "restoring"
        else:
            victim.wait_for("running")
            victim = dice.choice(self._daemons)
            pieces = dice.randint(1, 8)
            for left in range(pieces, 0, -1):
                told = self._send(self._sent + (goal - self._sent) // left)
                if told or left == 1:
                    break
                time.sleep(dice.uniform(0, 0.15))
            if moment == "in a commit":
                ends = self._offsets(self._names.state, "end")
                self._until(lambda: self._offsets(self._names.state, "end") != ends, pause=0.003)
            else:
                time.sleep(dice.uniform(0, 0.2))
        victim.check_alive()
        victim.kill()
        self._retire(victim)

        stable, ends = (self._offsets(self._names.state, edge) for edge in ("stable", "end"))
        last = {alert.incident: alert.status for alert in self._alerts_so_far()}
        self.struck["kills"] += 1
        self.struck[f"on the {self.plan.path} path"] += 1
        self.struck["with a transaction open"] += stable != ends
        self.struck["with an incident open"] += bool(set(last.values()) - {"resolved"})
        self.struck["with a verdict on its way"] += not self._verdict_is_applied()
        if not self._awaited:  # records go on coming while the daemon is dead
            self._write(min([self._sent + dice.randint(0, 10), *self._untold]))

    def _finish(self):
        self._daemons.append(Forked(*self._command, *QUICK_TAKEOVER))
        self._daemons[-1].wait_for("running")
        while self._send(len(self.plant.steps)):
            pass
        self._catch_up()
        since = time.time_ns() // 1000
        status = self._names.status
        self._until(lambda: read_status(self._log, status).fleet().time > since, pause=0.5)
        for daemon in list(self._daemons):
            daemon.stop()
            self._retire(daemon)

    def _send(self, goal):
        """The steps before the goal, or only those up to a verdict: then it gives True.

        A verdict takes effect when it is read. So that each comes after the same record in every
        run, it is sent when the daemon has caught up, and the next records wait for its alert.
        """
        self._until(self._verdict_is_applied)
        self._write(min([goal, *self._untold]))
        if verdict := self._untold.pop(self._sent, None):
            self._catch_up()
            value = msgspec.json.encode(verdict)
            self._writer.send([OutMessage(self._names.controls, None, value, 0)])
            self._awaited = verdict.note
        return bool(verdict)

    def _write(self, goal):
        self._writer.send(chain(*self.plant.steps[self._sent : goal]))
        self._sent = max(self._sent, min(goal, len(self.plant.steps)))

    def _catch_up(self):
        for topic in (*self.plant.settings.feeds, self._names.rekeyed):
            if ends := self._offsets(topic, "end"):
                self._until(partial(self._has_committed, ends))

    def _has_committed(self, ends):
        offsets = self._log.committed(self._names.group, ends)
        return all(offsets.get(at, 0) >= end for at, end in ends.items())

    def _verdict_is_applied(self):
        if any(a.verdict and a.verdict.note == self._awaited for a in self._alerts_so_far()):
            self._awaited = None
        return not self._awaited

    def _alerts_so_far(self):
        for messages in self._reader.poll(1000, 0):
            self._alerts += [msgspec.json.decode(each, type=Alert) for each in messages.values]
        return self._alerts

    def _retire(self, daemon):
        self._errors += [log for log in daemon.logs if log["level"] == "error"]
        self._daemons.remove(daemon)
        daemon.close()

    def _until(self, condition, pause=0.05):
        def met():
            for daemon in self._daemons:
                daemon.check_alive()
            return condition()

        until(met, seconds=120, pause=pause)

    def _offsets(self, topic, edge):
        return self._log.offsets(partitions_of(self._log, topic), edge)

    def _read(self, topic):
        return [value for messages in read_topic(self._log, topic) for value in messages.values]


def check(found, plant):
    expected = plant.undisturbed()
    assert {alert.kind for alert in expected.alerts} > {"limit"}, "the plant proves nothing"
    assert len({a.verdict.note for a in expected.alerts if a.verdict}) == len(plant.verdicts)
    assert found.records == expected.records
    assert found.rejected == expected.rejected != Counter()
    assert plant.certain(found.scores) == plant.certain(expected.scores) != Counter()
    check_alerts(found.alerts, expected.alerts)


def kill_and_check(plans, broker, topic, folder):
    """Gives counts of the moments at which the kills fell."""

    def play(plan):
        with connect(KafkaSettings(bootstrap=broker)) as log:
            run = Run(log, broker, f"{topic}-{plan.seed}", folder, plan)
            return run, run.play()

    struck, failures = Counter(), []
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        playing = {pool.submit(play, plan): plan for plan in plans}
        for done in as_completed(playing):
            try:
                run, found = done.result()
                check(found, run.plant)
                struck += run.struck
            except Exception as error:  # the other runs have their own news
                error.add_note(str(playing[done]))
                failures.append(error)
    if failures:
        raise ExceptionGroup(f"{len(failures)} of {len(playing)} runs failed", failures)
    return struck


def test_a_few_kills_change_no_score_and_no_alert(broker, topic, tmp_path):
    few = [plan._replace(kills=2) for plan in plans(len(PATHS) * KILLS_A_RUN)]
    assert kill_and_check(few, broker, topic, tmp_path)["kills"] == 2 * len(PATHS)


@pytest.mark.faults
def test_many_kills_change_no_score_and_no_alert(broker, topic, tmp_path, capsys):
    started = time.monotonic()
    struck = kill_and_check(plans(KILLS), broker, topic, tmp_path)
    with capsys.disabled():
        counts = ", ".join(f"{count} {when}" for when, count in struck.most_common())
        print(f"\n{counts}; in {time.monotonic() - started:.0f} s")
    assert struck["kills"] == KILLS
    assert struck["with an incident open"] >= KILLS // 3
    assert struck["in a restore"] >= KILLS // 10
    assert struck["with a transaction open"] >= KILLS // 20
