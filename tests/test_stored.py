"""What any version stored must open, whole, in every later release.

Never write these files again. A new format adds its own: `python -m tests.test_stored FOLDER`.
"""

import sys
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from oddwatch.daemon.demo.simulator import Fault
from oddwatch.daemon.live import topics
from oddwatch.daemon.live.packing import VERSION
from oddwatch.models import L0AE, MMOD
from tests.daemon.live.cluster import InstantLog
from tests.daemon.live.conftest import start  # noqa: F401
from tests.daemon.live.replicas import Stepped
from tests.daemon.live.story import Story
from tests.waiting import until

STORED = Path(__file__).parent / "stored"
INPUTS = {
    "single": {"partitions": (1,)},
    "paired": {"partitions": (1, 1)},
    "assembled": {"partitions": (1,), "step": 1},
}
STORED_STEPS = 700
TABLE = np.sin(np.arange(600.0).reshape(100, 6) ** 2)
ESTIMATORS = {L0AE: (TABLE,), MMOD: (TABLE[:, :3], TABLE[:, 3:])}


def story_of(name):
    faults = [Fault("step", key=1, start=600, length=300, size=30)]
    return Story(InstantLog(), "pumps", keys=2, faults=faults, window=512, **INPUTS[name])


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", INPUTS)
def test_a_state_topic_carries_on_with_its_incident(name, version, start):  # noqa: F811
    story = story_of(name)
    story.send(STORED_STEPS)
    topics.create(story.log, story.names.state, 1, topics.STATE)
    with zipfile.ZipFile(STORED / f"{version}/{name}.zip") as archive:
        incident = archive.comment.decode()
        for entry in archive.namelist():
            story.overwrite((0, entry.encode()), archive.read(entry))
    replica = start(story).catch_up()
    keys = sorted(replica.pipeline.status())
    assert [key.state for key in keys] == ["healthy", "incident"]
    assert {key.records for key in keys} == {STORED_STEPS * len(story.settings.feeds)}
    story.send()
    replica.catch_up()
    assert {alert.incident for alert in story.alerts()} == {incident}
    assert story.alerts()[-1].reason == "recovered"


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_estimator_scores_as_it_did(kind, version):
    path = STORED / f"{version}/{kind.__name__}.safetensors"
    scores = kind.load(path).decision_function(*ESTIMATORS[kind])
    np.testing.assert_allclose(scores, np.loadtxt(path.with_suffix(".txt")), 1e-3, 1e-3)


def scored(replica, story):
    replica.step()
    return replica.count("records_total") == story.sent


def write(folder):
    folder.mkdir(parents=True)
    for name in INPUTS:
        story = story_of(name)
        with closing(Stepped(story.log, story.settings)) as replica:
            for steps in STORED_STEPS - 10, 10:
                story.send(steps)
                until(partial(scored, replica, story), pause=0)
        with zipfile.ZipFile(folder / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.comment = story.alerts()[0].incident.encode()
            for (_, entry), value in story.stored().items():
                archive.writestr(entry.decode(), value)
    for kind, data in ESTIMATORS.items():
        model = kind().fit(*data)
        model.save(folder / f"{kind.__name__}.safetensors")
        np.savetxt(folder / f"{kind.__name__}.txt", model.decision_function(*data), "%.6g")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
