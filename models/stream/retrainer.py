"""Runs retrains on a background thread, gathered into stacks."""

import logging
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from oddwatch.models.stream.state import Model
from oddwatch.models.stream.training import Job, stack_key, stack_size, train
from oddwatch.models.stream.tuning import Tuning

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Retrain:
    """A job and, in time, its model: None if the retrain failed."""

    job: Job
    model: Future[Model | None] = field(default_factory=Future)


@dataclass
class Totals:
    retrains: int = 0
    failures: int = 0
    seconds: float = 0.0
    rows: int = 0
    trimmed: int = 0


class Retrainer:
    """When a job is trained, and beside which others, changes nothing in its model."""

    def __init__(self, tuning: Tuning, device: str) -> None:
        self.totals = Totals()
        self.tuning, self.constants, self._device = tuning, tuning.record()[0], device
        self._waiting: dict[tuple[int, int, bool], list[Retrain]] = {}
        self._lock = threading.Lock()
        self._thread_ids = ids = list[int]()
        self._thread = ThreadPoolExecutor(
            1, "retrainer", lambda: ids.append(threading.get_native_id())
        )
        self._started = False

    @property
    def backlog(self) -> int:
        with self._lock:
            return sum(map(len, self._waiting.values()))

    def request(self, job: Job) -> Retrain:
        """Queue the job. It waits for a full stack, or for `start`."""
        retrain = Retrain(job)
        with self._lock:
            self._waiting.setdefault(stack_key(job), []).append(retrain)
        return retrain

    def start(self) -> None:
        """Start on everything that waits. Does not block."""
        self._started = True
        with self._lock:
            for key in self._waiting:
                self._thread.submit(self._drain, key)

    def result(self, retrain: Retrain) -> Model | None:
        """Blocks until the job is trained. Before any `start`, it trains on the caller's thread."""
        # Two threads that both trained would mostly hand the interpreter back and forth.
        if not self._started:
            self._drain(stack_key(retrain.job))
        elif not retrain.model.done():
            self.start()
        return retrain.model.result()

    def close(self) -> None:
        """Drop what waits. Blocks until the thread has ended, so that it is safe to fork."""
        with self._lock:
            self._waiting.clear()
        self._thread.shutdown(cancel_futures=True)
        # A joined thread still frees MKL's buffers under a lock, which a fork would hold for ever.
        while any(os.path.exists(f"/proc/self/task/{each}") for each in self._thread_ids):
            time.sleep(0.001)
        self._thread_ids.clear()

    def _drain(self, key: tuple[int, int, bool]) -> None:
        while self._train_next(key):
            pass

    def _train_next(self, key: tuple[int, int, bool]) -> bool:
        with self._lock:
            queue = self._waiting.pop(key, None)
            if not queue:
                return False
            size = stack_size(queue[0].job)
            if len(queue) > size:
                self._waiting[key] = queue[size:]
        stack = [
            retrain for retrain in queue[:size] if retrain.model.set_running_or_notify_cancel()
        ]
        if stack:
            self._train(stack)
        return True

    def _train(self, stack: list[Retrain]) -> None:
        began = time.perf_counter()
        try:
            jobs = [retrain.job for retrain in stack]
            results = train(jobs, self.tuning, self.constants, self._device)
        except Exception:
            if len(stack) > 1:  # one bad job must not cost the others their models
                for retrain in stack:
                    self._train([retrain])
                return
            _log.exception("A retrain failed, so the old model stays.")
            results = [None]
        with self._lock:
            self.totals.seconds += time.perf_counter() - began
            self.totals.retrains += len(stack)
            self.totals.failures += results.count(None)
            for result in filter(None, results):
                self.totals.rows += result.rows
                self.totals.trimmed += result.trimmed
        for retrain, result in zip(stack, results, strict=True):
            retrain.model.set_result(result.model if result else None)
