"""`oddwatch run` as a process of its own."""

import signal
import subprocess
import sys
import tempfile
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.broker import free_port
from tests.waiting import until

ODDWATCH = [sys.executable, "-c", "import sys, oddwatch.daemon.cli as c; sys.exit(c.main())"]

QUICK_TAKEOVER = [
    "--kafka-property=session.timeout.ms=1000",
    "--kafka-property=heartbeat.interval.ms=200",
]
"""Kafka notices a death in 1 s, not 6. The broker needs `group.min.session.timeout.ms=1000`."""


class Daemon:
    def __init__(self, bootstrap, topic, *flags, command="run"):
        self._port = free_port()
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115 (closed in `close`)
        where = ["--bootstrap", bootstrap, "--topic", topic, "--metrics-port", str(self._port)]
        self.process = subprocess.Popen([*ODDWATCH, command, *where, *flags], stderr=self._output)

    @property
    def output(self):
        self._output.seek(0)
        return self._output.read()

    def count(self, name, **labels):
        """A metric, or 0 while it is not yet served."""
        assert self.process.poll() is None, self.output
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self._port}/metrics") as answer:
                families = list(text_string_to_metric_families(answer.read().decode()))
        except OSError:
            return 0
        samples = (sample for family in families for sample in family.samples)
        wanted = (f"oddwatch_{name}", labels)
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == wanted)

    def ready(self):
        until(lambda: self.count("phase", phase="running"), seconds=300, pause=0.1)
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(90) == 0, self.output

    def close(self):
        """kill -9."""
        self.process.kill()
        self.process.wait()
        self._output.close()
