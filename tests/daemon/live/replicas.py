"""Replicas inside the test's process, which spares each the import of torch."""

import threading
import time

from oddwatch.daemon.live.clock import Clock
from oddwatch.daemon.live.runner import Runner
from tests.waiting import until


class Counted(Runner):
    def count(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"oddwatch_{name}", labels) or 0


class Stepped(Counted):
    """Moves only when the test steps it. `close` is a crash: it commits nothing."""

    stride = 2.0
    """Seconds a step, by the replica's clock. With two, every step commits and reports."""

    def __init__(self, log, settings, wall=time.time):
        self.elapsed = 0.0
        super().__init__(log, settings, clock=Clock(wall, lambda: self.elapsed, lambda _: None))

    def step(self):
        self.elapsed += self.stride
        super().step()

    def catch_up(self):
        """Step until all that has been sent is committed."""

        def calm():
            self.step()
            return self.health.phase in ("running", "unreadable") and not self.count("lag_records")

        until(lambda: all(calm() for _ in range(4)), pause=0)
        return self


class Threaded(Counted):
    def __enter__(self):
        self._thread = threading.Thread(target=self.run)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._thread.join()
