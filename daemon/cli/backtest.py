"""A whole replay or drill: what it prints, and the files that it was asked for."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import msgspec
from rich.console import Console

from oddwatch.connectors.errors import UserError
from oddwatch.connectors.input_settings import DEFAULT_STEP
from oddwatch.connectors.numbering import Numbering
from oddwatch.daemon.alerts.terminal import make_console
from oddwatch.daemon.cli.budget import fit_budget
from oddwatch.daemon.cli.passes import opened, progress
from oddwatch.daemon.cli.paths import create, replacing
from oddwatch.daemon.live.models.archive import Model, write_models
from oddwatch.daemon.pipeline.pipeline import Outcome
from oddwatch.daemon.replay.drill.output import as_json, print_drill
from oddwatch.daemon.replay.drill.run import Drill, drill
from oddwatch.daemon.replay.history import History
from oddwatch.daemon.replay.labels import Labels
from oddwatch.daemon.replay.pool import PipelinePool
from oddwatch.daemon.replay.results import Figure, Results
from oddwatch.daemon.replay.rows import ScoredRows, Sink, SpooledRows, StreamedRows
from oddwatch.daemon.replay.run import Listener, run
from oddwatch.daemon.replay.scores import ScoresWriter
from oddwatch.daemon.replay.terminal import MOST_ALERTS, alert_printer, print_summary, progress_bar
from oddwatch.daemon.settings.replay import STANDARD, DrillSettings, HistorySettings, ReplaySettings
from oddwatch.daemon.web.report.page import write_report
from oddwatch.daemon.web.report.recording import Recording


def replay_file(settings: ReplaySettings) -> None:
    console = make_console(stderr=STANDARD in settings.outputs.values())
    advice: list[str] = []
    if settings.budget is not None:
        sensitivity, advice = fit_budget(settings, settings.budget, console)
        settings = settings.model_copy(update={"sensitivity": sensitivity})
    print_summary(console, *_replay(settings, settings.outputs, console, advice))


def drill_file(settings: DrillSettings) -> None:
    console = make_console(stderr=STANDARD in settings.outputs.values())
    with opened(settings) as (history, stack):
        if settings.report and history.progress is None:
            raise UserError("drill --report reads its input twice, so it needs a real file")
        with progress_bar(console) as show:
            found = drill(history, settings.sample_keys, show)
        if settings.json_file:
            create(settings.json_file, stack).write(as_json(found))
    if settings.report:
        _replay(settings, {"report": settings.report}, console, [], found)
    print_drill(console, found)


def _replay(
    settings: HistorySettings,
    paths: dict[str, Path],
    console: Console,
    advice: list[str],
    found: Drill | None = None,
) -> tuple[Results, list[Figure]]:
    # The input is opened first, so that a mistake in it empties no earlier output.
    with opened(settings) as (history, stack):
        outputs = {name: create(path, stack) for name, path in paths.items() if name != "save"}
        keys: Numbering[str] = Numbering()
        labels, recording = Labels(keys), Recording(_spool(stack))
        sinks: list[Sink] = [labels.add] if settings.label else []
        if "scores" in outputs:
            sinks.append(ScoresWriter(outputs["scores"], keys).add)
        rows = _scored_rows(history, keys, sinks, stack) if sinks else None
        listeners = [_alert_writer(outputs["alerts"])] if "alerts" in outputs else []
        listeners.append(recording.add)
        if not found:
            limit = None if history.progress is None else MOST_ALERTS
            listeners.append(alert_printer(console, limit))

        pool = PipelinePool(history.settings, history.feeds, explain="report" in outputs)
        stack.callback(pool.close)
        with progress(console, history, "Replaying") as advance:
            results = run(history, pool, [*listeners, advance], rows)

        results.notes += advice
        if path := paths.get("save"):
            with replacing(path) as out:
                write_models(out, _models(pool, results))
            results.notes.append(f"Keys saved for `oddwatch load {path}`: {len(pool.keys):,}.")
        evaluation = labels.evaluate(results) if settings.label else None
        if "report" in outputs:
            write_report(outputs["report"], results, recording, evaluation, found)
    return results, evaluation.figures if evaluation else []


def _models(pool: PipelinePool, results: Results) -> Iterator[Model]:
    still_open = defaultdict(list)
    for incident in results.incidents.values():
        if incident.is_open and incident.latest.kind != "silent":
            still_open[incident.latest.key].append(incident.latest)
    for key in sorted(pool.keys):
        if snapshot := pool.snapshot(key):
            yield Model(key, snapshot, still_open[key])


def _spool(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(TemporaryFile())


def _scored_rows(
    history: History, keys: Numbering[str], sinks: list[Sink], stack: ExitStack
) -> ScoredRows:
    settings = history.settings
    if not (settings.assembles or settings.pair or history.tables[0].reordered):
        return StreamedRows(keys, sinks)
    step = (settings.step or DEFAULT_STEP) // timedelta(microseconds=1)
    return SpooledRows(keys, sinks, _spool(stack), step if settings.assembles else 0)


def _alert_writer(out: IO[bytes]) -> Listener:
    encoder = msgspec.json.Encoder()

    def write(outcome: Outcome) -> None:
        out.write(encoder.encode_lines(outcome.alerts))
        out.flush()

    return write
