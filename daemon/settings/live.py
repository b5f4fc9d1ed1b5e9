"""The names of a detector's topics, and how it reads its input."""

from datetime import timedelta
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ByteSize, Field, StringConstraints, model_validator

from oddwatch.connectors.input_settings import InputSettings
from oddwatch.daemon.settings.detection import DetectionSettings
from oddwatch.daemon.settings.join import JoinSettings

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]+$", max_length=220)]
"""What Kafka allows in a topic's name, with room for our prefix and suffixes."""


class TopicNames(NamedTuple):
    group: str
    alerts: str
    state: str
    controls: str
    status: str
    rejected: str
    rekeyed: str
    models: str


class GroupSettings(BaseModel):
    """Which detector."""

    topic: Name | None = Field(default=None, description="The topic of sensor records.")
    group: Name | None = Field(
        default=None,
        description="Consumer group, and prefix of the detector's topics. Default: oddwatch.TOPIC.",
    )
    alerts_topic: Name | None = Field(default=None, description="Default: GROUP.alerts.")

    @property
    def names(self) -> TopicNames:
        group = self.group or f"oddwatch.{self.topic}"
        names = TopicNames(group, *(f"{group}.{suffix}" for suffix in TopicNames._fields[1:]))
        return names._replace(alerts=self.alerts_topic or names.alerts)

    @model_validator(mode="after")
    def _names_a_detector(self) -> Self:
        if not (self.topic or self.group):
            raise ValueError("--topic or --group is required")
        return self


class TopicSettings(GroupSettings):
    """Topics."""

    topic: Name = Field(description="The topic of sensor records.")
    pair_topic: Name | None = Field(
        default=None, description="A second feed from the same machines, paired by key and time."
    )
    scores_topic: Name | None = Field(
        default=None, description="Also publish every record's score, to this topic."
    )
    rekey: Literal["auto", "always", "never"] = Field(
        default="auto",
        description="Pass records through an internal topic, so that a machine is never split "
        "between replicas. auto: for a pair, or when the key is not the message key.",
    )
    max_ahead: timedelta = Field(
        default=timedelta(days=1),
        ge=timedelta(0),
        description="Reject a record whose time is this far ahead of oddwatch's clock.",
    )

    @property
    def feeds(self) -> tuple[str, ...]:
        return (self.topic, self.pair_topic) if self.pair_topic else (self.topic,)

    @model_validator(mode="after")
    def _all_differ(self) -> Self:
        topics = [*self.feeds, *self.names[1:], *filter(None, [self.scores_topic])]
        if repeated := {topic for topic in topics if topics.count(topic) > 1}:
            raise ValueError(f"topic {repeated.pop()} cannot be used for two purposes")
        return self


class RunnerSettings(DetectionSettings, JoinSettings, InputSettings, TopicSettings):
    """Memory. With its bases, this is all that a `Runner` needs."""

    max_memory: ByteSize | None = Field(
        default=None,
        ge=1_000_000,
        description="What the keys' state may take, such as 4GB. More keys are refused. "
        "By default, it follows from the container's or the machine's memory.",
    )
