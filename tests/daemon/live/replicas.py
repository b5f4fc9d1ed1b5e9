"""Replicas inside the test's process, which spares each the import of torch."""

import threading

from oddwatch.daemon.live.runner import Runner
from tests.waiting import until


class Counted(Runner):
    def count(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"oddwatch_{name}", labels) or 0


class Stepped(Counted):
    """Moves only when the test steps it. `close` is a crash: it commits nothing."""

    def settle(self):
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
