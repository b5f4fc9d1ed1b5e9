"""A command's flags and help, generated from its `Settings` model.

pydantic-settings' CLI source cannot do this, as it reads a list's value as JSON. Version 2.17 cuts
`--ignore "Flow, total"` in two, and refuses `--ignore "[ab]*"` and `--kafka-property NAME=a,b`.
"""

import argparse
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.settings.durations import format_duration
from oddwatch.daemon.settings.loading import container, fields_of, flag, plain_type
from oddwatch.daemon.settings.spelling import suggest

_PLACEHOLDERS = {int: "N", float: "X", timedelta: "DURATION", Path: "FILE"}
_EPILOG = """\
A setting such as --max-keys is also the variable ODDWATCH_MAX_KEYS, and max_keys
in the --config file. A flag wins over a variable, and a variable over the file."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def positional(command: ModuleType) -> Sequence[str]:
    return getattr(command, "POSITIONAL", ())


def parse(name: str, command: ModuleType, arguments: Sequence[str]) -> dict[str, Any]:
    """The settings that the arguments give, still as text, and `config` if it is among them."""
    parser = _parser(name, command)
    flags, extra = parser.parse_known_args(arguments)
    # Only a flag's name is repeated: what follows it may be a password.
    for word in extra:
        if word.startswith("--"):
            typed = word[2:].split("=")[0]
            names = {"config", *fields_of(command.Settings)} - {*positional(command)}
            raise UserError(f"{name} has no flag --{typed}{suggest(typed, names, flag)}")
    if extra:
        parser.error("too many arguments")
    return {setting: value for setting, value in vars(flags).items() if value not in (None, [])}


def _parser(name: str, command: ModuleType) -> _Parser:
    parser = _Parser(
        prog=f"oddwatch {name}",
        description=command.__doc__,
        epilog=_EPILOG,
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 32),
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings.")
    left, usage = fields_of(command.Settings), ["%(prog)s"]
    for setting in positional(command):
        field = left.pop(setting)
        counts = (("?", None), ("*", "+"))[container(field) is list]
        count = counts[field.is_required()]
        parser.add_argument(setting, metavar=setting.upper(), nargs=count, help=_help(field))
        word = setting.upper() + ("..." if container(field) else "")
        usage.append(word if field.is_required() else f"[{word}]")
    usage += [f"{flag(s)} {s.upper()}" for s, field in left.items() if field.is_required()]
    parser.usage = " ".join([*usage, "[options]"])

    # Each model that the command inherits from is one section of the help.
    for model in reversed(command.Settings.__mro__):
        if not issubclass(model, BaseModel) or model is BaseModel:
            continue
        title = (model.__doc__ or "").strip().split(".")[0]
        group = parser if model is command.Settings else parser.add_argument_group(title)
        for setting in filter(left.__contains__, fields_of(model)):
            group.add_argument(flag(setting), dest=setting, **_option(left.pop(setting)))
    return parser


def _option(field: FieldInfo) -> dict[str, Any]:
    kind = plain_type(field.annotation)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction, "help": _help(field)}
    placeholder = _PLACEHOLDERS.get(kind, "TEXT")
    if get_origin(kind) is Literal:
        placeholder = "{" + ",".join(map(str, get_args(kind))) + "}"
    elif container(field) is dict:
        placeholder = "NAME=VALUE"
    action = "append" if container(field) else "store"
    return {"action": action, "metavar": placeholder, "help": _help(field)}


def _help(field: FieldInfo) -> str:
    text, default = field.description or "", field.default
    if isinstance(default, timedelta):
        default = format_duration(default)
    if type(default) in (str, int, float) and default != "":
        text += f" [default: {default}]"
    return text.replace("%", "%%")
