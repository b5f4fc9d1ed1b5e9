"""Hand what `replay --save` learned to a running or future detector.

oddwatch load models.zip --topic pumps
oddwatch load models.zip --topic pumps --copy pump-7=pump-8
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import Field

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.settings.spelling import suggest
lazy from oddwatch.connectors.codecs.limits import MAX_NAME
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.alerts.terminal import printable
lazy from oddwatch.daemon.live.models.archive import ModelFile
lazy from oddwatch.daemon.live.models.topic import send_models
lazy from oddwatch.daemon.live.status.read import read_status

POSITIONAL = ("file",)


class Settings(GroupSettings, KafkaSettings):
    file: Path = Field(description="From `oddwatch replay --save`.")
    copies: list[str] = Field(
        default=[],
        alias="copy",
        description="FROM=TO: start the key TO from the model of FROM, and load nothing else.",
    )
    yes: bool = Field(default=False, description="Replace keys that the detector already has.")


def main(settings: Settings) -> int:
    names = settings.names
    with settings.file.open("rb") as stream:
        models = ModelFile(stream, settings.file)
        sources = _copies(settings.copies, models.incidents) or {k: k for k in models.incidents}
        with connect(settings) as log:
            started = log.partitions(names.status) > 0
            known = read_status(log, names.status).fleet().keys if started else {}
            live = sorted(sources.keys() & known.keys())
            if live and not settings.yes:
                raise UserError(
                    f"the detector already has {_some(live)}; "
                    "add --yes to replace what it has learned"
                )
            packed = ((key, models.packed(source)) for key, source in sources.items())
            send_models(log, names.models, packed, replace=settings.yes)

    lines = [f"Sent {_some(list(sources))}. Each model takes effect at its key's next record."]
    if not started:
        lines.append(f"No detector has run as {names.group} yet. The models wait for it.")
    if troubled := sorted({key for key in sources.values() if models.incidents[key]}):
        fate = "Copies take that state as normal" if settings.copies else "Those incidents go on"
        lines.append(f"The history ended with an incident open in {_some(troubled)}. {fate}.")
    print(*map(printable, lines), sep="\n")
    return 0


def _copies(words: Sequence[str], keys: Collection[str]) -> dict[str, str]:
    """By new key, the key that it is copied from. Either may have an `=` in it."""
    sources: dict[str, str] = {}
    for word in words:
        splits = [(word[:at], word[at + 1 :]) for at in range(len(word) - 1) if word[at] == "="]
        if not splits:
            raise UserError("--copy should be FROM=TO, as in --copy pump-7=pump-8")
        source, target = next((pair for pair in splits[::-1] if pair[0] in keys), splits[0])
        if source not in keys:
            raise UserError(f"--copy: the file has no key {source}{suggest(source, keys)}")
        if len(target) > MAX_NAME:
            raise UserError(f"--copy: a key has at most {MAX_NAME} characters")
        if sources.setdefault(target, source) != source:
            raise UserError(f"--copy: {target} cannot be a copy of two keys")
    return sources


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys) if len(keys) <= 5 else f"{len(keys):,} keys, such as {keys[0]}"
