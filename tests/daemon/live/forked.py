"""`oddwatch run` in a process of its own that starts at once, as a fork of a warm one."""

import json
import multiprocessing
import os
import sys
import tempfile
import urllib.error
import urllib.request

from oddwatch.daemon import cli
from tests.waiting import until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", __name__, "tests.daemon.live.warm_up"])


def _run(arguments, output):
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    sys.exit(cli.main(arguments))


class Forked:
    def __init__(self, bootstrap, topic, *flags):
        self._output = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 (closed in `close`)
        where = ["--bootstrap", bootstrap, "--topic", topic, "--metrics-port", "0"]
        arguments = ["run", *where, *flags]
        self._process = _FORKS.Process(target=_run, args=(arguments, self._output.name))
        self._process.start()
        self._port = None

    @property
    def output(self):
        self._output.seek(0)
        return self._output.read()

    @property
    def logs(self):
        lines = self.output.split("\n")[:-1]  # the last may be half written
        return [json.loads(line) for line in lines if line.startswith("{")]

    def check_alive(self):
        assert self._process.is_alive(), self.output

    def phase(self):
        self.check_alive()
        self._port = self._port or next((log["port"] for log in self.logs if "port" in log), None)
        if not self._port:
            return "starting"
        try:
            answer = urllib.request.urlopen(f"http://127.0.0.1:{self._port}/readyz")
        except urllib.error.HTTPError as unready:
            answer = unready
        with answer:
            return answer.read().decode().strip()

    def wait_for(self, *phases):
        until(lambda: self.phase() in phases, seconds=120, pause=0.04)

    def stop(self):
        self._process.terminate()
        self._process.join(90)
        assert self._process.exitcode == 0, self.output

    def kill(self):
        """kill -9."""
        self._process.kill()
        self._process.join()

    def close(self):
        self.kill()
        self._process.close()
        self._output.close()
