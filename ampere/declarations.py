"""Settings that can be written in code or in a file. A wrong file gets all its faults at once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from os import PathLike
from pathlib import Path

from pydantic import ConfigDict, ValidationError

from ampere.errors import UsageError, describe

STRICT = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[str]:
    """Yields the file's text. Whatever goes wrong with it is raised under the file's name."""
    try:
        yield Path(path).read_text(encoding="utf-8-sig")
    except ValidationError as error:
        raise UsageError(f"{path}: {'; '.join(faults(error))}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {describe(error).partition(': ')[2]}") from None


def faults(error: ValidationError) -> Iterator[str]:
    for fault in error.errors(include_input=False):
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        what = "unknown key" if fault["type"] in _UNKNOWN else fault["msg"]
        what = what.replace("an instance of Sequence", "a list")
        yield ": ".join(filter(None, [key.lstrip("."), what.removeprefix("Value error, ")]))


_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|h|d|w)", re.ASCII | re.I)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def duration(given: object) -> timedelta:
    """Raises `ValueError`. A capital M is refused, since it may be meant for months."""
    if (
        isinstance(given, str)
        and "M" not in given
        and (parts := _DURATION.fullmatch(given.strip()))
    ):
        given = timedelta(**{_UNITS[parts[2].lower()]: float(parts[1])})
    if not (isinstance(given, timedelta) and timedelta(0) <= given <= timedelta(days=365_000)):
        raise ValueError('write a number and s, m (minutes), h, d or w, such as "30d"')
    return given
