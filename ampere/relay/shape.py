"""The type that a model's answer must have."""

import re
import types
import typing
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model
from pydantic_core import to_json

from ampere.bus.attachment import Attachment
from ampere.errors import UsageError
from ampere.plugins.tools import UntitledSchema

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


def members(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or the one type."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return typing.get_args(annotation)
    return (type(None) if annotation is None else annotation,)


class Shape:
    """Providers want a JSON object at the top, so other types are asked for inside one.

    A union is an object with one key, the name of the alternative.
    """

    def __init__(self, annotation: Any) -> None:
        self._options = [kind for kind in members(annotation) if kind is not type(None)]
        self._optional = len(self._options) < len(members(annotation))
        self.is_text = members(annotation) in ((str,), (type(None),))
        self.is_picture = annotation is Attachment
        self.schema: dict[str, Any] | None = None
        self._keys: list[str] = []
        if self.is_text or self.is_picture:
            return
        try:
            self._model = self._wrap(annotation)
            self.schema = self._model.model_json_schema(schema_generator=UntitledSchema)
        except PydanticUserError:
            raise UsageError(f"a model cannot be asked for {annotation}") from None

    def _wrap(self, annotation: Any) -> type[BaseModel]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return annotation
        fields: dict[str, Any] = {"value": (annotation, ...)}
        about = None
        if any(isinstance(kind, type) and issubclass(kind, BaseModel) for kind in self._options):
            fields = {_key(kind): (kind | None, None) for kind in self._options}
            about = f"Set {'at most' if self._optional else 'exactly'} one of these."
        self._keys = list(fields)
        return create_model(
            "Answer", __config__=ConfigDict(extra="forbid"), __doc__=about, **fields
        )

    def parse(self, text: str) -> Any:
        """Raises `ValueError` if the text does not have this shape."""
        if self.is_text:
            return text if self._options else None
        fenced = _FENCED.fullmatch(text.strip())
        answer = self._model.model_validate_json(fenced[1] if fenced else text)
        if not self._keys:
            return answer
        given = [value for key in self._keys if (value := getattr(answer, key)) is not None]
        if len(given) > 1 or not (given or self._optional):
            raise ValueError(f"set exactly one of {', '.join(self._keys)}")
        return given[0] if given else None

    def dump(self, value: object) -> str:
        """The text that `parse` turns into `value`."""
        if self._keys:
            value = {"value" if self._keys == ["value"] else _key(type(value)): value}
        return to_json(value, round_trip=True).decode()


def _key(kind: type) -> str:
    return "text" if kind is str else kind.__name__


shape_of = lru_cache(256)(Shape)  # bounded, since an agent may make a type for each call
