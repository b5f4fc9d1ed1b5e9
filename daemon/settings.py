"""Settings from flags, `ODDWATCH_*` variables and a TOML file, in that order of precedence."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.spelling import suggest

PREFIX = "ODDWATCH_"

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"\d{1,9}(?:\.\d+)?"
_PART = rf"({_NUMBER}) ?(ms|[wdhms]) ?"

# For a Service called oddwatch or oddwatch-metrics, Kubernetes sets variables such as
# ODDWATCH_SERVICE_HOST and ODDWATCH_METRICS_PORT=tcp://10.0.0.1:9464 in every pod.
_NOT_A_SETTING = re.compile(
    r"oddwatch_(config=|test_|(\w+_)?(service_(host=|port)|port=\w+://|port_\d+_(tcp|udp|sctp)))"
)

Model = TypeVar("Model", bound=BaseModel)


def parse_duration(value: object) -> timedelta:
    """Read "90s", "2h" or "1h30m". A bare number is seconds."""
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not re.fullmatch(f"(?:{_PART}){{1,6}}", text):
        raise ValueError("should be a duration such as 500ms, 90s, 15m, 2h or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if seconds > 100 * 365 * _SECONDS["d"]:
        raise ValueError("should be at most 100 years")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """The two largest units, as in "1h30m"."""
    left = duration // timedelta(milliseconds=1)
    parts: list[str] = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, round(_SECONDS[unit] * 1000))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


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


def load(
    model: type[Model],
    flags: Mapping[str, Any],
    config: Path | None,
    known: Callable[[], Collection[str]],
    positional: Collection[str] = (),
) -> Model:
    """Gather and check one command's settings. No error repeats a value: it may be a secret.

    One file and one environment serve every command, so a name that `model` lacks is an error
    only if `known()` lacks it too. A `positional` setting comes from the command line alone.
    """
    fields = {name: field for name, field in fields_of(model).items() if name not in positional}
    given: dict[str, Given] = {}
    for source, spell in ((_from_file(config), str), (_from_environment(), _variable)):
        for name, entry in source.items():
            if name in fields:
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
    from pydantic_settings import BaseSettings, EnvSettingsSource  # too slow for --help

    variables = EnvSettingsSource(BaseSettings, env_ignore_empty=True).env_vars
    return {
        name.removeprefix(PREFIX.lower()): Given(value, name.upper())
        for name, value in variables.items()
        if name.startswith(PREFIX.lower()) and not _NOT_A_SETTING.match(f"{name}={value}")
    }


def _from_file(path: Path | None) -> dict[str, Given]:
    from pydantic_settings import BaseSettings, TomlConfigSettingsSource

    if path is None:
        return {}
    if not path.is_file():
        raise UserError(f"there is no settings file {path}")
    try:
        table = TomlConfigSettingsSource(BaseSettings, path).toml_data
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
        return f"{given[name].origin}: {message}"
    if error["type"] == "missing":
        return f"{flag(name)} is required"
    return f"{flag(name)}: {message}"
