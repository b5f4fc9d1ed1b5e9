"""The demo: two detectors, one of them on a pair of feeds, kept in step with a fast fleet."""

import secrets
import time
from contextlib import ExitStack, closing

from rich.console import Console

from oddwatch.connectors.batch import SECOND
from oddwatch.connectors.errors import UserError
from oddwatch.connectors.log import Log
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.alerts.terminal import plain, print_alert
from oddwatch.daemon.demo import script
from oddwatch.daemon.demo.plant import Plant
from oddwatch.daemon.demo.simulator import Fleet
from oddwatch.daemon.live.runner import Runner
from oddwatch.daemon.service.health import serve
from oddwatch.daemon.settings.demo import DemoSettings

STRIDE, TURN = 15, 0.2
"""Simulated seconds in a turn, and the real ones that it takes at least. A live detector looks for
silence once a real second, so the silent pump needs about ten of those."""


def show(log: Log, settings: DemoSettings, console: Console) -> None:
    start = (int(time.time()) - script.STEPS) * SECOND  # so that no record is from the future
    pumps = Fleet(settings.pumps, seed=settings.seed, faults=script.PUMP_FAULTS, start=start)
    boosters = Fleet(
        script.PAIRED_PUMPS,
        seed=settings.seed + 1,
        faults=script.PAIR_FAULTS,
        paired=True,
        start=start,
        name="booster",
    )
    alerts: list[Alert] = []

    def on_commit(committed: list[Alert]) -> None:
        alerts.extend(committed)
        for alert in committed:
            print_alert(console, alert)

    prefix = f"demo-{secrets.token_hex(3)}"
    feeds = {pumps: [f"{prefix}.pumps"], boosters: [f"{prefix}.process", f"{prefix}.condition"]}
    with ExitStack() as stack:
        plants = [
            stack.enter_context(closing(Plant(log, fleet, names, on_commit)))
            for fleet, names in feeds.items()
        ]
        console.print(
            f"{len(pumps.keys)} simulated pumps with {len(pumps.channels)} channels each, and "
            f"{len(boosters.keys)} boosters that report on two feeds. Time runs fast, and the "
            "detectors have default settings and no labels."
        )
        if settings.bootstrap:
            console.print(f"The topics on {settings.bootstrap} have {prefix} in their names.")
        console.print(f"Metrics: {_serve(settings, plants[0].runner, stack)}\n")
        _perform(plants, console)
    script.print_scorecard(console, list(feeds), alerts)
    if settings.bootstrap:
        console.print("The topics are left for you to read or delete.")
    console.print(
        "Now try your own history: oddwatch replay FILE --key COLUMN --report report.html"
    )


def _serve(settings: DemoSettings, runner: Runner, stack: ExitStack) -> str:
    """The address. A port that is taken is no reason to miss the demo."""
    try:
        port = stack.enter_context(serve(settings, runner.health, runner.metrics.registry))
    except UserError as error:
        return f"not served: {error}"
    return f"http://{settings.metrics_host}:{port}/metrics"


def _perform(plants: list[Plant], console: Console) -> None:
    with console.status(f"Learning from {script.HEALTHY_STEPS // 60} healthy minutes") as status:
        for plant in plants:
            plant.advance(script.HEALTHY_STEPS)
        for step in range(script.HEALTHY_STEPS, script.STEPS, STRIDE):
            next_turn = time.monotonic() + TURN
            for plant in plants:
                for fault in plant.fleet.faults:
                    if step <= fault.start < step + STRIDE:
                        console.print(plain(f">> {script.describe(plant.fleet, fault)}", "magenta"))
                plant.advance(STRIDE)
            incidents = sum(len(plant.runner.pipeline.open_incidents()) for plant in plants)
            status.update(
                f"Minute {step // 60} of {script.STEPS // 60}: "
                f"{sum(plant.read for plant in plants):,} records, {incidents} open"
            )
            time.sleep(max(0, next_turn - time.monotonic()))
