"""The settings of `oddwatch replay` and `oddwatch drill`."""

from pathlib import Path

from pydantic import Field

from oddwatch.connectors.input_settings import InputSettings
from oddwatch.daemon.settings.detection import DetectionSettings
from oddwatch.daemon.settings.join import JoinSettings

STANDARD = Path("-")


class HistorySettings(JoinSettings, DetectionSettings, InputSettings):
    """The history."""

    file: Path = Field(description="CSV, JSON Lines or Parquet, or - for standard input.")
    pair: Path | None = Field(None, description="A second feed of the same machines.")
    report: Path | None = Field(None, description="Write a report, as one HTML page.")
    jobs: int | None = Field(
        None, ge=1, le=256, description="Processes that share a fleet. By default, one a core."
    )

    @property
    def inputs(self) -> list[Path]:
        return [self.file, self.pair] if self.pair else [self.file]

    @property
    def outputs(self) -> dict[str, Path]:
        """By the name of the flag."""
        given = self.model_dump(include={"scores", "alerts", "report", "save", "json_file"})
        return {name.removesuffix("_file"): path for name, path in given.items() if path}


class ReplaySettings(HistorySettings):
    scores: Path | None = Field(
        None, description="Write key,time,score,alert for each row, as CSV. - is standard output."
    )
    alerts: Path | None = Field(None, description="Write the alerts, as JSON Lines.")
    save: Path | None = Field(None, description="Write what was learned, for `oddwatch load`.")
    budget: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="Find and use the sensitivity that gives this many incidents a day, "
        "with at most 5% of the time in alert.",
    )


class DrillSettings(HistorySettings):
    json_file: Path | None = Field(
        None, alias="json", description="Write the smallest faults caught. - is standard output."
    )
    sample_keys: int | None = Field(
        None,
        ge=1,
        description="Drill every channel of this many keys. "
        "By default, up to 32 keys, within the cost of ten replays.",
    )
