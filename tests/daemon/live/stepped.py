from oddwatch.daemon.live.runner import Runner


class Stepped(Runner):
    """A replica on the in-process log. `close` is a crash: it commits nothing."""

    def count(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"oddwatch_{name}", labels) or 0

    def settle(self):
        """Step until all that has been sent is committed."""
        calm = 0
        for _ in range(5000):
            self.step()
            calm = 0 if self.count("lag_records") or self.health.phase == "restoring" else calm + 1
            if calm == 4:
                return self
        raise AssertionError("the replica never caught up")
