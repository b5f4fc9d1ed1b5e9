"""Take back a key's last verdict."""

from functools import partial

from oddwatch.daemon.cli.verdicts import VerdictSettings, give

POSITIONAL = ("keys",)
Settings = VerdictSettings
main = partial(give, "undo")
