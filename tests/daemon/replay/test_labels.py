import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from oddwatch.connectors.batch import SECOND
from oddwatch.daemon.replay.labels import Evaluation
from oddwatch.daemon.replay.ledger import ROW


def timeline(key, labels, alerts):
    """One character a second. A `?` among the alerts is a row with no score."""
    rows = np.zeros(len(labels), ROW)
    rows["key"], rows["time"] = key, np.arange(len(labels)) * SECOND
    rows["label"], rows["alert"] = [c == "#" for c in labels], [c == "#" for c in alerts]
    rows["score"] = [np.nan if c == "?" else 1 for c in alerts]
    return rows


def figures(*chunks):
    evaluation = Evaluation()
    for rows in chunks:
        evaluation.add(rows)
    return {figure.name: figure for figure in evaluation.figures()}


def test_figures_worked_out_on_paper():
    found = figures(
        timeline(0, "##..####....##..", "??....###......."),
        timeline(1, "....####........", ".#......####...."),
        timeline(2, "######..", "....##.."),
    )
    assert {name: figure.value for name, figure in found.items()} == {
        "precision": "40.0%",  # 4 of 10
        "recall": "25.0%",  # 4 of 16
        "false alarms": "27.3%",  # 6 of 22
        "faults caught": "2 of 4",
        "delay": "3s",
    }
    assert "2 of 4 alarms met no label" in found["false alarms"].meaning


def test_nothing_scored_gives_no_figure():
    assert figures(timeline(0, "#.", "??"))["recall"].value == "n/a"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.booleans())), st.integers(1, 9))
def test_chunks_and_the_order_of_keys_do_not_matter(drawn, chunks):
    rows = np.zeros(len(drawn), ROW)
    rows[["key", "alert", "label"]] = drawn
    rows["time"] = np.arange(len(rows)) * SECOND
    by_key = [rows[rows["key"] == key] for key in (2, 0, 1)]
    assert figures(*np.array_split(rows, chunks)) == figures(*by_key)
