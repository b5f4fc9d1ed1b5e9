"""Send a detector's pages, and their resolutions, to people. A second replica is a spare."""

import signal
import sys
from contextlib import ExitStack
from threading import Event

from pydantic import Field

from oddwatch.connectors.kafka.settings import KafkaSettings
from oddwatch.daemon.settings.live import GroupSettings
from oddwatch.daemon.settings.notify import NotifySettings
from oddwatch.daemon.settings.service import ServiceSettings
lazy from oddwatch.connectors.kafka.connect import connect
lazy from oddwatch.daemon.notify import notifier
lazy from oddwatch.daemon.notify.metrics import Metrics
lazy from oddwatch.daemon.notify.worker import Worker
lazy from oddwatch.daemon.service.health import Health, serve
lazy from oddwatch.daemon.service.logs import setup_logging


class Settings(ServiceSettings, NotifySettings, GroupSettings, KafkaSettings):
    trial: bool = Field(
        default=False, description="Send each receiver one trial message, and exit. Needs no Kafka."
    )


def main(settings: Settings) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    setup_logging(settings)
    health, metrics, stopping = Health(), Metrics(), Event()
    jobs = notifier.jobs(settings, settings.names, metrics)
    if settings.trial:
        failures = [notifier.trial(job) for job in jobs]
        for job, failure in zip(jobs, failures, strict=True):
            print(f"{job.receiver.origin} ({job.receiver.name}): {failure or 'sent'}")
        return 2 if any(failures) else 0
    with ExitStack() as stack:
        # A connection each, as the clients are not all safe to share between threads.
        workers = [Worker(stack.enter_context(connect(settings)), job, stopping) for job in jobs]
        stack.enter_context(serve(settings, health, metrics.registry))
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopping.set())
        notifier.run(workers, health, stopping)
    return 0
