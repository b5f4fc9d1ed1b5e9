"""Watch a Kafka topic and publish alerts. More replicas with the same settings share the work."""

import gc
import signal
import sys

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.live import RunnerSettings
from oddwatch.daemon.settings.service import ServiceSettings
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.live.runner import Runner
lazy from oddwatch.daemon.service.compiler import beating
lazy from oddwatch.daemon.service.health import Health, serve
lazy from oddwatch.daemon.service.logs import setup_logging
lazy from oddwatch.daemon.service.metrics import Metrics


class Settings(ServiceSettings, RunnerSettings, KafkaSettings):
    pass


def main(settings: Settings) -> int:
    # Until there is something to commit, a clean stop is just to leave.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    setup_logging(settings)
    with connect(settings) as log:
        import oddwatch.models.trainer  # noqa: F401 (torch takes seconds: not in mid-stream)

        health, metrics = Health(), Metrics()
        with serve(settings, health, metrics.registry), beating(health.beat):
            runner = Runner(log, settings, health, metrics)
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: runner.stop())
            gc.freeze()
            runner.run()
    return 0
