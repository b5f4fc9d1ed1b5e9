"""A fleet's keys shared out among processes, with the results that one pipeline would give.

A key's results depend on its own records alone, so any process can score it. Only silence and the
limit on keys need the whole fleet: a pipeline that hears every row, but scores none, looks after
those.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddwatch.connectors.batch import Batch
from oddwatch.connectors.numbering import Numbering
from oddwatch.daemon.alerts.schema import Alert
from oddwatch.daemon.pipeline.build import build_pipeline
from oddwatch.daemon.pipeline.pipeline import Outcome, Pipeline
from oddwatch.daemon.pipeline.rules.book import unmatched
from oddwatch.daemon.pipeline.stages.stage import SetBack, Snapshot, Stage, Timing

AHEAD_BYTES = 128 << 20
"""Rows sent and not yet scored. In a file sorted by key, the next key's rows may be this far on."""

_pipeline: Pipeline  # in a worker


def processes(count: int, prepare: Callable[[], object] = bool) -> ProcessPoolExecutor:
    """Workers that each call `prepare`, and that end with this process however it ends."""
    # A fork inherits torch and the compiled code, which take seconds and 300 MB to load again.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    return ProcessPoolExecutor(count, context, _start_worker, (prepare,))


def _start_worker(prepare: Callable[[], object]) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=follow_parent, daemon=True).start()
    prepare()


class _Discard(Stage):
    """Lets no row through. Times are judged with the tolerance of the stages that it stands for."""

    name = "discard"

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.step, self.lateness = (stages[0].step, stages[0].lateness) if stages else (1, 0)

    def process(self, batch: Batch, timing: Timing | None = None) -> tuple[Batch, Timing]:
        return Batch.empty(), np.zeros(0, np.int8)

    def set_back(self, clocks: Sequence[SetBack]) -> Batch:
        return Batch.empty()

    def finish(self) -> Batch:
        return Batch.empty()

    def snapshot(self, key: str) -> None: ...

    def restore(self, key: str, snapshot: Snapshot) -> None: ...

    def drop(self, keys: Iterable[str]) -> None: ...


class PipelinePool:
    """Starts in this process, so that a short history pays for no other. See `spread`."""

    def __init__(self, settings: Any, feeds: tuple[str, ...], explain: bool = False) -> None:
        self._build = partial(build_pipeline, settings, feeds, explain)
        self._local, self._rules = self._build(), settings.rule
        self._silence = Pipeline(settings, [_Discard(self._local.stages)], feeds=feeds)
        self._workers: dict[int, ProcessPoolExecutor] = {}
        self._jobs = 1
        self.keys: Numbering[str] = Numbering()
        """Those that were admitted, in the order of their first rows."""

    def spread(self, jobs: int) -> None:
        """From here on use this many processes. Does nothing for one key, or a second time."""
        if self._jobs == 1 and jobs > 1 and len(self.keys) > 1:
            snapshots = {key: self._local.snapshot(key) for key in self.keys}
            self._local.close()  # no thread may be training when a worker is forked
            self._local.drop(self.keys)
            self._jobs = jobs
            for number in range(min(jobs, len(self.keys))):
                own = self.keys.names[number::jobs]
                self._add_worker(number, {key: snapshots.pop(key) for key in own})

    def process(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Outcome]]:
        """Each batch with its outcome. The alerts are in time order, and the rows in each key's."""
        waiting: deque[tuple[Batch, Callable[[], Outcome]]] = deque()
        for batch in batches:
            waiting.append((batch, self._start(batch)))
            ahead = AHEAD_BYTES if self._jobs > 1 else -1
            while (
                waiting and sum(each.values.nbytes + 40 * len(each) for each, _ in waiting) > ahead
            ):
                yield waiting[0][0], waiting.popleft()[1]()
        while waiting:
            yield waiting[0][0], waiting.popleft()[1]()

    def finish(self) -> Outcome:
        """Score what the stages still hold."""
        return _merged(self.each(Pipeline.finish), [])

    def each[T](self, function: Callable[..., T], *arguments: object) -> list[T]:
        """What the function gives for each pipeline that has scored rows."""
        futures = [self._submit(number, function, *arguments) for number in self._workers]
        return [function(self._local, *arguments), *(future.result() for future in futures)]

    def snapshot(self, key: str) -> Snapshot | None:
        """It holds no `silent` incident."""
        return self._submit(self.keys[key] % self._jobs, Pipeline.snapshot, key).result()

    def unmatched_rules(self) -> list[str]:
        return unmatched(self._rules, set().union(*self.each(Pipeline.matched)))

    def close(self) -> None:
        for worker in self._workers.values():
            worker.shutdown(cancel_futures=True)
        self._local.close()
        self._silence.close()

    def _start(self, batch: Batch) -> Callable[[], Outcome]:
        heard = self._silence.process(batch)
        silences, refused = heard.alerts + self._silence.tick(), heard.refused
        self._local.stats.refused.update(reason for _, reason in refused)

        admitted = np.ones(len(batch), bool)
        admitted[[row for row, _ in refused]] = False
        used = np.flatnonzero(np.bincount(batch.key[admitted]))
        number = np.full(len(batch.keys), -1)
        number[used] = self.keys.number(batch.keys[code] for code in used.tolist()) % self._jobs
        parts = []
        for worker in np.unique(number[used]).tolist() or [0]:
            rows = np.flatnonzero(number[batch.key] == worker)
            part = batch if len(rows) == len(batch) else batch.take(rows)
            parts.append((rows, self._submit(worker, _score, part)))
        return partial(_gather, parts, silences, refused)

    def _submit[T](self, number: int, function: Callable[..., T], *arguments: object) -> Future[T]:
        if self._jobs == 1:
            done: Future[T] = Future()
            done.set_result(function(self._local, *arguments))
            return done
        if number not in self._workers:
            self._add_worker(number, {})
        return self._workers[number].submit(_call, function, *arguments)

    def _add_worker(self, number: int, snapshots: dict[str, Snapshot | None]) -> None:
        self._workers[number] = processes(1, partial(_take_over, self._build, snapshots))
        self._workers[number].submit(bool)  # starts it, with its own copy of the snapshots
        snapshots.clear()


def _take_over(build: Callable[[], Pipeline], snapshots: dict[str, Snapshot | None]) -> None:
    global _pipeline
    _pipeline = build()
    for key in list(snapshots):
        if snapshot := snapshots.pop(key):
            _pipeline.restore(key, snapshot)


def _call[T](function: Callable[..., T], *arguments: object) -> T:
    return function(_pipeline, *arguments)


def _score(pipeline: Pipeline, batch: Batch) -> Outcome:
    outcome = pipeline.process(batch)
    if outcome.expected is not None:
        return outcome
    # Only the report reads the values, and they are most of what would be sent back.
    return outcome._replace(batch=replace(outcome.batch, values=outcome.batch.values[:, :0]))


def _gather(
    parts: list[tuple[NDArray[np.intp], Future[Outcome]]],
    silences: list[Alert],
    refused: list[tuple[int, str]],
) -> Outcome:
    for rows, future in parts:
        refused += [(int(rows[row]), reason) for row, reason in future.result().refused]
    outcome = _merged([future.result() for _, future in parts], silences)
    return outcome._replace(refused=sorted(refused))


def _merged(parts: list[Outcome], silences: list[Alert]) -> Outcome:
    outcome = Outcome.join(parts)
    alerts = sorted(silences + outcome.alerts, key=lambda alert: (alert.time, alert.key))
    return outcome._replace(alerts=alerts)
