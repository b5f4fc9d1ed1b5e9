"""Send a file to a topic, as messages that `oddwatch run` reads with no settings."""

import sys
from contextlib import closing
from pathlib import Path

from pydantic import Field

from oddwatch.connectors.input_settings import InputSettings
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.live import Name
lazy from oddwatch.connectors.files.reader import open_table
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.alerts.terminal import printable
lazy from oddwatch.daemon.live import topics
lazy from oddwatch.daemon.live.encoding import to_records
lazy from oddwatch.daemon.pipeline.stages.assemble import Assemble

POSITIONAL = ("file",)


class Settings(InputSettings, KafkaSettings):
    file: Path = Field(description="CSV, JSON Lines or Parquet, or - for standard input.")
    topic: Name = Field(description="The topic to send to.")
    partitions: int = Field(
        default=6, ge=1, le=10_000, description="Of the topic, if it has to be created."
    )


def main(settings: Settings) -> int:
    with open_table(settings.file, settings) as table, connect(settings) as log:
        topics.create(log, settings.topic, settings.partitions)
        assemble = None
        if table.settings.assembles:
            assemble = Assemble(table.settings)
        sent, skipped, why = 0, 0, list[str]()
        with closing(log.writer()) as writer:
            for batch, _, rejects in table:
                rows = assemble.process(batch)[0] if assemble else batch
                writer.send(to_records(rows, [settings.topic], settings))
                sent, skipped = sent + len(rows), skipped + len(rejects)
                why += [
                    f"Skipped row {r.position + 1}: {r.detail}." for r in rejects[: 5 - len(why)]
                ]
            if assemble:
                rows = assemble.finish()
                writer.send(to_records(rows, [settings.topic], settings))
                sent += len(rows)
        for note in (*table.notes, *why):
            print(printable(note), file=sys.stderr)
    print(
        f"Sent {sent:,} records to {settings.topic}"
        + (f"; skipped {skipped:,}." if skipped else ".")
    )
    return 0
