"""Add a key's present behaviour to what is normal, and resolve its incidents."""

from functools import partial

from oddwatch.daemon.cli.verdicts import VerdictSettings, give

POSITIONAL = ("keys",)
Settings = VerdictSettings
main = partial(give, "accept")
