"""Stop a key alerting and learning for a while. `--for 0s` ends a mute of the same pattern."""

from datetime import UTC, datetime, timedelta

from pydantic import Field, field_validator

from oddwatch.daemon.alerts.schema import micros
from oddwatch.daemon.cli.verdicts import VerdictSettings, give
from oddwatch.daemon.settings.durations import parse_moment

POSITIONAL = ("keys",)


class Settings(VerdictSettings):
    length: timedelta = Field(alias="for", ge=timedelta(0), description="How long, such as 2h.")
    start: datetime | None = Field(
        default=None,
        alias="from",
        description="When it starts: 2026-03-01T06:00, in UTC unless it has an offset, "
        "or 3h for three hours from now. By default, now.",
    )

    @field_validator("start", mode="before")
    @classmethod
    def _is_a_time_or_a_duration(cls, given: object) -> datetime:
        return parse_moment(given, ago=False)


def main(settings: Settings) -> int:
    start = settings.start or datetime.now(UTC)
    end = start + settings.length
    since = f" from {start:%Y-%m-%d %H:%M:%S}" if settings.start else ""
    when = f"{since} until {end:%Y-%m-%d %H:%M:%S} UTC"
    return give("mute", settings, micros(start), micros(end), when)
