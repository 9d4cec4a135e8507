"""Reading the files that people write, and replacing ours whole."""

import re
import unicodedata
from pathlib import Path

from ampere import LimitError, UsageError

LARGEST_BYTES = 1_000_000


def read_text(file: Path, largest: int = LARGEST_BYTES) -> str:
    try:
        if file.exists() and not file.is_file():
            raise UsageError(f"{file} is not a file")
        if file.stat().st_size > largest:
            raise LimitError(f"{file} is over the limit of {largest:,} bytes")
        text = file.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    return text


def write_text(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(".draft")
    draft.write_bytes(text.encode())
    draft.replace(file)


def slug(name: str) -> str:
    """A name as a folder's."""
    return re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", name).lower()).strip("-")[:60]
