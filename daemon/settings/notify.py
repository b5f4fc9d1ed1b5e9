"""Where notifications go, and how long they wait for company."""

import re
from datetime import timedelta
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    field_validator,
    model_validator,
)

from oddwatch.daemon.settings.rules import listed


class Route(BaseModel):
    """One `[[route]]` of the settings file."""

    model_config = ConfigDict(extra="forbid")

    keys: list[str] = Field(default=["*"], min_length=1)
    severity: Literal["info", "warning", "critical"] | None = None
    to: list[SecretStr] = []
    to_file: list[FilePath] = []

    _one_or_several = field_validator("keys", "to", "to_file", mode="before")(listed)

    @model_validator(mode="after")
    def _leads_somewhere(self) -> Self:
        if not (self.to or self.to_file):
            raise ValueError("each route needs `to` or `to_file`")
        return self


class NotifySettings(BaseModel):
    """Receivers."""

    to: list[SecretStr] = Field(
        default=[],
        description="Send every page to this Apprise URL, or POST it to this http(s) address.",
    )
    to_file: list[FilePath] = Field(
        default=[], description="The same, with the URL in a file, where `ps` cannot show it."
    )
    route: list[Route] = Field(
        default=[], description="Receivers by key and severity: [[route]] in the --config file."
    )
    console_url: str | None = Field(
        default=None, description="The address of `oddwatch console`, for links in messages."
    )
    group_wait: timedelta = Field(
        default=timedelta(seconds=8),
        le=timedelta(minutes=1),
        description="How long a page waits for others to share its notification.",
    )
    group_interval: timedelta = Field(
        default=timedelta(minutes=5),
        le=timedelta(hours=1),
        description="The longest that further machines wait during a flood.",
    )

    @property
    def routes(self) -> list[Route]:
        plain = self.to or self.to_file
        return [*([Route(to=self.to, to_file=self.to_file)] if plain else []), *self.route]

    @field_validator("console_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[^\s@?#<>()]+", url):
            raise ValueError("should be an address such as https://oddwatch.example.com")
        return url and url.rstrip("/")

    @model_validator(mode="after")
    def _has_a_receiver(self) -> Self:
        if not self.routes:
            raise ValueError("--to, --to-file or a [[route]] is required")
        return self
