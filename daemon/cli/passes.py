"""What each pass of a backtest over its history needs."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager

from rich.console import Console

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.replay.history import History
from oddwatch.daemon.replay.run import Listener
from oddwatch.daemon.replay.terminal import progress_bar
from oddwatch.daemon.settings.replay import HistorySettings


@contextmanager
def opened(settings: HistorySettings) -> Iterator[tuple[History, ExitStack]]:
    try:
        with ExitStack() as stack:
            yield History(settings, stack), stack
    except BrokenExecutor:
        raise UserError("a worker was killed, perhaps for lack of memory: try --jobs 1") from None


@contextmanager
def progress(console: Console, history: History, title: str) -> Iterator[Listener]:
    with progress_bar(console) as show:
        yield lambda _: show(f"{title}, {history.done:,} rows", history.progress)
