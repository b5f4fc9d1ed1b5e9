"""What a user knows of the plant: the `[[rule]]` tables of the settings file."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    StringConstraints,
    model_validator,
)

from oddwatch.daemon.settings.durations import parse_duration
from oddwatch.daemon.settings.spelling import suggest

_COMPARISON = re.compile(
    r"([^<>=]*[^<>=!\s])\s*(<=|>=|==|!=|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?|true|false)",
    re.IGNORECASE,
)
_LONGEST_COMPARISON = 1024


class Comparison(NamedTuple):
    channel: str
    operator: str
    value: float


def _comparison(given: object) -> Comparison | None:
    if given is None or isinstance(given, Comparison):
        return given
    if not (text := str(given).strip()):
        return None
    if len(text) > _LONGEST_COMPARISON or not (match := _COMPARISON.fullmatch(text)):
        raise ValueError('should compare one channel with one number, such as "speed_rpm > 100"')
    channel, operator, value = match.groups()
    return Comparison(channel, operator, float({"true": 1, "false": 0}.get(value.lower(), value)))


def listed(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]


def _duration(given: object) -> object:
    return given if given is None or isinstance(given, timedelta) else parse_duration(given)


Pattern = Annotated[str, StringConstraints(min_length=1, max_length=1024)]
Patterns = Annotated[tuple[Pattern, ...], BeforeValidator(listed)]
Number = Annotated[FiniteFloat, Field(strict=True)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_names(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"should be {cls.__doc__}")
        names = [field.alias or name for name, field in cls.model_fields.items()]
        for name in given:
            if name not in names:
                hint = suggest(name, names) or f"; there are {', '.join(names)}"
                raise ValueError(f"unknown setting {name}{hint}")
        return given


class Limit(_Table):
    """a table such as { above = 90, for = "1m" }"""

    above: Number | None = None
    below: Number | None = None
    length: Annotated[timedelta, BeforeValidator(_duration)] = Field(timedelta(0), alias="for")
    severity: Literal["info", "warning", "critical"] = "critical"

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.above is None and self.below is None and self.model_fields_set:
            raise ValueError("needs `above` or `below`")
        if self.above is not None and self.below is not None and self.below >= self.above:
            raise ValueError("`below` should be less than `above`, or every value is past one")
        return self


class Rule(_Table):
    """a table that starts with [[rule]]"""

    keys: Patterns = Field(default=("*",), min_length=1)
    ignore: Patterns = ()
    context: Patterns = ()
    angles: Patterns = ()
    missing_values: Annotated[tuple[Number, ...], BeforeValidator(listed)] = ()
    running_when: Annotated[Comparison | None, BeforeValidator(_comparison)] = None
    start_up: Annotated[timedelta | None, BeforeValidator(_duration)] = None
    sensitivity: Number | None = Field(default=None, ge=0.01, le=100)
    limits: dict[Pattern, Limit] = {}

    def overridden_by(self, later: Rule) -> Rule:
        """Each setting that the later rule names is its own. Limits go channel by channel."""
        given = {name: getattr(later, name) for name in later.model_fields_set}
        kept = {name: each for name, each in self.limits.items() if name not in later.limits}
        return self.model_copy(update=given | {"limits": kept | later.limits})
