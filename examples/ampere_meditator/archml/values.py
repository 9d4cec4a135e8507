"""The types of attributes."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}
_BYTES = {"k": 2**10, "m": 2**20, "g": 2**30, "": 1}


def _measured(written: object, units: dict[str, float] | dict[str, int], like: str) -> object:
    if not isinstance(written, str):
        return written
    found = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+)\s*([a-z]*)", written.strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"write {like}")
    return float(found[1]) * units[found[2]]


def _seconds(written: object) -> object:
    return _measured(written, _SECONDS, "a duration such as 500ms, 1.5s, 3m, 2h or 1d")


def _bytes(written: object) -> object:
    size = _measured(written, _BYTES, "a size such as 4000, 16k, 512m or 1g")
    return round(size) if isinstance(size, float) else size


def _flag(written: object) -> object:
    return written.strip() or True if isinstance(written, str) else written


Duration = Annotated[float, BeforeValidator(_seconds)]
"""Seconds, written as `500ms`, `1.5s`, `3m`, `2h` or `1d`."""

Size = Annotated[int, BeforeValidator(_bytes), Field(ge=1)]
Flag = Annotated[bool, BeforeValidator(_flag)]
Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=0, le=1e9)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Length = Annotated[int, Field(ge=0, le=1_000_000)]
Temperature = Annotated[float, Field(ge=0, le=2)]
