"""Show each key's health, its state and its open incidents. The least healthy come first."""

import time
from collections import Counter

from pydantic import Field
lazy import msgspec
lazy from rich.table import Table

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.durations import format_duration
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.settings.patterns import KeyFilter
lazy from oddwatch.connectors.batch import SECOND
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.alerts.schema import moment
lazy from oddwatch.daemon.alerts.terminal import make_console, plain
lazy from oddwatch.daemon.live.status.read import read_status
lazy from oddwatch.daemon.pipeline.stats import OpenIncident

POSITIONAL = ("keys",)


class Settings(KeyFilter, GroupSettings, KafkaSettings):
    raw: bool = Field(default=False, description="Print JSON, one key a line.")


def main(settings: Settings) -> int:
    with connect(settings) as log:
        fleet = read_status(log, settings.names.status).fleet()
    keys = [each for name, each in fleet.keys.items() if settings.matches(name)]
    if settings.raw:
        for health, status, incidents in keys:
            more = {"health": health, "incidents": [each._asdict() for each in incidents]}
            print(msgspec.json.encode(status._asdict() | more).decode())
        return 0

    table = Table("key", "health", "state", "records", "last record (UTC)", "incidents", box=None)
    table.columns[0].overflow = "fold"
    table.columns[1].justify = table.columns[3].justify = "right"
    for health, status, incidents in keys:
        state = f"warming {status.warmed:.0%}" if status.state == "warming" else status.state
        state += ", learning" if status.learning and state == "healthy" else ""
        cells = (
            *(status.key, "-" if health is None else str(health), state),
            *(f"{status.records:,}", _when(status.last_time), "; ".join(map(_describe, incidents))),
        )
        style = "yellow" if status.state in ("incident", "late") else ""
        table.add_row(*map(plain, cells), style=style)
    console = make_console()
    if not console.is_terminal:
        console.width = 1000
    if keys:
        console.print(table)
    for incident in fleet.feeds:
        console.print(plain(f"The whole feed: {_describe(incident)}", "yellow"))
    counts = Counter(each.status.state for each in keys)
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    console.print(f"Keys: {tally or 'none'}.")
    now = round(time.time() * SECOND)
    if stale := fleet.staleness(now):
        console.print(plain(stale, "red"))
    else:
        console.print(plain(f"Reported {format_duration(fleet.age(now))} ago.", "dim"))
    return 0


def _when(time: int) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M:%S}"


def _describe(incident: OpenIncident) -> str:
    where = f" in {incident.channel}" if incident.channel else ""
    return f"{incident.severity} {incident.kind}{where} since {_when(incident.started)}"
