"""Watch a simulated pump fleet, with injected faults, through the same code as `run`.

It needs no broker, and ends by itself with what it caught and missed.
"""

from contextlib import AbstractContextManager, nullcontext

from oddwatch.daemon.settings.demo import DemoSettings
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.connectors.log import Log
lazy from oddwatch.connectors.memory import MemoryLog
lazy from oddwatch.daemon.alerts.terminal import make_console
lazy from oddwatch.daemon.demo.produce import produce
lazy from oddwatch.daemon.demo.tour import tour
lazy from oddwatch.daemon.service.compiler import announcing
lazy from oddwatch.daemon.service.logs import setup_logging

Settings = DemoSettings


def main(settings: Settings) -> int:
    quiet = "log_level" not in settings.model_fields_set
    setup_logging(settings.model_copy(update={"log_level": "warning"}) if quiet else settings)
    console = make_console()
    memory = MemoryLog()

    def opened() -> AbstractContextManager[Log]:
        return connect(settings) if settings.bootstrap else nullcontext(memory)

    if settings.produce:
        with opened() as log:
            produce(log, settings.produce, settings.pumps, settings.seed, console)
        return 0
    with console.status("Loading the libraries"):
        from oddwatch.daemon.demo.show import show
    with announcing(console.print):
        if settings.console:
            tour(opened, settings, console)
        else:
            with opened() as log:
                show(log, settings, console)
    return 0
