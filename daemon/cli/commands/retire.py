"""Forget a key and all that was learned about it, and resolve its incidents."""

from functools import partial

from oddwatch.daemon.cli.verdicts import ControlSettings, give

POSITIONAL = ("keys",)
Settings = ControlSettings
main = partial(give, "retire")
