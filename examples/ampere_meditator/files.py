"""Reading the files that people write, and replacing ours whole."""

import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from ampere import LimitError, UsageError
from ampere.config import reading

LARGEST_BYTES = 1_000_000


def read_text(file: Path, largest: int = LARGEST_BYTES) -> str:
    with suppress(OSError):  # `reading` names the cause
        size = file.stat().st_size
        if not file.is_file():
            raise UsageError(f"{file} is not a file")
        if size > largest:
            raise LimitError(f"{file} is over the limit of {largest:,} bytes")
    with reading(file) as text:
        if "\0" in text:
            raise UnicodeError
    return text


def write_text(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(".draft")
    draft.write_bytes(text.encode())
    draft.replace(file)


def slug(name: str) -> str:
    """A name as a folder's."""
    return re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", name).lower()).strip("-")[:60]
