"""From `replay --save` to a detector."""

import io
import random
import zipfile
from contextlib import nullcontext

import pytest
from structlog.testing import capture_logs

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import read_topic
from oddwatch.daemon.cli import main
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.live.models import loader, topic
from oddwatch.daemon.live.models.archive import ModelFile
from oddwatch.daemon.live.status.read import read_status
from tests.daemon.live.cluster import FlakyLog
from tests.daemon.live.story import Story, said
from tests.histories import save

KEYS, HISTORY = 3, 800
FAULTS = [Fault("step", 2, HISTORY - 30, 60, size=30), Fault("step", 1, HISTORY + 5, 30, size=30)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The history ends with pump-2 in a fault, and the story goes on from there."""
    folder = tmp_path_factory.mktemp("saved")
    history = save(folder / "a.parquet", Fleet(KEYS, seed=1, faults=FAULTS).next(HISTORY))
    assert main(["replay", str(history), "--key=pump", "--save", str(folder / "m.zip")]) == 0
    return folder / "m.zip"


@pytest.fixture
def load(saved, monkeypatch, capsys):
    def load(story, *flags, file=saved, code=0):
        for module in "commands.load", "verdicts":
            target = f"oddwatch.daemon.cli.{module}.connect"
            monkeypatch.setattr(target, lambda _: nullcontext(story.log))
        capsys.readouterr()
        assert main(["load", str(file), "--topic", story.settings.topic, *flags]) == code
        return "".join(capsys.readouterr())

    return load


def after_the_history(log, topic="pumps", **settings):
    story = Story(log, topic, KEYS, HISTORY + 200, faults=FAULTS, **settings)
    story.sent = HISTORY * KEYS
    return story


def records(story):
    pages = read_status(story.log, story.names.status).pages()
    return {each.key: each.records for page in pages for each in page.keys}


def changes(story):
    """Without the updates, whose number is up to the detector."""
    return [(a.key, a.status) for a in story.alerts() if a.status != "update"]


def test_a_future_detector_scores_from_its_first_record(cluster, topic, start, load):
    story = after_the_history(cluster.log, topic)
    out = load(story)
    assert "The models wait for it" in out
    assert "an incident open in pump-2" in out
    assert not list(read_topic(story.log, topic))
    story.send()
    start(story).catch_up()
    assert story.scored()
    assert sorted(changes(story)) == [
        (f"pump-{n}", s) for n in (1, 2) for s in ("open", "resolved")
    ]
    carried = [alert for alert in story.alerts() if alert.key == "pump-2"]
    assert {alert.incident for alert in carried} == {carried[0].incident}
    assert (carried[0].status, carried[0].page) == ("open", False)


@pytest.mark.parametrize(("seed", "settings"), [(1, {}), (2, {"rekey": "always"})])
def test_crashes_and_lost_commits_load_each_model_once(start, load, monkeypatch, seed, settings):
    monkeypatch.setattr(topic, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(loader, "COMMIT_BYTES", 1)
    log, dice = FlakyLog(seed), random.Random(seed)
    log.failures, story = 0.4, after_the_history(log, **settings)
    replicas = [start(story), start(story)]
    load(story)
    for _ in range(10):
        story.send(20)
        for replica in dice.choices(replicas, k=6):
            replica.step()
        replicas.pop(0).close()
        replicas.append(start(story))
        log.clean()
    for replica in replicas:
        replica.close()
    log.failures = 0
    start(story).catch_up()
    assert story.scored()
    assert len(changes(story)) == len(set(changes(story))) == 4


def test_a_live_key_is_replaced_only_with_yes_and_only_once(memory, start, load):
    story = after_the_history(memory)
    story.send(2)
    replica = start(story).catch_up()
    assert "pump-0, pump-1, pump-2; add --yes" in load(story, code=2)
    assert not memory.partitions(story.names.models)
    load(story, "--yes")
    story.send(3)
    replica.catch_up()
    assert set(records(story).values()) == {HISTORY + 3}

    assert main(["retire", "pump-0", "--topic", "pumps"]) == 0
    replica.catch_up().close()
    story.send(4)
    start(story).catch_up()
    assert records(story) == {"pump-0": 4, "pump-1": HISTORY + 7, "pump-2": HISTORY + 7}


def test_a_key_that_warmed_up_unseen_by_the_command_keeps_its_model(memory, start, saved):
    story = Story(memory, "pumps", KEYS, HISTORY, faults=[])
    story.send(HISTORY - 10)
    replica = start(story).catch_up()
    with saved.open("rb") as stream:
        packed = ModelFile(stream, saved).packed("pump-0")
    topic.send_models(memory, story.names.models, [("pump-0", packed)], replace=False)
    story.send()
    with capture_logs() as logs:
        replica.catch_up()
    assert story.scored()
    assert said(logs, "load with --yes")


def test_a_copy_has_its_siblings_model_but_not_its_incident(memory, start, load):
    story = after_the_history(memory)
    assert "did you mean pump-" in load(story, "--copy", "pump2=x", code=2).lower()
    load(story, "--copy", "pump-2=pump-0")
    story.send(3)
    start(story).catch_up()
    assert records(story) == {"pump-0": HISTORY + 3, "pump-1": 3, "pump-2": 3}
    assert {alert.key for alert in story.alerts()} <= {"pump-0"}


def test_a_load_that_was_cut_short_changes_nothing(memory, start, saved):
    def models():
        with saved.open("rb") as stream:
            yield "pump-0", ModelFile(stream, saved).packed("pump-0")
        raise KeyboardInterrupt

    story = after_the_history(memory)
    with pytest.raises(KeyboardInterrupt):
        topic.send_models(memory, story.names.models, models(), replace=True)
    story.send(3)
    start(story).catch_up()
    assert set(records(story).values()) == {3}


def test_models_of_another_kind_of_input_are_dropped_and_stop_nothing(memory, start, load):
    story = Story(memory, "pumps", KEYS, 50, partitions=(1, 1), faults=[])
    load(story)
    story.send()
    with capture_logs() as logs:
        start(story).catch_up()
    assert len(said(logs, "cannot be used")) == KEYS
    assert story.scored()


def test_a_foreign_file_is_refused_before_anything_is_made(memory, load, tmp_path):
    story, path = after_the_history(memory), tmp_path / "other.zip"
    path.write_text("key,time\n")
    assert "not written by `oddwatch replay --save`" in load(story, file=path, code=2)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.pkl", b"\x80")
    assert "not written by `oddwatch replay --save`" in load(story, file=path, code=2)
    assert list(memory.topics) == ["pumps"]


def test_a_damaged_file_is_refused_or_gives_the_same_models(saved):
    def models(data):
        file = ModelFile(io.BytesIO(data), saved)
        return {key: file.packed(key) for key in file.incidents}

    whole, dice = saved.read_bytes(), random.Random(0)
    expected, refused = models(whole), 0
    for at in [*range(60), *range(-300, 0), *(dice.randrange(len(whole)) for _ in range(20))]:
        data = bytearray(whole)
        data[at] ^= 1 << dice.randrange(8)
        for damaged in data, whole[:at]:
            try:
                assert models(damaged) == expected
            except UserError:
                refused += 1
    assert refused > 500
