"""The base class of everything on the log."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from ampere.errors import UsageError

BUILTIN_PREFIX = "ampere."


class Event(BaseModel):
    """An immutable fact.

    The class name is its name on the log. To rename or reshape the class later, say
    `class Renamed(Event, name="Original", version=2)` and override `upcast`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )

    # Dunder names leave `name` and `version` free for an event's own fields.
    __wire_name__: ClassVar[str] = "Event"
    __schema_version__: ClassVar[int] = 1

    def __init_subclass__(cls, *, name: str | None = None, version: int = 1, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if name is not None and (not re.fullmatch(r"\S+", name) or name.startswith(BUILTIN_PREFIX)):
            raise UsageError(
                f"{name!r} cannot name an event: use one word that does not start with 'ampere.'"
            )
        cls.__wire_name__ = name or cls.__name__
        cls.__schema_version__ = version

    @classmethod
    def upcast(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        """Turn the fields stored at `version` into those of `version + 1`."""
        return data


class Builtin(Event):
    """An event that only Ampere writes."""

    model_config = ConfigDict(defer_build=True)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__wire_name__ = BUILTIN_PREFIX + cls.__name__


class UnknownEvent(Event):
    """Stands in for an event whose class this process lacks, or whose payload was erased."""

    type: str
    data: dict[str, Any] | None


def wire_names(typed: Iterable[str]) -> list[str]:
    """People may leave the prefix off a built-in event's name."""
    return [name for given in typed for name in (given, BUILTIN_PREFIX + given)]
