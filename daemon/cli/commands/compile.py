"""Compile the scoring code now, so that the first start after an install does not wait for it."""

from contextlib import closing

from pydantic import BaseModel

lazy from oddwatch.connectors.input_settings import InputSettings
lazy from oddwatch.connectors.memory import MemoryLog
lazy from oddwatch.daemon.alerts.terminal import make_console
lazy from oddwatch.daemon.demo.plant import Plant
lazy from oddwatch.daemon.demo.simulator import Fault, Fleet
lazy from oddwatch.daemon.pipeline.stages.assemble import Assemble
lazy from oddwatch.daemon.service.compiler import announcing
lazy from oddwatch.daemon.service.logs import setup_logging
lazy from oddwatch.daemon.settings.service import LogSettings
lazy from oddwatch.models.stream.defaults import HOUR


class Settings(BaseModel):
    pass


def main(settings: Settings) -> int:
    setup_logging(LogSettings.model_validate({"log_level": "error"}))
    console = make_console()
    # numba compiles a function at its first call, so this takes records down every path.
    with announcing(console.print), console.status("Trying rows, pairs, rules and tags"):
        for feeds in ["rows"], ["first", "second"]:
            faults = [Fault("step", 0, 400, 99, size=30)]
            fleet = Fleet(2, faults=faults, paired=len(feeds) == 2, period=HOUR // 6)
            with closing(Plant(MemoryLog(), fleet, feeds, lambda _: None, rule=[{}])) as plant:
                plant.advance(600)
                plant.runner.pipeline.finish()
        Assemble(InputSettings(tag="tag")).process(Fleet(2).next(1))
    return 0
