"""The state machine alone: timelines of observations, with no model behind them."""

import random
from copy import deepcopy

import msgspec
import pytest

from oddwatch.models.stream.defaults import DAY, HOUR, MINUTE, SECOND
from oddwatch.models.stream.incidents import Fault, Machine, Observation
from oddwatch.models.stream.tuning import Tuning

TUNING = Tuning()
SMALL, LARGE = 0.6 * TUNING.critical_size, 1.5 * TUNING.critical_size


def fault(size, symptom="high", **rest):
    return Fault(size=size, latest=size, deviation=size, symptom=symptom, **rest)


class Key:
    """Shows a machine its channels as a series does: those that were at fault and are not named
    are back, and those of a steady incident are `standing`."""

    def __init__(self, period=SECOND, **evidence):
        self.machine, self.period, self.evidence = Machine(), period, evidence
        self.time, self.record, self.events, self.times = 0, 0, [], []
        self.last = {}

    def look(self, records=1, faults=None, **seen):
        self.time, self.record = self.time + records * self.period, self.record + records
        faults = dict(sorted((faults or {}).items(), key=lambda item: -item[1].size))
        new, standing = self.machine.faulty(standing=False), self.machine.faulty(standing=True)
        new |= faults.keys() - standing
        back = {name: each._replace(away=False) for name, each in self.last.items()}
        self.last = every = faults | {n: each for n, each in back.items() if n not in faults}
        observation = Observation(
            self.time,
            self.record,
            new={name: each for name, each in every.items() if name in new},
            standing={name: each for name, each in every.items() if name in standing},
            **self.evidence | seen,
        )
        events = self.machine.step(observation, TUNING)
        self.events += events
        self.times += [self.time] * len(events)
        return events

    def stay(self, length, drift=None, **faults):
        """For so long, with a look at the start and then up to 200 more."""
        end, records = self.time + length, 1
        while self.time < end:
            self.look(records, faults, drift=drift or {})
            records = max(length // self.period // 200, 1)
        return self

    @property
    def story(self):
        return [(e.status, e.incident.kind, e.reason or e.incident.severity) for e in self.events]

    @property
    def pages(self):
        return [time for time, event in zip(self.times, self.events, strict=True) if event.page]

    def first(self, kind):
        return self.times[[event.incident.kind for event in self.events].index(kind)]


def test_a_brief_fault_recovers_without_a_page_however_large():
    key = Key().stay(20 * SECOND, a=fault(100)).stay(MINUTE)
    assert key.story == [("open", "anomaly", "warning"), ("resolved", "anomaly", "recovered")]


@pytest.mark.parametrize("period", [SECOND, HOUR])
@pytest.mark.parametrize(
    ("size", "pages", "least", "severity"), [(SMALL, 0, HOUR, "info"), (LARGE, 1, DAY, "warning")]
)
def test_a_lasting_fault_is_one_incident_that_ends_as_the_new_normal(
    period, size, pages, least, severity
):
    key = Key(period).stay(2 * HOUR, a=fault(size)).stay(29 * DAY, a=fault(size))
    assert key.story[-1] == ("update", "shift", severity)
    assert key.first("shift") - key.first("anomaly") >= least
    while key.machine.open:
        key.look(HOUR // period, {"a": fault(size)})
    assert key.story[-1] == ("resolved", "shift", "new_normal")
    assert 30 * DAY <= key.time - key.first("shift") < 31 * DAY
    assert len(key.pages) == pages
    assert len({event.incident.name for event in key.events}) == 1


def test_a_confirmed_fault_never_becomes_normal():
    key = Key().stay(MINUTE, a=fault(LARGE))
    key.machine.open[0].confirmed = True
    key.stay(100 * DAY, a=fault(LARGE, familiar=True))
    assert [incident.kind for incident in key.machine.open] == ["shift"]
    assert key.stay(SECOND).story[-1] == ("resolved", "shift", "recovered")


def test_an_incident_pages_again_only_when_much_worse():
    key = Key().stay(HOUR, a=fault(LARGE)).stay(HOUR, a=fault(2 * LARGE))
    assert len(key.pages) == 1
    assert len(key.stay(HOUR, a=fault(10 * LARGE)).pages) == 2


def test_a_shift_that_worsens_pages():
    key = Key().stay(3 * HOUR, a=fault(SMALL)).stay(HOUR, a=fault(3 * LARGE))
    assert key.story[:3] == [
        ("open", "anomaly", "warning"),
        ("update", "shift", "info"),
        ("update", "anomaly", "critical"),
    ]
    assert len(key.pages) == 1


def test_a_second_fault_during_a_shift_is_its_own_incident():
    key = Key().stay(3 * HOUR, a=fault(SMALL)).stay(10 * MINUTE, a=fault(SMALL), b=fault(LARGE))
    key.stay(MINUTE, a=fault(SMALL))
    opened = [event.incident.channels for event in key.events if event.status == "open"]
    assert opened == [["a"], ["b"]]
    assert len(key.pages) == 1
    assert [(each.kind, each.channels) for each in key.machine.open] == [("shift", ["a"])]


@pytest.mark.parametrize(
    ("old", "new", "incidents"),
    [("high", "noisy", 2), ("noisy", "low", 2), ("high", "timing", 1), ("unrelated", "low", 1)],
)
def test_a_standing_fault_that_shows_another_way_is_no_second_fault(old, new, incidents):
    key = Key().stay(3 * HOUR, a=fault(SMALL, old))
    seen = {"new": {"a": fault(LARGE, new)}, "standing": {"a": fault(SMALL, old)}}
    for later in range(1, 50):
        observation = Observation(key.time + later * SECOND, key.record + later, **seen)
        key.events += key.machine.step(observation, TUNING)
    assert [status for status, *_ in key.story].count("open") == incidents


def test_an_incident_is_not_recovered_while_one_channel_is_away():
    key = Key().stay(MINUTE, a=fault(SMALL), b=fault(SMALL)).stay(MINUTE, b=fault(SMALL))
    assert key.story == [("open", "anomaly", "warning")]


def test_a_move_to_a_known_level_is_learned_and_not_called_recovered():
    key = Key()
    while not key.events or key.machine.open:
        key.look(1, {"a": fault(LARGE, familiar=True)})
    assert key.story[-1] == ("resolved", "anomaly", "learned")
    assert not key.pages


def test_an_incident_is_not_called_learned_just_as_it_spreads():
    key, known = Key(), fault(LARGE, familiar=True)
    key.look(1, {"a": known})
    key.look(100, {"a": known, "b": fault(LARGE)})
    assert [status for status, _, _ in key.story if status != "update"] == ["open"]
    assert key.machine.faulty(standing=False) == {"a", "b"}


@pytest.mark.parametrize("period", [SECOND, HOUR])
def test_a_young_key_is_slower_to_page(period):
    length, size = 300 * period, 1.5 * LARGE
    old, young = (Key(period, youth=youth).stay(length, a=fault(size)) for youth in (1, 4))
    assert old.pages[0] < young.pages[0]
    assert MINUTE <= old.pages[0] <= 12 * HOUR


def routine(every=DAY + HOUR, **seen):
    key = Key()
    key.evidence = seen
    for turn in range(TUNING.routine + 3):
        key.look(turn * every // key.period - key.record)
        key.stay(5 * MINUTE, a=fault(LARGE)).stay(MINUTE)
    return key


def test_what_keeps_coming_and_going_is_told_at_least_three_times_and_then_no_more():
    assert 3 <= [status for status, *_ in routine().story].count("open") == TUNING.routine


def test_a_job_at_the_same_time_each_day_is_told_three_times():
    assert [status for status, *_ in routine(DAY).story].count("open") == 3


def test_the_faults_of_a_key_that_reports_once_a_day_are_not_taken_for_a_daily_job():
    story = routine(DAY, period=DAY).story
    assert [status for status, *_ in story].count("open") == TUNING.routine


@pytest.mark.parametrize(
    ("length", "faults"),
    [(HOUR, {"a": fault(LARGE)}), (MINUTE, {"a": fault(3 * LARGE)}), (MINUTE, {"b": fault(LARGE)})],
    ids=["longer", "larger", "another channel"],
)
def test_a_routine_hides_nothing_else(length, faults):
    key = routine()
    key.events.clear()
    assert key.stay(length, **faults).story[0] == ("open", "anomaly", "warning")


def test_wear_escalates_with_its_size_and_pages_once():
    key = Key(MINUTE)
    for day in range(50):
        key.stay(DAY, drift={"a": TUNING.drift_size * day / 10})
    assert key.story == [
        ("open", "drift", "info"),
        ("update", "drift", "warning"),
        ("update", "drift", "critical"),
    ]
    assert len(key.pages) == 1
    assert key.stay(MINUTE).story[-1] == ("resolved", "drift", "recovered")


def test_a_large_drift_in_a_fast_key_does_not_wait_hours_for_its_warning():
    key = Key().stay(15 * MINUTE, drift={"a": 3 * TUNING.drift_size})
    assert key.story == [("open", "drift", "info"), ("update", "drift", "warning")]


def test_a_stuck_sensor_that_goes_missing_has_not_recovered():
    key = Key()
    for seen in {"stuck": ["a"]}, {"missing": ["a"]}, {}:
        key.look(**seen)
    assert key.story == [
        ("open", "stuck", "warning"),
        ("resolved", "stuck", "missing"),
        ("open", "missing", "warning"),
        ("resolved", "missing", "recovered"),
    ]


def test_accepting_one_channel_leaves_the_others_open():
    machine = Key().stay(MINUTE, a=fault(SMALL), b=fault(SMALL)).machine
    (update,), (end,) = machine.close("accepted", "a"), machine.close("accepted", "b")
    assert (update.status, update.incident.channels) == ("update", ["b"])
    assert (end.status, end.reason, machine.open) == ("resolved", "accepted", [])


@pytest.mark.parametrize("seed", range(20))
def test_any_timeline_gives_incidents_that_open_once_end_once_and_survive_storage(seed):
    draw = random.Random(seed)
    key, faults, seen = Key(draw.choice([SECOND, MINUTE, HOUR])), {}, {}
    told = {}

    def some():
        return [name for name in "abc" if draw.random() < 0.3]

    for _ in range(300):
        if draw.random() < 0.1:
            symptom, familiar = draw.choice(["high", "noisy"]), draw.random() < 0.2
            faults = {n: fault(2 ** draw.uniform(0, 6), symptom, familiar=familiar) for n in some()}
        if draw.random() < 0.1:
            drift = {name: draw.uniform(1, 20) for name in some()}
            seen = {"drift": drift, "stuck": some(), "missing": some()}
        stored = deepcopy(key)
        stored.machine = msgspec.json.decode(msgspec.json.encode(key.machine), type=Machine)
        records = draw.choice([1, 1, 10, 100, 10_000])
        events = key.look(records, faults, **seen)
        assert events == stored.look(records, faults, **seen)
        if draw.random() < 0.03:
            events += key.machine.close("accepted", draw.choice([None, *"abc"]))
        key.events.clear()

        for status, incident, page, reason in events:
            assert (status == "open") == (incident.name not in told)
            assert (status == "resolved") == (reason is not None)
            assert incident.kind != "held"
            assert len(set(incident.channels)) == len(incident.channels) > 0
            assert not page or (incident.severity == "critical" and status != "resolved")
            assert incident.kind != "shift" or incident.severity != "critical"
            told[incident.name] = incident.kind, incident.severity
            if reason:
                del told[incident.name]
        assert told == {e.name: (e.kind, e.severity) for e in key.machine.open if e.kind != "held"}
    key.look()
    assert not key.machine.open
