import csv
import json
from types import SimpleNamespace

import pytest

from oddwatch.daemon.cli import main


@pytest.fixture
def replay(tmp_path, capsys):
    """Run the command, and give what it printed and wrote."""

    def run(*arguments):
        scores, alerts = tmp_path / "scores.out", tmp_path / "alerts.out"
        code = main(["replay", *map(str, (*arguments, "--scores", scores, "--alerts", alerts))])
        out, error = capsys.readouterr()
        assert (code, error) == (0, "")
        with scores.open(newline="") as file:
            rows = list(csv.DictReader(file))
        return SimpleNamespace(
            out=out,
            rows=rows,
            alerts=[json.loads(line) for line in alerts.read_text().splitlines()],
            written=scores.read_bytes() + alerts.read_bytes(),
        )

    return run
