"""Checks arguments against a JSON schema, whose patterns are ECMA-262's and not Python's."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import jsonschema
import referencing
import regress
from pydantic_core import from_json

from ampere.plugins.tools.json_text import Misfit

_DRAFTS = jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator


class SchemaValidator:
    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises `ValueError` if this is no schema."""
        draft = _draft_of(schema)
        # With `$schema`, a reference to the root would go back to the draft's own patterns.
        bare = {key: value for key, value in schema.items() if key != "$schema"}
        # An empty registry, or a `$ref` in the schema would be fetched.
        self._validator = _with_ecma_patterns(draft)(bare, registry=referencing.Registry())

    def __call__(self, text: str) -> dict[str, Any]:
        given = from_json(text, allow_inf_nan=False)
        if not isinstance(given, dict):
            raise Misfit("they must be a JSON object", [()])
        if errors := list(self._validator.iter_errors(given)):
            best = jsonschema.exceptions.best_match(errors)
            where = ".".join(map(str, best.absolute_path))
            raise Misfit(f"{where}: {best.message}".removeprefix(": "), _wrong_types(errors))
        return given


def _draft_of(schema: dict[str, Any]) -> Any:
    """The one that it names, or else the newest that it is valid in."""
    faults = []
    for default in _DRAFTS:
        draft: Any = jsonschema.validators.validator_for(schema, default)
        try:
            draft.check_schema(schema, format_checker=None)
        except jsonschema.SchemaError as error:
            faults.append(error.message)
        else:
            return draft
    raise ValueError(faults[0])


def _wrong_types(errors: list[Any]) -> Iterator[list[str | int]]:
    for error in errors:
        if error.validator == "type":
            yield list(error.absolute_path)
        yield from _wrong_types(error.context)


@cache
def _with_ecma_patterns(draft: Any) -> Any:
    def pattern(_: Any, source: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _finder(source)(value):
            yield jsonschema.ValidationError(f"{value!r} does not match {source!r}")

    def pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[Any]:
        for source, rule in rules.items() if isinstance(value, dict) else ():
            for name in filter(_finder(source), value):
                yield from validator.descend(value[name], rule, path=name)

    def additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        if isinstance(value, dict):
            finders = [_finder(source) for source in schema.get("patternProperties", ())]
            value = {k: v for k, v in value.items() if not any(find(k) for find in finders)}
        named = {"properties": schema.get("properties", {})}
        return draft.VALIDATORS["additionalProperties"](validator, rule, value, named)

    keywords = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
    }
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


@lru_cache(1024)
def _finder(source: str) -> Callable[[str], object]:
    with suppress(regress.RegressError):
        return regress.Regex(source, "u").find
    with suppress(re.error):  # a server written in Python may send its own kind
        return re.compile(source).search
    return regress.Regex(source).find
