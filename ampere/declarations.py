"""Settings that can be written in code or in a file. A wrong file gets all its faults at once."""

from collections.abc import Iterator
from contextlib import contextmanager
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
