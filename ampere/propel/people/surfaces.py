"""The four ways to put something to a person, as data that any toolkit can draw."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from pydantic.dataclasses import dataclass

from ampere.errors import FormError, UsageError, describe
from ampere.propel.people.fields import (
    LAZY,
    FormField,
    Option,
    SecretField,
    as_options,
    convert,
    select,
)


@dataclass(frozen=True, config=LAZY)
class Confirmation:
    """Answered with true or false."""

    title: str
    details: str = ""
    severity: Literal["info", "warning", "destructive"] = "info"
    kind: Literal["confirmation"] = "confirmation"

    def check(self, value: object) -> bool:
        """The answer as the agent will get it. Raises `ValueError` if it is not valid."""
        try:
            return bool(convert(value, bool))
        except ValueError:
            raise ValueError("answer yes or no") from None


@dataclass(frozen=True, config=LAZY)
class Choice:
    """Answered with an option's id, or with a list of ids if `max` is above 1."""

    title: str
    options: Sequence[Option | str]
    details: str = ""
    min: int = 1
    max: int = 1
    kind: Literal["choice"] = "choice"

    def __post_init__(self) -> None:
        if self.min > min(self.max, sum(option.enabled for option in as_options(self.options))):
            raise UsageError(f"the choice {self.title!r} has too few options to be answered")

    def check(self, value: object) -> str | list[str]:
        """The answer as the agent will get it. Raises `ValueError` if it is not valid."""
        return select(value, self.options, self.min, self.max)


class _FieldFaults(ValueError):
    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__("; ".join(f"{name}: {why}" for name, why in fields.items()))
        self.fields = fields


@dataclass(frozen=True, config=LAZY)
class Form:
    """Answered with a value for each field, by name."""

    title: str
    fields: Sequence[Annotated[FormField, Field(discriminator="kind")]]
    details: str = ""
    kind: Literal["form"] = "form"

    def check(self, value: object) -> dict[str, Any]:
        """The answer as the agent will get it. Raises `ValueError` if it is not valid."""
        names = [field.name for field in self.fields]
        if not isinstance(value, Mapping):
            raise ValueError(f"give values for {', '.join(names)}")
        faults = {str(name): "no such field" for name in value if name not in names}
        checked = dict.fromkeys(names)
        for field in self.fields:
            given = value.get(field.name)
            is_blank = field.required and isinstance(given, str) and given.isspace()
            try:
                if given not in (None, "") and not is_blank:
                    checked[field.name] = field.check(value[field.name])
                elif field.default is not None:
                    checked[field.name] = field.check(field.default)
                elif field.required:
                    raise ValueError("is required")
            except ValueError as error:
                faults[field.name] = _reason(error)
        if faults:
            raise _FieldFaults(faults)
        return checked


@dataclass(frozen=True, config=LAZY)
class Slot:
    """A part of a card. `label` is the key of a `key_value`; an `image`'s text is its address."""

    kind: Literal["heading", "body", "key_value", "image", "code"]
    text: str
    label: str = ""


@dataclass(frozen=True, config=LAZY)
class Card:
    """Something to read, answered with the id of one of its actions."""

    title: str
    slots: Sequence[Slot] = ()
    actions: Sequence[Option | str] = ("ok",)
    kind: Literal["card"] = "card"

    def check(self, value: object) -> str | list[str]:
        """The answer as the agent will get it. Raises `ValueError` if it is not valid."""
        return select(value, self.actions, 1, 1)


Surface = Confirmation | Choice | Form | Card

SURFACES: TypeAdapter[Surface] = TypeAdapter(
    Annotated[Surface, Field(discriminator="kind")], config=LAZY
)


@dataclasses.dataclass(frozen=True)
class Answer:
    """What came of a question. It is true only if answered, and not with "no"."""

    status: Literal["answered", "dismissed", "timed_out", "superseded"]
    value: Any = None
    text: str = ""
    by: str | None = dataclasses.field(default=None, compare=False, repr=False)
    at: datetime | None = dataclasses.field(default=None, compare=False, repr=False)

    def __bool__(self) -> bool:
        return self.status == "answered" and self.value is not False


def options_of(surface: Surface) -> list[Option]:
    return as_options(getattr(surface, "options", None) or getattr(surface, "actions", ()))


def secret_names(surface: Surface) -> list[str]:
    fields = surface.fields if isinstance(surface, Form) else ()
    return [field.name for field in fields if isinstance(field, SecretField)]


def check_answer(surface: Surface, value: object, text: str) -> Any:
    """The value as it will be recorded. The error never repeats it, as it may be a secret."""
    try:
        checked = surface.check(value)
    except _FieldFaults as error:
        raise FormError(f"that does not answer {surface.title!r}: {error}", error.fields) from None
    except ValueError as error:
        raise UsageError(f"that does not answer {surface.title!r}: {_reason(error)}") from None
    chosen = checked if isinstance(checked, list) else [checked]
    for option in options_of(surface):
        if option.needs_text and option.id in chosen and not text.strip():
            raise UsageError(f"{option.id} needs some text with it: {option.label}")
    return checked


def _reason(error: ValueError) -> str:
    return describe(error).removeprefix("ValueError: ")
