"""`demo --console`: the demo's pumps in the console, fast at first and then in real time."""

import secrets
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from rich.console import Console

from oddwatch.connectors.batch import SECOND
from oddwatch.connectors.log import Log, partitions_of
from oddwatch.connectors.memory import MemoryLog
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.alerts.terminal import print_alert
from oddwatch.daemon.demo import script
from oddwatch.daemon.demo.plant import Plant
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.settings.demo import DemoSettings
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.web.console.serve import serve_console

STRIDE = 10
"""Steps between reports, and so between the points of a chart, while time runs fast."""

LAST_FAULT_AGE = 150
"""Steps. Real time begins while the script's last faults are still there to be seen."""

HOT_BEARING = Fault("step", key=2, start=0, length=1 << 30, channel=6, size=9)
"""It never ends, so that there is always something to look into, and to give a verdict on."""


def tour(
    connect: Callable[[], AbstractContextManager[Log]],
    settings: DemoSettings,
    console: Console,
    stride: int = STRIDE,
) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    past = max(fault.start for fault in script.PUMP_FAULTS) + LAST_FAULT_AGE
    start = (int(time.time()) - past) * SECOND
    faults = *script.PUMP_FAULTS, HOT_BEARING._replace(start=past - 4 * LAST_FAULT_AGE)
    fleet = Fleet(settings.pumps, seed=settings.seed, faults=faults, start=start)
    topic = f"demo-{secrets.token_hex(3)}.pumps"
    names = GroupSettings(topic=topic).names

    def on_commit(alerts: list[Alert]) -> None:
        for alert in alerts:
            print_alert(console, alert)

    with (
        connect() as log,
        closing(Plant(log, fleet, [topic], on_commit, hurried=True)) as plant,
        serve_console(connect, names, settings, plant.now) as url,
    ):
        console.print(f"{settings.pumps} simulated pumps are at {url} until Ctrl-C.")
        with console.status("Running through their history"):
            plant.advance(script.HEALTHY_STEPS)
            while fleet.step < past:
                plant.advance(stride)
        console.print("Now in real time, with a new fault every few minutes.")
        recurring = script.RecurringFaults(fleet, settings.seed, past)
        while True:
            recurring.inject(console)
            plant.advance(min(stride, max(1, int(time.time() - plant.now()))))
            if isinstance(log, MemoryLog):  # which would otherwise keep every message
                log.clean()
                for at, offset in log.committed(names.group, partitions_of(log, topic)).items():
                    log.truncate(at, offset)
            time.sleep(max(0, plant.now() + 1 - time.time()))
