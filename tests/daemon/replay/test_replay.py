import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from oddwatch.daemon.cli import main
from oddwatch.daemon.demo.simulator import Fault, Fleet
from tests.histories import save, table

STEP = Fault("step", key=1, start=700, length=100, channel=0, size=30)
STEPS = 1000


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr("oddwatch.connectors.files.time_order.CHUNK_ROWS", 1024)
    monkeypatch.setattr("oddwatch.daemon.replay.rows.BLOCK_ROWS", 1000)


@pytest.fixture
def fleet():
    return Fleet(3, 4, faults=[STEP])


@pytest.fixture
def history(tmp_path, fleet):
    return save(tmp_path / "pumps.csv", fleet.next(STEPS))


def iso(times):
    return np.datetime_as_string(times.astype("datetime64[us]"), timezone="UTC").tolist()


def column(rows, name):
    return [row[name] for row in rows]


def test_a_fault_shows_in_the_scores_the_alerts_and_the_summary(tmp_path, fleet, replay):
    batch = fleet.next(STEPS)
    faulty = fleet.faulty(batch)
    result = replay(save(tmp_path / "a.csv", batch, faulty), "--key", "pump", "--label", "label")
    assert result.written.startswith(
        b"key,time,score,alert\npump-0,2026-01-01T00:00:00.000000Z,,0\n"
    )
    assert column(result.rows, "key") == [batch.keys[key] for key in batch.key]
    assert column(result.rows, "time") == iso(batch.time)
    during = [result.rows[row] for row in np.flatnonzero(faulty)]
    assert all(row["alert"] == "1" for row in during)
    # The score measures surprise, which fades as the key learns; the alert lasts.
    assert all(float(row["score"]) > 1 for row in during[: len(during) // 2])
    named = {(a["key"], a["channels"][0]["name"]) for a in result.alerts if a["channels"]}
    assert ("pump-1", "flow_m3h") in named
    assert "3,000 read, 0 skipped" in result.out
    assert re.search(r"^worst +2026-01-01 00:\d\d for \w+, pump-", result.out, re.MULTILINE)
    assert re.search("faults caught +1 of 1", result.out)


def test_a_replay_repeats_byte_for_byte(tmp_path, history, replay):
    first, second = (replay(history, "--key=pump", "--report", tmp_path / n) for n in "ab")
    assert first.alerts
    assert first.written == second.written
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_rows_that_are_skipped_keep_their_place_and_are_explained(history, replay):
    lines = history.read_text().splitlines()
    for row in (5, len(lines) - 1):
        lines[row] = lines[row].replace("2026-01-01", "never")
    history.write_text("\n".join(lines))
    result = replay(history, "--key", "pump", "--max-keys", "2")
    assert len(result.rows) == 3 * STEPS
    assert result.rows[4] == result.rows[-1] == {"key": "", "time": "", "score": "", "alert": "0"}
    assert [(row["key"], bool(row["score"])) for row in result.rows[-6:-3]] == [
        ("pump-0", True),
        ("pump-1", True),
        ("pump-2", False),
    ]
    assert re.search(r"skipped \(\w+\): 2\. The first is row 5 of pumps\.csv", result.out)
    assert "(too_many_keys): 999. The first is a row of pump-2" in result.out


def test_keys_stay_text_in_a_spreadsheet(tmp_path, replay):
    keys = ["=1+1", 'a,"b"', "two\nlines", "x;@y", "ü", "\x1b[2J"]
    result = replay(
        save(tmp_path / "a.parquet", replace(Fleet(6).next(1), keys=keys)), "--key=pump"
    )
    assert column(result.rows, "key") == ["'=1+1", *keys[1:-1], r"\x1b[2J"]
    assert b'\n"x;@y",' in result.written
    assert "too few rows to finish warming up: 6" in result.out


def test_a_pair_scores_the_same_whether_sorted_by_time_or_by_key(tmp_path, replay):
    batch = Fleet(3, faults=[STEP._replace(channel=5)], paired=True).next(STEPS)
    first, second = (batch.take(batch.feed == feed) for feed in (0, 1))
    by_key = np.argsort(first.key, kind="stable")
    results = []
    for order in (slice(None), by_key):
        a, b = save(tmp_path / "a.csv", first.take(order)), tmp_path / "b.parquet"
        results.append(replay(a, "--pair", save(b, second.take(order)), "--key", "pump"))
    assert column(results[0].rows, "time") == iso(first.time)
    assert results[0].rows[3 * 750 + 1]["alert"] == "1"
    assert results[1].rows == [results[0].rows[row] for row in by_key]
    assert "Pairs: 3,000. Rows with no partner: 0 of a.csv and 0 of b.parquet" in results[1].out


def test_files_that_share_no_key_say_so(tmp_path, replay):
    a, b = (save(tmp_path / f"{name}.csv", Fleet(1, name=name).next(50)) for name in "ab")
    assert "NOTHING WAS PAIRED" in replay(a, "--pair", b, "--key", "pump").out


def test_each_tag_reading_has_the_score_of_its_row(tmp_path, fleet, replay):
    batch = fleet.next(STEPS)
    wide = replay(save(tmp_path / "wide.csv", batch), "--key", "pump")
    frame = table(batch).to_pandas().melt(["pump", "time"], var_name="tag")
    frame.to_csv(tmp_path / "long.csv", index=False)
    long = replay(tmp_path / "long.csv", "--key", "pump", "--tag", "tag")
    assert "1" in column(long.rows, "alert")
    for name in ("key", "time", "alert"):
        assert column(long.rows, name) == column(wide.rows, name) * 4
    scores = [[float(score or -1) for score in column(r.rows, "score")] for r in (wide, long)]
    np.testing.assert_allclose(scores[1], scores[0] * 4, rtol=1e-3)


def test_standard_input_is_scored_as_it_arrives(history, replay):
    expected = replay(history, "--key", "pump")
    lines = history.read_bytes().splitlines(keepends=True)
    code = "from oddwatch.daemon.cli import main; raise SystemExit(main())"
    arguments = [sys.executable, "-c", code, "replay", "-", "--key", "pump", "--scores", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, bufsize=0, **pipes) as process:
        process.stdin.write(b"".join(lines[:11]))
        early = [process.stdout.readline() for _ in range(11)]
        late, summary = process.communicate(b"".join(lines[11:]))
    assert early[-1].startswith(b"pump-0,2026-01-01T00:00:03")
    alert = [line[-1:].decode() for line in (b"".join(early[1:]) + late).splitlines()]
    assert alert == column(expected.rows, "alert")
    assert b"3,000 read" in summary


def test_the_sensitivity_that_a_budget_finds_gives_that_result_again(tmp_path, replay):
    faults = [Fault("step", key, 800, 20, size=5 * 1.5**key) for key in range(8)]
    history, incidents = save(tmp_path / "a.parquet", Fleet(8, 3, faults=faults).next(STEPS)), 3
    fitted = replay(history, "--key", "pump", "--budget", incidents * 86_400 / STEPS)
    (sensitivity,) = re.findall(r"Use --sensitivity (\S+):", fitted.out)
    assert sum(alert["status"] == "open" for alert in fitted.alerts) == pytest.approx(
        incidents, abs=1
    )
    assert replay(history, "--key", "pump", "--sensitivity", sensitivity).written == fitted.written


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--scores pumps.csv", "--scores pumps.csv would overwrite the input"),
        ("--report link.csv", "--report link.csv would overwrite the input"),
        ("--pair old.csv --alerts ./old.csv", "would overwrite --pair"),
        ("--scores new --alerts new", "--alerts new would overwrite --scores"),
        ("--pair link.csv", "--pair needs a different file"),
        ("--report absent/r.html", "there is no folder absent"),
        ("--scores old.csv --key pmp", "pump"),
    ],
)
def test_a_mistake_destroys_no_file(history, arguments, complaint, monkeypatch, capsys):
    monkeypatch.chdir(history.parent)
    os.link(history, "link.csv")
    (history.parent / "old.csv").write_text("kept")
    before = {path: path.read_bytes() for path in history.parent.iterdir()}
    assert main(["replay", "pumps.csv", *arguments.split()]) == 2
    assert complaint in capsys.readouterr().err
    assert {path: path.read_bytes() for path in history.parent.iterdir()} == before


def test_a_file_that_is_newest_first_gets_the_same_scores_in_its_own_order(tmp_path, fleet, replay):
    batch = fleet.next(STEPS)
    faulty, flags = fleet.faulty(batch), ("--key", "pump", "--label", "label")
    one = replay(save(tmp_path / "a.csv", batch, faulty), *flags)
    back = slice(None, None, -1)
    other = replay(save(tmp_path / "a.csv", batch.take(back), faulty[back]), *flags)
    assert any(column(one.rows, "score"))
    assert other.rows == one.rows[back]
    assert column(other.alerts, "summary") == column(one.alerts, "summary")
    assert re.findall("delay .*", other.out) == re.findall("delay .*", one.out) != []


def test_the_whole_feed_is_not_counted_as_a_key(tmp_path, replay):
    faults = [Fault("silence", key, 400, 100) for key in range(3)]
    result = replay(save(tmp_path / "a.csv", Fleet(3, faults=faults).next(600)), "--key", "pump")
    assert [alert["whole_feed"] for alert in result.alerts] == [True, True]
    assert "3, 0 with incidents" in result.out


def test_no_escape_code_in_a_name_reaches_the_terminal_or_the_scores(tmp_path, replay):
    batch = Fleet(1, 2, faults=[STEP._replace(key=0)]).next(STEPS)
    named = replace(batch, keys=["a\x1b[2J"], layouts=[("b\x1b[31m", "c\x9b")])
    result = replay(save(tmp_path / "\x1b.parquet", named), "--key=pump")
    assert all(name in result.out for name in (r"a\x1b[2J", r"b\x1b[31m"))
    assert not re.search("[\x1b\x9b]", result.out + str(result.rows[0]["key"]))
