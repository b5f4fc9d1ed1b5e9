"""Forget what was normal for a key, or for one channel, and learn it afresh."""

from functools import partial

from oddwatch.daemon.cli.verdicts import VerdictSettings, give

POSITIONAL = ("keys",)
Settings = VerdictSettings
main = partial(give, "relearn")
