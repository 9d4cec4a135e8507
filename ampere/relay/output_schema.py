"""The type that a model's answer must have."""

import json
import re
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model
from pydantic_core import from_json, to_json

from ampere.bus.events.attachment import Attachment
from ampere.errors import UsageError
from ampere.plugins.tools.json_text import validate_decoding
from ampere.plugins.tools.tool import UntitledSchema

_OBJECT_START = re.compile(r'\{\s*"')  # among words, "{}" is more likely code than an answer
_MORE_JSON = re.compile(r'\s*(?:[]}]|,\s*["{])')
_MOST_CANDIDATES = 20
_UNION_HINTS = {True: "Set at most one of these.", False: "Set exactly one of these."}


def members(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or the one type."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return typing.get_args(annotation)
    return (type(None) if annotation is None else annotation,)


class OutputSchema:
    """Providers want a JSON object at the top, so other types are asked for inside one.

    A union is an object with one key, the name of the alternative.
    """

    def __init__(self, annotation: Any) -> None:
        self._options = [kind for kind in members(annotation) if kind is not type(None)]
        self.annotation = annotation
        self.is_optional = len(self._options) < len(members(annotation))
        self.is_text = self._is_text()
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

    def _is_text(self) -> bool:
        return self._options in ([str], [])

    def _wrap(self, annotation: Any) -> type[BaseModel]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return annotation
        fields: dict[str, Any] = {"value": (annotation, ...)}
        about = None
        if any(isinstance(kind, type) and issubclass(kind, BaseModel) for kind in self._options):
            fields = {_key(kind): (kind | None, None) for kind in self._options}
            about = _UNION_HINTS[self.is_optional]
        self._keys = list(fields)
        return create_model(
            "Answer", __config__=ConfigDict(extra="forbid"), __doc__=about, **fields
        )

    def parse(self, text: str) -> Any:
        """Raises `ValueError` if the text does not have this shape."""
        if self.is_text:
            return self._parse_text(text)
        if self.is_optional and not text.strip():
            return None
        answers, faults = [], []
        for candidate in [*islice(_objects_in(text), _MOST_CANDIDATES)] or [unfenced(text)]:
            try:
                fitting = validate_decoding(candidate, self._model.model_validate_json)
                answers.append(self._unwrap(fitting))
            except ValueError as fault:
                faults.append(fault)
        if not answers:
            raise faults[-1]
        if any(answer != answers[0] for answer in answers):
            raise ValueError("it holds more than one answer")
        return answers[0]

    @property
    def reminder(self) -> str:
        """Some servers enforce a response format without showing it to the model."""
        return f"Answer again, as JSON. Its schema is {to_json(self.schema).decode()}"

    def fits(self, text: str) -> bool:
        try:
            self.parse(text)
        except ValueError:
            return False
        return True

    def _parse_text(self, text: str) -> str | None:
        if not self.is_optional:
            return text
        with suppress(ValueError):  # a script may still give it in the object of edition 1
            match from_json(text):
                case {"value": str() | None as value, **rest} if not rest:
                    text = value or ""
        return text if self._options and text.strip() else None

    def _unwrap(self, answer: BaseModel) -> Any:
        if not self._keys:
            return answer
        given = [value for key in self._keys if (value := getattr(answer, key)) is not None]
        if len(given) > 1 or not (given or self.is_optional):
            raise ValueError(f"set exactly one of {', '.join(self._keys)}")
        return given[0] if given else None

    def dump(self, value: object) -> str:
        """The text that `parse` turns into `value`."""
        if self._keys:
            value = {"value" if self._keys == ["value"] else _key(type(value)): value}
        return to_json(value, round_trip=True).decode()


def _objects_in(text: str) -> Iterator[str]:
    """Each JSON object, sound or broken, that is not part of something larger."""
    decoder, end = json.JSONDecoder(), 0
    while start := _OBJECT_START.search(text, end):
        try:
            end = decoder.raw_decode(text, start.start())[1]
        except json.JSONDecodeError as error:
            end = max(error.pos, start.end())
            yield text[start.start() :]
        except (ValueError, RecursionError):
            return
        else:
            if not _MORE_JSON.match(text, end):
                yield text[start.start() : end]


def unfenced(text: str) -> str:
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        return text[3:-3].removeprefix("json").strip()
    return text


def partial_value(text: str, schema: dict[str, Any]) -> Any:
    """The JSON of a typed output as far as it has come, or `None`."""
    if not (start := _OBJECT_START.search(text)):
        return None
    try:
        value = from_json(text[start.start() :], allow_partial="trailing-strings")
    except ValueError:
        return None
    if schema.get("description") in _UNION_HINTS.values():
        return next(filter(None, value.values()), None)
    return value


def _key(kind: type) -> str:
    return "text" if kind is str else kind.__name__


output_schema_of = lru_cache(256)(
    OutputSchema
)  # bounded, since an agent may make a type for each call
