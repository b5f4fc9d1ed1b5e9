"""Watch a simulated pump fleet, with injected faults, through the same code as `run`.

It needs no broker, and ends by itself with what it caught and missed.
"""

from contextlib import nullcontext
from typing import Self

from pydantic import Field, model_validator

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.live.settings import Name
from oddwatch.daemon.service_settings import ServiceSettings


class Settings(ServiceSettings, KafkaSettings):
    bootstrap: str = Field("", description="Use these Kafka brokers, not a log in this process.")
    pumps: int = Field(24, ge=6, le=2000, description="How many pumps to simulate.")
    seed: int = Field(0, ge=0, description="Another seed gives other pumps and other readings.")
    produce: Name | None = Field(
        None, description="Only send the fleet to this topic, in real time, until stopped."
    )

    @model_validator(mode="after")
    def _has_somewhere_to_produce(self) -> Self:
        if self.produce and not self.bootstrap:
            raise ValueError("--produce needs --bootstrap")
        return self


def main(settings: Settings) -> int:
    from oddwatch.connectors.kafka.connect import connect
    from oddwatch.connectors.memory import MemoryLog
    from oddwatch.daemon.logs import setup_logging
    from oddwatch.daemon.terminal import make_console

    quiet = "log_level" not in settings.model_fields_set
    setup_logging(settings.model_copy(update={"log_level": "warning"}) if quiet else settings)
    console = make_console()
    with connect(settings) if settings.bootstrap else nullcontext(MemoryLog()) as log:
        if settings.produce:
            from oddwatch.daemon.demo.produce import produce

            produce(log, settings.produce, settings.pumps, settings.seed, console)
        else:
            with console.status("Loading the models"):
                from oddwatch.daemon.demo.show import show
            show(log, settings, console)
    return 0
