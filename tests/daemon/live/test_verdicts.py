"""Rules, verdicts and the memory budget in a running detector, through crashes and rebalances."""

import random
import tomllib
from contextlib import closing

import msgspec
from structlog.testing import capture_logs

from oddwatch.connectors.log import OutMessage
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.live.controls.follow import Controls
from oddwatch.daemon.live.controls.schema import Control
from oddwatch.daemon.live.topics import create
from tests.daemon.live.cluster import FlakyLog, InstantLog
from tests.daemon.live.story import Story, essence, said
from tests.waiting import until

FLOW, SECOND, THIRD, *_ = Fleet(1).channels
TOP = float(Fleet(3, seed=1).next(400).values[:, 0].max())
RULES = f"""
[[rule]]
context = "{THIRD}"
angles = "{SECOND}"
running_when = "{THIRD} > -1e6"
limits.{FLOW} = {{ above = {TOP}, for = "5s" }}
"""
VERDICTS = [
    (460, "ack", "pump-0", None),
    (480, "accept", "pump-1", FLOW),
    (500, "relearn", "pump-2", FLOW),
    (520, "mute", "pump-0", FLOW),
    (560, "undo", "pump-1", None),
    (600, "undo", "pump-0", None),
    (640, "relearn", "pump-2", None),
    (660, "undo", "pump-2", None),
]


def plant(log, topic):
    faults = [Fault("step", key, 400, 300, size=60) for key in range(3)]
    return Story(log, topic, keys=3, steps=850, faults=faults, **tomllib.loads(RULES))


def tell(story, step, action, key, channel):
    span = story.fleet.time_of(step + 5), story.fleet.time_of(step + 500)
    control = Control(action, key, *span, channel, "kim", f"at {step}")
    story.write([OutMessage(story.names.controls, None, msgspec.json.encode(control), 0)])


def play(story, wait, disturb=lambda: None):
    """Each verdict comes after the same record, whatever happens in between."""
    for step, *verdict in VERDICTS:
        story.send(step - story.sent // story.per_step)
        disturb()
        wait(story.scored)
        tell(story, step, *verdict)
        disturb()
        note = f"at {step}"
        wait(lambda note=note: any(a.verdict and a.verdict.note == note for a in story.alerts()))
    story.send()
    wait(story.scored)
    return essence(story.alerts())


def undisturbed(start):
    story = plant(InstantLog(), "pumps")
    replica = start(story)
    alerts = play(story, lambda done: until(lambda: replica.step() or done(), pause=0))
    assert {"limit", "anomaly"} <= {alert.kind for alert in alerts["pump-1"]}
    return alerts


def test_crashes_rebalances_and_lost_commits_lose_and_repeat_no_verdict(start):
    story, dice = plant(FlakyLog(1), "pumps"), random.Random(1)
    replicas = [start(story)]

    def disturb():
        for replica in dice.choices(replicas, k=dice.randint(0, 3)):
            replica.stride = 0.3
            replica.step()
            replica.stride = 2
        if len(replicas) > 1 or dice.random() < 0.6:
            replicas.pop(0).close()
        replicas.append(start(story))

    def wait(done):
        until(lambda: any([each.step() for each in replicas]) or done(), pause=0)  # noqa: C419

    assert play(story, wait, disturb) == undisturbed(start)


def test_a_planned_mute_outlives_another_and_a_version_1_control_is_read(memory):
    create(memory, "controls", 1)
    sent = [
        b'{"action":"mute","pattern":"a","start":10,"end":30}',
        *(
            msgspec.json.encode(Control("mute", "a", start, end, channel, time=20))
            for start, end, channel in [
                (90, 99, None),
                (70, 80, None),
                (25, 40, "x"),
                (20, 22, None),
                (70, 70, None),
            ]
        ),
    ]
    memory.writer().send([OutMessage("controls", None, each, 0) for each in sent])
    with closing(Controls(memory, "controls")) as controls:
        controls.load(lambda: None)
        spans = [mute[1:4] for mute in controls.mutes()]
    assert spans == [(10, 20, None), (90, 99, None), (25, 40, "x"), (20, 22, None)]


def test_keys_past_the_memory_budget_are_refused_loudly_and_stay_out_of_the_state(start, memory):
    story = Story(memory, "pumps", keys=30, steps=10, max_memory="1MB", rule=[{"keys": "fan"}])
    story.send()
    with capture_logs() as logs:
        replica = start(story).catch_up()
        for _ in range(8):
            replica.step()
    before = sorted(replica.pipeline.status())
    assert 0 < len(before) < 30
    assert said(logs, "memory budget is spent")
    assert [line["rule"] for line in said(logs, "matched nothing")] == [
        'Rule 1: keys "fan" matches no key.'
    ]
    until(lambda: replica.step() or replica.count("out_of_memory_records_total"), pause=0.1)
    assert replica.count("out_of_memory_records_total") == 10 * (30 - len(before))
    assert replica.count("state_bytes") <= replica.count("state_budget_bytes") == 10**6
    replica.close()
    assert sorted(start(story, max_memory=10**9).catch_up().pipeline.status()) == before
