"""Run a file of history through the same detector as `run`, with no broker.

oddwatch replay history.csv --key pump --report report.html
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.input_settings import InputSettings
from oddwatch.daemon.detection_settings import DetectionSettings
from oddwatch.daemon.join_settings import JoinSettings

POSITIONAL = ("file",)
STANDARD = Path("-")


class Settings(JoinSettings, DetectionSettings, InputSettings):
    file: Path = Field(description="CSV, JSON Lines or Parquet, or - for standard input.")
    pair: Path | None = Field(None, description="A second feed of the same machines.")
    scores: Path | None = Field(
        None, description="Write key,time,score,alert for each row, as CSV. - is standard output."
    )
    alerts: Path | None = Field(None, description="Write the alerts, as JSON Lines.")
    report: Path | None = Field(None, description="Write a report, as one HTML page.")
    budget: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="Find and use the sensitivity that gives this many incidents a day.",
    )

    @property
    def inputs(self) -> list[Path]:
        return [self.file, self.pair] if self.pair else [self.file]

    @property
    def outputs(self) -> dict[str, Path]:
        paths = {"scores": self.scores, "alerts": self.alerts, "report": self.report}
        return {name: path for name, path in paths.items() if path}


def main(settings: Settings) -> int:
    _check_paths(settings)
    from oddwatch.daemon.replay.backtest import backtest

    backtest(settings)
    return 0


def _check_paths(settings: Settings) -> None:
    """Before anything slow starts, or anything is written."""
    taken: dict[object, str] = {}
    for name, path in zip(("the input", "--pair"), settings.inputs, strict=False):
        if path != STANDARD and not path.exists():
            raise UserError(f"there is no file {path}")
        if taken.setdefault(_identity(path, 0), name) != name:
            raise UserError("--pair needs a different file from the first")
    for name, path in settings.outputs.items():
        if not path.parent.is_dir():
            raise UserError(f"--{name}: there is no folder {path.parent}")
        other = taken.setdefault(_identity(path, 1), f"--{name}")
        if other != f"--{name}" and str(path) != os.devnull:
            raise UserError(f"--{name} {path} would overwrite {other}")


def _identity(path: Path, stream: int) -> object:
    """The same for one file by any name, a link or a redirected standard stream among them."""
    with suppress(OSError):
        status = os.stat(stream if path == STANDARD else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return stream if path == STANDARD else path.resolve()
