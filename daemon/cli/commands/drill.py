"""Plant faults in a file of history, and find the smallest that the detector catches.

oddwatch drill history.csv --key pump
"""

from oddwatch.daemon.cli.paths import check_paths
from oddwatch.daemon.settings.replay import DrillSettings
lazy from oddwatch.daemon.cli.backtest import drill_file

POSITIONAL = ("file",)
Settings = DrillSettings


def main(settings: Settings) -> int:
    check_paths(settings)
    drill_file(settings)
    return 0
