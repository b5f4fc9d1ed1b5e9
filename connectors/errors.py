"""The error that a person can act on."""


class UserError(Exception):
    """A wrong setting, file or cluster. The command prints it as one line and exits with 2."""
