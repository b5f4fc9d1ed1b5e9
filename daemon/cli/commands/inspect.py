"""Show how a topic or a file would be read, and print the settings to use.

It reads a file's first rows or a topic's latest messages. It joins no group and commits nothing.
"""

from typing import Self

from pydantic import Field, model_validator
lazy from rich.console import Console

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.input_settings import InputSettings
from oddwatch.connectors.kafka.settings import KafkaSettings
lazy from oddwatch.connectors.codecs.registry import RegistryUnavailable
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.cli.inspection.advice import advise
lazy from oddwatch.daemon.cli.inspection.findings import as_flags, show
lazy from oddwatch.daemon.cli.inspection.sample import file_sampler, topic_sampler

POSITIONAL = ("file",)


class Settings(InputSettings, KafkaSettings):
    file: str | None = Field(default=None, description="CSV, JSON Lines or Parquet; - for stdin.")
    topic: str | None = Field(default=None, description="The topic, if no file is given.")
    sample: int = Field(default=10_000, ge=1, le=1_000_000, description="Records to look at.")

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if self.file is None and self.topic is None:
            raise ValueError("name a file, or a topic with --topic")
        return self


def main(settings: Settings) -> int:
    """Exits with 1 if no record could be read."""
    if settings.file is not None:
        sampler = file_sampler(settings.file, settings.sample)
        command = ["oddwatch", "replay", settings.file]
    else:
        topic = str(settings.topic)
        with connect(settings) as log:
            sampler = topic_sampler(log, topic, settings.sample)
        command = ["oddwatch", "run", "--bootstrap", settings.bootstrap, "--topic", topic]
    try:
        as_given = sampler(settings)
        advice, sample = advise(sampler, as_given)
    except RegistryUnavailable as error:
        raise UserError(str(error)) from None
    shown = {*InputSettings.model_fields} - {"schema_registry_auth"}
    command += as_flags(settings.model_dump(include=shown, exclude_defaults=True) | advice)
    show(Console(), sample, as_given, command)
    return 0 if len(sample.chunk.batch) else 1
