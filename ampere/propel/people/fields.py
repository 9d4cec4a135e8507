"""The fields of a form. Each checks a value, given as itself or as the text a person typed."""

import dataclasses
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter
from pydantic.dataclasses import dataclass

from ampere.errors import UsageError, describe

LAZY = ConfigDict(defer_build=True)


def convert(value: object, kind: Any, **bounds: Any) -> Any:
    return TypeAdapter(Annotated[kind, Field(**bounds)]).validate_python(value)


@dataclass(frozen=True, config=LAZY)
class Option:
    """Choosing an option that `needs_text` takes some text as well."""

    id: str
    label: str = ""
    enabled: bool = True
    needs_text: bool = False


def as_options(options: Sequence[Option | str]) -> list[Option]:
    return [Option(option) if isinstance(option, str) else option for option in options]


def select(
    value: object, options: Sequence[Option | str], least: int, most: int
) -> str | list[str]:
    """One id if `most` is 1, and otherwise a list."""
    known = [option.id for option in as_options(options) if option.enabled]
    if isinstance(value, str):
        value = [value] if value in known else [part.strip() for part in value.split(",") if part]
    if not isinstance(value, list | tuple) or any(chosen not in known for chosen in value):
        raise ValueError(f"choose from {', '.join(known)}")
    chosen = list(dict.fromkeys(value))
    if not least <= len(chosen) <= most:
        raise ValueError(f"choose {least}" if least == most else f"choose {least} to {most}")
    return "".join(chosen) if most == 1 else chosen


@dataclass(frozen=True, config=LAZY)
class _Field:
    name: str
    label: str = ""
    _: dataclasses.KW_ONLY
    required: bool = True
    # Left out when there is none, since a stored question must equal the one that resumes.
    default: Any = Field(default=None, exclude_if=lambda value: value is None)

    def __post_init__(self) -> None:
        try:
            if self.default is not None:
                self.check(self.default)
        except ValueError as error:
            raise UsageError(
                f"the default of {self.name} is not valid: {describe(error)}"
            ) from None

    def check(self, value: object) -> Any:
        """The value as the agent will get it. Raises `ValueError` if it is not valid."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, config=LAZY)
class TextField(_Field):
    """A form's field for text, which may have to match a regular expression."""

    min_length: int = 0
    max_length: int = 10_000
    pattern: str | None = None
    kind: Literal["text"] = "text"
    hint: str = Field(default="", exclude_if=lambda hint: not hint)  # the pattern, in words

    def check(self, value: object) -> str:
        text: str = convert(value, str, min_length=self.min_length, max_length=self.max_length)
        if self.pattern and not re.fullmatch(self.pattern, text):
            raise ValueError(f"must be {self.hint}" if self.hint else f"must match {self.pattern}")
        return text


@dataclass(frozen=True, kw_only=True, config=LAZY)
class NumberField(_Field):
    """A form's field for a number between `min` and `max`."""

    min: float | None = None
    max: float | None = None
    integer: bool = False
    kind: Literal["number"] = "number"

    def check(self, value: object) -> float:
        number: float = convert(value, float, ge=self.min, le=self.max, allow_inf_nan=False)
        return int(convert(value, int)) if self.integer else number


@dataclass(frozen=True, kw_only=True, config=LAZY)
class ToggleField(_Field):
    """A required toggle must be switched on, as for accepting terms."""

    required: bool = False
    kind: Literal["toggle"] = "toggle"

    def check(self, value: object) -> bool:
        switched_on: bool = convert(value, bool)
        if self.required and not switched_on:
            raise ValueError("must be yes")
        return switched_on


@dataclass(frozen=True, kw_only=True, config=LAZY)
class DateTimeField(_Field):
    """Its value is ISO 8601 text. With bounds, an answer must name its time zone."""

    earliest: AwareDatetime | None = None
    latest: AwareDatetime | None = None
    kind: Literal["datetime"] = "datetime"

    def check(self, value: object) -> str:
        kind = AwareDatetime if self.earliest or self.latest else datetime
        moment: datetime = convert(value, kind, ge=self.earliest, le=self.latest)
        return moment.isoformat()


@dataclass(frozen=True, kw_only=True, config=LAZY)
class SelectionField(_Field):
    """A form's field for choosing from `min` to `max` of some options."""

    options: Sequence[Option | str]
    min: int = 1
    max: int = 1
    kind: Literal["selection"] = "selection"

    def check(self, value: object) -> str | list[str]:
        return select(value, self.options, self.min, self.max)


@dataclass(frozen=True, kw_only=True, config=LAZY)
class SecretField(_Field):
    """The agent gets a handle. A tool parameter of type `SecretStr` turns it into the value."""

    min_length: int = 1
    max_length: int = 10_000
    kind: Literal["secret"] = "secret"

    def __post_init__(self) -> None:
        if self.default is not None:
            raise UsageError(f"the secret {self.name} cannot have a default, which would be logged")

    def check(self, value: object) -> str:
        return str(convert(value, str, min_length=self.min_length, max_length=self.max_length))


FormField = TextField | NumberField | ToggleField | DateTimeField | SelectionField | SecretField
