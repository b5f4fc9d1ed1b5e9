"""Settings from flags, `ODDWATCH_*` variables and a TOML file, in that order of precedence."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.settings.durations import parse_duration
from oddwatch.daemon.settings.spelling import suggest

PREFIX = "ODDWATCH_"

# For a Service called oddwatch or oddwatch-metrics, Kubernetes sets variables such as
# ODDWATCH_SERVICE_HOST and ODDWATCH_METRICS_PORT=tcp://10.0.0.1:9464 in every pod.
_SETTING = re.compile(
    r"oddwatch_(?!config=|test_|(\w+_)?(service_(host=|port)|port=\w+://|port_\d+_(tcp|udp|sctp)))"
)


class Given(NamedTuple):
    value: Any
    origin: str  # how the user spelled the setting, for an error


def fields_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """The model's fields by the names that a user gives them."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain_type(annotation: Any) -> Any:
    """The annotation without `Annotated` and `| None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return plain_type(get_args(annotation)[0])
    return annotation


def container(field: FieldInfo) -> type | None:
    """`list` or `dict` if the setting takes several values."""
    origin = get_origin(plain_type(field.annotation))
    return list if origin in (list, tuple, set, frozenset) else dict if origin is dict else None


def load[Model: BaseModel](
    model: type[Model],
    flags: Mapping[str, Any],
    config: Path | None,
    known: Callable[[], Collection[str]],
    positional: Collection[str] = (),
    only_flags: Collection[str] = (),
) -> Model:
    """Gather and check one command's settings. No error repeats a value: it may be a secret.

    One file and one environment serve every command, so a name that `model` lacks is an error
    only if `known()` lacks it too. A `positional` setting comes from the command line alone,
    and so do `only_flags`.
    """
    fields = {name: field for name, field in fields_of(model).items() if name not in positional}
    given: dict[str, Given] = {}
    for source, spell in ((_from_file(config), str), (_from_environment(), _variable)):
        for name, entry in source.items():
            if name in fields and name not in only_flags:
                given[name] = entry
            elif name not in known():
                raise UserError(f"unknown setting {entry.origin}{suggest(name, known(), spell)}")
    for name, value in flags.items():
        given[name] = Given(value, name.upper() if name in positional else flag(name))
    try:
        return model.model_validate(
            {name: _shaped(entry, fields_of(model)[name]) for name, entry in given.items()}
        )
    except ValidationError as error:
        raise UserError("; ".join(_explain(e, given) for e in error.errors())) from None


def _variable(name: str) -> str:
    return PREFIX + name.upper()


def _from_environment() -> dict[str, Given]:
    return {
        name.lower().removeprefix(PREFIX.lower()): Given(value, name.upper())
        for name, value in os.environ.items()
        if value and _SETTING.match(f"{name}={value}".lower())
    }


def _from_file(path: Path | None) -> dict[str, Given]:
    if path is None:
        return {}
    if not path.is_file():
        raise UserError(f"there is no settings file {path}")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    return {name: Given(value, f"{name} in {path}") for name, value in table.items()}


def _shaped(entry: Given, field: FieldInfo) -> Any:
    """Turn text into the duration, list or table that the field wants."""
    try:
        if plain_type(field.annotation) is timedelta:
            return parse_duration(entry.value)
        return _several(entry, kind) if (kind := container(field)) else entry.value
    except ValueError as error:
        raise UserError(f"{entry.origin}: {error}") from None


def _several(entry: Given, kind: type) -> Any:
    value = entry.value
    if kind is list and isinstance(value, dict):
        raise ValueError("should be a list: a table in a list has double brackets, [[like.this]]")
    if isinstance(value, str) and not entry.origin.startswith(PREFIX):
        value = [value]
    elif isinstance(value, str):  # a variable has no other way to hold several
        is_json = value.startswith(("[", "{"))
        value = json.loads(value) if is_json else [part.strip() for part in value.split(",")]
    if kind is dict and isinstance(value, list):
        if not all("=" in str(pair) for pair in value):
            raise ValueError("should be NAME=VALUE")
        return dict(str(pair).split("=", 1) for pair in value)
    return value


def _explain(error: Mapping[str, Any], given: Mapping[str, Given]) -> str:
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not error["loc"]:
        return message
    name = str(error["loc"][0])
    if name in given:
        # In a list of tables, say which table and which of its settings.
        match error["loc"]:
            case (_, int(index), str(setting), *inner):
                path = ".".join([setting, *(each for each in inner if isinstance(each, str))])
                message = f"{path} of table {index + 1}: {message}"
            case (_, int(index)) if error["type"] == "value_error":
                message = f"table {index + 1}: {message}"
        return f"{given[name].origin}: {message}"
    if error["type"] == "missing":
        return f"{flag(name)} is required"
    return f"{flag(name)}: {message}"
