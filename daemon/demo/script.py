"""What goes wrong in the demo, and whether it was caught."""

import random
from collections.abc import Sequence
from datetime import timedelta
from itertools import cycle

from rich.console import Console
from rich.table import Table

from oddwatch.daemon.alerts.schema import Alert, micros
from oddwatch.daemon.alerts.terminal import plain
from oddwatch.daemon.demo.simulator import Fault, Fleet
from oddwatch.daemon.settings.durations import format_duration

HEALTHY_STEPS, STEPS = 1200, 2880
PAIRED_PUMPS = 4

PUMP_FAULTS = (
    Fault("step", key=3, start=1300, length=500, channel=5, size=8),
    Fault("spike", key=0, start=1480, length=2, channel=1, size=12),
    Fault("silence", key=5, start=1600, length=900),
    Fault("decoupling", key=1, start=1850, length=400, channel=0),
    Fault("stuck", key=4, start=2100, length=400, channel=4),
)
PAIR_FAULTS = (Fault("crossed", key=1, start=2100, length=450),)

FIRST_FAULT, FAULT_EVERY = 30, 240  # steps, of a fleet that runs until it is stopped


class RecurringFaults:
    """The pumps' faults over and over, from some step on, each in any pump."""

    def __init__(self, fleet: Fleet, seed: int, step: int) -> None:
        self._fleet, self._choose, self._due = fleet, random.Random(seed), step + FIRST_FAULT
        self._faults = cycle(PUMP_FAULTS)

    def inject(self, console: Console) -> None:
        """Start the next, if it is due."""
        fleet = self._fleet
        if fleet.step >= self._due:
            self._due += FAULT_EVERY
            key = self._choose.randrange(len(fleet.keys))
            fault = next(self._faults)._replace(key=key, start=fleet.step)
            fleet.faults = [*(f for f in fleet.faults if f.start + f.length > fleet.step), fault]
            console.print(f"For {fault.length}s, {describe(fleet, fault)}")


def describe(fleet: Fleet, fault: Fault) -> str:
    keys = " and ".join(fleet.keys[key] for key in fault.keys)
    channel = fleet.channels[fault.channel]
    what = {
        "step": f"{channel} shifts and stays there",
        "spike": f"{channel} spikes",
        "decoupling": f"{channel} stays in range but parts from the rest",
        "stuck": f"{channel} freezes",
        "silence": "stops reporting",
        "crossed": "their second feeds are cross-wired",
    }
    return f"{keys}: {what[fault.kind]}"


def print_scorecard(console: Console, fleets: Sequence[Fleet], alerts: Sequence[Alert]) -> None:
    """A fault is caught if each of its keys opened an incident while it lasted, or just after."""
    opened = [alert for alert in alerts if alert.status == "open"]
    table = Table("Injected fault", "Result", "As", "After", box=None, pad_edge=False)
    explained, caught = set(), 0
    for fleet in fleets:
        for fault in fleet.faults:
            start, end = fleet.time_of(fault.start), fleet.time_of(fault.start + fault.length + 30)
            keys = {fleet.keys[key] for key in fault.keys}
            found = [a for a in opened if a.key in keys and start <= micros(a.time) <= end]
            explained |= {alert.incident for alert in found}
            if {alert.key for alert in found} != keys:
                table.add_row(describe(fleet, fault), plain("missed", "red"))
                continue
            caught += 1
            delay = timedelta(microseconds=min(micros(alert.time) for alert in found) - start)
            kinds = ", ".join(dict.fromkeys(alert.kind for alert in found))
            result = plain("caught", "green")
            table.add_row(describe(fleet, fault), result, kinds, format_duration(delay))
    false_alarms = sum(alert.incident not in explained for alert in opened)
    missed = table.row_count - caught
    console.print()
    console.print(table)
    console.print(
        f"\nCaught {caught} of {table.row_count} faults and missed {missed}. "
        f"False alarms: {false_alarms}.",
        style="bold",
    )
