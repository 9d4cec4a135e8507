"""Digests of what a step's function was given, to notice code that now gives it something else."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import islice
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from ampere.journal.call_ids import derive_id

_EXACT = (str, int, Decimal, Enum, type(None))
_SIMPLE = (*_EXACT, float, bytes, date, UUID, PurePath)
# Ids, times and tokens, which a program may well make anew each time that it runs.
_GENERATED = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.+Z-]+|\d{10,}|(?=[\w-]*\d)[\w-]{16,}|\b[\da-f]{8,}\b"
)
_DEEPEST = 3
_WIDEST = 30
_LONGEST = 2000


def fingerprints(
    function: Callable[[], Any], salt: str, hide: Callable[[str], str]
) -> tuple[str | None, str]:
    """Of what must stay the same, and of all that is in sight, which may change by itself.

    The first has a `partial`'s text and whole numbers, and the names and text in a lambda.
    """
    given: dict[str, Any] = {}
    while isinstance(function, partial):
        given = _arguments_of(function) | given
        function = function.func
    code = getattr(function, "__code__", None)
    is_lambda = code is not None and code.co_name == "<lambda>"
    exact: list[object] = [(name, v) for name, v in sorted(given.items()) if _is_exact(v)]
    exact += sorted(set(_words_in(code))) if code and is_lambda else []
    constants = code.co_consts if code and is_lambda else ()
    around = [_contents(cell) for cell in getattr(function, "__closure__", None) or ()]
    rest = getattr(function, "__self__", None), getattr(function, "__defaults__", None)
    seen = [_outline(each, _DEEPEST) for each in (given, constants, around, rest)]
    bound = derive_id(salt, _GENERATED.sub("", hide(repr(exact))[:_LONGEST])) if exact else None
    return bound, derive_id(salt, hide(repr([exact, seen])))


def _arguments_of(function: "partial[Any]") -> dict[str, Any]:
    """By name, so that it does not matter which are passed by keyword."""
    with suppress(TypeError, ValueError):  # it has no signature, or will refuse them
        signature = inspect.signature(function.func)
        return dict(signature.bind_partial(*function.args, **function.keywords).arguments)
    return {"*": function.args, **function.keywords}


def _is_exact(value: object) -> bool:
    return all(map(_is_exact, value)) if isinstance(value, tuple) else isinstance(value, _EXACT)


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant


def _contents(cell: Any) -> object:
    with suppress(ValueError):  # the variable is not assigned yet
        return cell.cell_contents
    return None


def _outline(value: object, depth: int) -> object:
    """The start of a value, in terms that are the same in every process."""
    if isinstance(value, _SIMPLE):
        return value[:1000] if isinstance(value, str | bytes) else value
    if inspect.isroutine(value) or isinstance(value, type | ModuleType):
        return getattr(value, "__name__", "")
    if depth and isinstance(value, list | tuple):
        return [_outline(item, depth - 1) for item in value[:_WIDEST]]
    if depth and isinstance(value, set | frozenset) and len(value) <= _WIDEST:
        return sorted(repr(_outline(item, depth - 1)) for item in value)
    parts = list(islice(_parts_of(value), _WIDEST)) if depth else []
    return [(_outline(name, 0), _outline(part, depth - 1)) for name, part in parts]


def _parts_of(value: object) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from list(value.items()) if len(value) <= _LONGEST else ()
    elif isinstance(value, BaseModel):
        yield from value
    elif is_dataclass(value):
        yield from ((field.name, getattr(value, field.name, None)) for field in fields(value))
    else:  # its other attributes are likely to be counters and caches
        attributes = dict(getattr(value, "__dict__", {})).items()
        yield from ((n, v) for n, v in attributes if isinstance(v, str) and not n.startswith("_"))
