"""The one exception tree. Every message is a single line that names the cause."""

import os
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

_LIBRARIES = (f"{Path(__file__).parent}{os.sep}", *map(sysconfig.get_path, ("stdlib", "purelib")))


class AmpereError(Exception):
    """The base of everything Ampere raises. `code` becomes `Run.code` if it fails a run."""

    code = "error"


class UsageError(AmpereError):
    """A definition, argument or input is wrong."""

    code = "usage"


class NotFoundError(UsageError):
    """There is no such run, question, memory or log."""


class FormError(UsageError):
    """An answer to a form is wrong. `fields` says why, by each faulty field's name."""

    def __init__(self, message: str, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


class LimitError(AmpereError):
    """Something went past one of the stated limits."""

    code = "limit"


class StorageError(AmpereError):
    """The log or its projections cannot be read or written."""


class ConflictError(StorageError):
    """Someone else wrote to the stream first."""


class ModelError(AmpereError):
    """A model gave no usable reply. docs/models.md lists the codes.

    The relay tries again after "unavailable" and "rate_limited", in `retry_after` seconds if given.
    """

    def __init__(
        self, *args: object, code: str = "model", retry_after: float | None = None
    ) -> None:
        super().__init__(*args)
        self.code = code
        self.retry_after = retry_after


class ToolError(AmpereError):
    """A tool or step failed, or was not allowed to run."""

    code = "tool"


class Blocked(AmpereError):
    """Raise it to refuse a run's input or output. Nothing of the run is remembered."""

    code = "blocked"


class TryAgain(AmpereError):
    """Raise it in `check_output`, to send the model this advice and have it answer again."""

    code = "invalid_output"


class DivergenceError(AmpereError):
    """Today's code does not do what the record shows, first at `call`."""

    def __init__(self, message: str, call: str, diff: str = "") -> None:
        super().__init__(message)
        self.call = call
        self.diff = diff
        if diff:
            self.add_note(diff)


def code_of(error: BaseException) -> str:
    return error.code if isinstance(error, AmpereError) else AmpereError.code


def needs_extra(what: str, extra: str) -> str:
    return f'{what} the extra "{extra}": in a clone of Ampere, run pip install ".[{extra}]"'


def describe(error: BaseException, hide: Callable[[str], str] = str) -> str:
    """Say what went wrong in one line of storable text. `hide` sees it before it is cut."""
    if isinstance(error, ValidationError):
        text = "; ".join(
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
            for fault in error.errors(include_input=False)
        )
    elif isinstance(error, AmpereError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return storable(" ".join(hide(text)[:2000].split()))


def origin_of(error: BaseException, hide: Callable[[str], str] = str) -> dict[str, str | None]:
    """As `RunFailed` has it. The user's own line says more than one deep in a library."""
    raised = error.__cause__ or error if isinstance(error, AmpereError) else error
    frames = traceback.extract_tb(raised.__traceback__)
    if isinstance(raised, AmpereError) or not frames:
        return {}
    frame = [frames[-1], *(it for it in frames if not it.filename.startswith(_LIBRARIES))][-1]
    message = storable(hide(str(error))[:2000]).strip()
    # A ValidationError quotes its input, and one of Ampere's own is whole in the reason.
    has_lines = "\n" in message and not isinstance(error, ValidationError | AmpereError)
    return {
        "where": storable(f"{frame.filename}, line {frame.lineno}, in {frame.name}"),
        "message": f"{type(error).__name__}: {message}" if has_lines else None,
    }


def storable(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot hold. A pair becomes its character."""
    if text.isascii():
        return text
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return paired.encode(errors="backslashreplace").decode()
