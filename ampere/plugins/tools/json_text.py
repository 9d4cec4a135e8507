"""Models often send an object or a list as JSON text. It is decoded where text does not fit."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from ampere.errors import AmpereError

T = TypeVar("T")

Path = Sequence[str | int]

_MOST_ROUNDS = 5  # text inside text


class Misfit(AmpereError, ValueError):
    """`paths` lead to the values that are of the wrong type."""

    def __init__(self, message: str, paths: Iterable[Path]) -> None:
        super().__init__(message)
        self.paths = list(paths)


def validate_decoding(text: str, validate: Callable[[str], T]) -> T:
    """Raises the `ValueError` of `validate` once there is nothing left to decode."""
    for _ in range(_MOST_ROUNDS):
        try:
            return validate(text)
        except (ValidationError, Misfit) as error:
            paths = error.paths if isinstance(error, Misfit) else _wrong_types(error)
            holder = [from_json(text)] if paths else []
            if not sum(_decode_at(holder, (0, *path)) for path in paths):
                raise
            text = to_json(holder[0]).decode()
    return validate(text)


def _wrong_types(error: ValidationError) -> list[Path]:
    return [fault["loc"] for fault in error.errors() if fault["type"].endswith("_type")]


def _decode_at(holder: Any, path: Path) -> bool:
    for step in path:
        try:
            value = holder[step]
        except (LookupError, TypeError):  # the name of a union's member
            continue
        if isinstance(value, str):
            try:
                decoded = from_json(value, allow_inf_nan=False)
            except ValueError:
                return False
            if is_structure := isinstance(decoded, dict | list):
                holder[step] = decoded
            return is_structure
        holder = value
    return False
