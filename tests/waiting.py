import time

from oddwatch.connectors.log import LogError


def until(check, seconds=60, pause=0.02):
    """The check's first true result. It may fail while Kafka is not ready."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except LogError:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
