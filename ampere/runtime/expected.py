"""What feedback or a case expects: read for its agent's type of output, and set against one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import from_json, to_jsonable_python

from ampere.errors import describe


def checked(expected: Any, outputs: Sequence[type]) -> Any:
    """Text, or JSON values for some of an event's fields. Raises `ValueError`."""
    kinds = [kind for kind in outputs if issubclass(kind, BaseModel)]
    given, faults = to_jsonable_python(expected), []
    if kinds and isinstance(given, str) and given.lstrip().startswith("{"):
        given = from_json(given)
    if not isinstance(given, Mapping) and (str in outputs or not kinds):
        return str(given)
    for kind in kinds:
        try:
            return _fields(given, kind)
        except ValueError as fault:
            faults.append(fault)
    raise faults[0] if faults else ValueError("the agent's answer is text, and has no fields")


def _fields(given: Any, kind: type[BaseModel]) -> dict[str, Any]:
    known, fields = kind.model_fields, {}
    if not isinstance(given, Mapping):
        if len(known) != 1:
            raise ValueError(f"name a field of {kind.__name__}: {', '.join(known)}")
        given = dict.fromkeys(known, given)
    for name, value in given.items():
        if name not in known:
            raise ValueError(f"{kind.__name__} has no field {name}; it has {', '.join(known)}")
        adapter = adapter_of(known[name])
        try:
            fields[name] = adapter.dump_python(from_text(adapter, value), mode="json")
        except ValidationError as error:
            raise ValueError(f"{name}: {describe(error)[:300]}") from None
    return fields


def adapter_of(field: FieldInfo) -> TypeAdapter[Any]:
    annotated: Any = Annotated[field.annotation, field]
    return TypeAdapter(annotated)


def from_text(adapter: TypeAdapter[Any], value: Any) -> Any:
    """A cell holds a list, an object or one of several numbers as JSON."""
    try:
        return adapter.validate_python(value)
    except ValidationError:
        with suppress(ValueError, TypeError):
            return adapter.validate_python(from_json(value))
        raise


def matches(output: Any, expected: Any) -> bool:
    """Text is compared without regard to case, spacing or a final stop."""
    if not isinstance(expected, Mapping):
        return isinstance(output, str) and _normal(output) == _normal(expected)
    return isinstance(output, Mapping) and all(
        name in output and _normal(output[name]) == _normal(value)
        for name, value in expected.items()
    )


def _normal(value: Any) -> Any:
    return " ".join(value.casefold().split()).rstrip(".") if isinstance(value, str) else value
