"""Say that a key's incident is real: it is never learned, and stays open until it ends."""

from functools import partial

from oddwatch.daemon.cli.verdicts import VerdictSettings, give

POSITIONAL = ("keys",)
Settings = VerdictSettings
main = partial(give, "ack")
