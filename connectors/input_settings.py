"""The settings that say what a topic's or a file's fields mean."""

import codecs
from datetime import timedelta
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, FilePath, SecretStr, field_validator, model_validator

MESSAGE_KEY = "_key"
"""The name by which `key` and `tag` refer to the Kafka message key."""

ONE_SENSOR = "sensor"
"""The key of every record where there is only one. Both feeds of a pair must agree on it."""

DEFAULT_STEP = timedelta(seconds=1)
MAX_OPEN_STEPS = 1000
"""Bounds the rows that a machine holds back while it waits for late readings."""


class InputSettings(BaseModel):
    """How to read the input. The format itself is recognised from each record or file."""

    key: list[str] = Field(
        default=[],
        description="Field that names the machine; repeat it for a key made of several. "
        "Default: the message key; a file is one machine.",
    )
    one_sensor: bool = Field(default=False, description="The whole topic is one machine.")
    time: str | None = Field(
        default=None,
        description="Field that holds the time. Default: time, timestamp, datetime or ts, "
        "else the broker's time or the row number.",
    )
    channel: list[str] = Field(
        default=[], description="Watch only these fields (names or patterns). Default: all numbers."
    )
    ignore: list[str] = Field(default=[], description="Fields to leave out (names or patterns).")
    label: str | None = Field(
        default=None, description="Field that marks known faults. It is never watched."
    )
    state: str | None = Field(
        default=None, description="Field or tag with the operating state; each has its own normal."
    )

    time_unit: Literal["s", "ms", "us", "ns", "excel"] | None = Field(
        default=None, description="Unit of a numeric time. Default: judged by its size."
    )
    time_format: str | None = Field(
        default=None, description="strptime format of an unusual time, such as %Y%m%d%H%M%S."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        default=None, description="Whether 01/02/2024 has the day or the month first."
    )
    timezone: str = Field(
        default="UTC", description="Zone of times that name none, such as Europe/Berlin."
    )
    decimal: Literal["point", "comma"] | None = Field(
        default=None, description="Decimal mark of a CSV file. Default: judged from its numbers."
    )
    encoding: str = Field(default="utf-8-sig", description="Encoding of a text file.")

    tag: str | None = Field(
        default=None,
        description="For one reading a record: the field that names the tag, "
        f"or {MESSAGE_KEY} for the message key.",
    )
    tag_pattern: str | None = Field(
        default=None,
        description="Splits a tag's name into machine and tag, such as 'plant/*/{key}/{tag}'.",
    )
    value: str | None = Field(
        default=None, description="Field with a tag's value. Default: value, val or v."
    )
    quality: str | None = Field(
        default=None,
        description="Field with a tag's quality flag. Default: quality, q, statuscode or such.",
    )
    good_quality: list[str] = Field(
        default=[],
        description="Quality flags that mean good. Default: those of OPC, Sparkplug, Ignition.",
    )
    step: timedelta | None = Field(
        default=None,
        gt=timedelta(0),
        description="Gather each machine's readings into one row per step. Default with tags: 1s.",
    )
    hold: timedelta = Field(
        default=timedelta(hours=1),
        ge=timedelta(0),
        description="How long a tag's last good value stands in for a new one.",
    )
    lateness: timedelta = Field(
        default=timedelta(seconds=5),
        ge=timedelta(0),
        description="How long, in event time, a row waits for readings that are out of order.",
    )

    schema_registry: str | None = Field(
        default=None, pattern=r"^https?://[^@]+$", description="URL of the Avro schema registry."
    )
    schema_registry_auth: SecretStr | None = Field(
        default=None, description="USER:PASSWORD for the schema registry."
    )
    schema_registry_auth_file: FilePath | None = Field(
        default=None, description="File with USER:PASSWORD for the schema registry."
    )

    @property
    def on_change(self) -> bool:
        """Whether values are tag readings, which may be sent only when they change."""
        return self.tag is not None

    @property
    def assembles(self) -> bool:
        """Whether records must pass through `Assemble` to become rows."""
        return self.tag is not None or self.step is not None

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except KeyError, OSError:
            raise ValueError("is not a time zone such as Europe/Berlin") from None
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            codecs.lookup(name)
        except LookupError:
            raise ValueError("is not an encoding such as cp1252 or utf-16") from None
        return name

    @field_validator("tag_pattern")
    @classmethod
    def _names_key_and_tag(cls, pattern: str | None) -> str | None:
        if pattern is not None and (pattern.count("{key}"), pattern.count("{tag}")) != (1, 1):
            raise ValueError("must hold {key} and {tag}, once each")
        return pattern

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.one_sensor and (self.key or self.tag_pattern):
            raise ValueError("--one-sensor cannot go with --key or --tag-pattern")
        if self.tag is None and (self.tag_pattern or self.value or self.quality):
            raise ValueError("--tag-pattern, --value and --quality need --tag")
        if self.lateness > (self.step or DEFAULT_STEP) * MAX_OPEN_STEPS:
            raise ValueError(f"--lateness may be at most {MAX_OPEN_STEPS:,} times --step")
        return self
