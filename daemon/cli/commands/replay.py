"""Run a file of history through the same detector as `run`, with no broker.

oddwatch replay history.csv --key pump --report report.html
"""

from oddwatch.daemon.cli.paths import check_paths
from oddwatch.daemon.settings.replay import ReplaySettings
lazy from oddwatch.daemon.cli.backtest import replay_file

POSITIONAL = ("file",)
Settings = ReplaySettings


def main(settings: Settings) -> int:
    check_paths(settings)
    replay_file(settings)
    return 0
