"""What the commands that give a verdict share."""

import getpass
from typing import Annotated, ClassVar

from pydantic import Field, StringConstraints

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.alerts.schema import Action
from oddwatch.daemon.live.controls.schema import MAX_PATTERN
from oddwatch.daemon.settings.live import GroupSettings
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.live.controls.send import send_to

Pattern = Annotated[str, StringConstraints(min_length=1, max_length=MAX_PATTERN)]


class ControlSettings(GroupSettings, KafkaSettings):
    """Which keys, and who says so."""

    ONLY_FLAGS: ClassVar = ("channel", "note", "from")
    """They are of one verdict. In a shared settings file, `channel` says what `run` watches."""

    keys: list[Pattern] = Field(description="Keys or patterns, such as 'pump-*'.")
    note: str = Field(default="", description="Why. It is published with the verdict.")
    by: str = Field(default="", description="Who says so. By default, your login name.")
    yes: bool = Field(default=False, description="Let a pattern match several keys.")


class VerdictSettings(ControlSettings):
    """Which channel."""

    one_channel: str | None = Field(
        default=None, alias="channel", description="Only this channel, and not the whole key."
    )


def give(
    action: Action, settings: ControlSettings, start: int = 0, end: int = 0, when: str = ""
) -> int:
    """A command's `main`. A mute has a start and an end, and `when` says them in words."""
    channel = settings.one_channel if isinstance(settings, VerdictSettings) else None
    said = {"channel": channel, "by": settings.by or _login(), "note": settings.note}
    with connect(settings) as log:
        matched = send_to(
            log, settings.names, settings.keys, action, start, end, yes=settings.yes, **said
        )
    print(f"Sent {action}{when}. Keys: {matched}")
    return 0


def _login() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return ""
