import numpy as np
import pytest

from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.pipeline.pipeline import Pipeline
from oddwatch.daemon.pipeline.stages.join import Join
from oddwatch.daemon.settings.detection import DetectionSettings
from oddwatch.daemon.settings.join import JoinSettings
from tests.daemon.pipeline.timeline import record_of

pytestmark = pytest.mark.parametrize("seed", range(3))


def alerts_of(seed, faults, steps=5000, keep=lambda batch: slice(None)):
    pipeline = Pipeline(DetectionSettings(), [Join(JoinSettings())], feeds=("process", "motor"))
    alerts = []
    for batch in Fleet(3, seed=seed, faults=faults, paired=True).batches(steps, 300):
        alerts += pipeline.process(batch.take(keep(batch))).alerts + pipeline.tick()
    return alerts + pipeline.finish().alerts


@pytest.mark.parametrize(
    ("channels", "verdict"), [([0], ("D", "process")), ([5], ("D", "motor")), ([0, 5], ("A", None))]
)
def test_an_alert_says_which_feed_is_abnormal(seed, channels, verdict):
    alerts = alerts_of(seed, [Fault("step", 1, 3000, 500, channel, 8) for channel in channels])
    assert {(a.key, a.kind, a.pair_type, a.feed) for a in alerts} == {
        ("pump-1", "anomaly", *verdict)
    }


def test_cross_wired_keys_are_both_in_mismatch_until_it_ends(seed):
    alerts = alerts_of(seed, [Fault("crossed", 0, 3000, 6000)], steps=10_000)
    for key in "pump-0", "pump-1":
        # Twin pumps' slow loads can agree for the first few hundred records.
        own = [a for a in alerts if a.key == key]
        assert {(a.pair_type, a.feed) for a in own} == {("BC", None)}
        assert {a.kind for a in own} - {"shift"} == {"mismatch"}
        # Swapping back is a jump in the slow channels, which may be a brief incident of its own.
        last = [a for a in own if a.status == "open" and record_of(a) < 9000][-1]
        (end,) = [a for a in own if a.incident == last.incident and a.reason]
        assert 3000 <= record_of(own[0]) < 3400
        assert record_of(last) < 3800
        assert 9000 < record_of(end) < 9400
        assert own[-1].status == "resolved"


def test_a_feed_that_stops_is_named_and_the_other_is_still_watched(seed):
    def keep(batch):
        return ~((batch.feed == 1) & (batch.key == 1) & (batch.offset > 6 * 2000))

    alerts = alerts_of(seed, [Fault("step", 1, 4000, 2000, 0, 8)], keep=keep)
    opened = [(a.key, a.kind, a.feed) for a in alerts if a.status == "open"]
    assert opened == [("pump-1", "silent", "motor"), ("pump-1", "anomaly", "process")]


@pytest.mark.parametrize("slow", [0, 1])
def test_feeds_of_different_rates_are_quiet_until_a_fault(seed, slow):
    def keep(batch):
        return (batch.feed != slow) | (batch.time // 1_000_000 % 4 == 0)

    alerts = alerts_of(seed, [Fault("step", 1, 7000, 500, 5, 8)], steps=8000, keep=keep)
    opened = [record_of(a) for a in alerts if a.status == "open"]
    np.testing.assert_allclose(opened, [7000], atol=20)
