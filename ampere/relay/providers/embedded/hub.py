"""Finds an embedded model's files: in a folder, or on Hugging Face."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import huggingface_hub

from ampere.errors import ModelError, describe


def fetch(source: str, patterns: list[str]) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir() or source.startswith(("/", ".", "~")):
        return folder
    download = partial(huggingface_hub.snapshot_download, source, allow_patterns=patterns)
    with suppress(OSError, ValueError):  # not all here yet
        return Path(download(local_files_only=True))
    try:
        return Path(download())
    except Exception as error:
        raise ModelError(f"cannot download it from Hugging Face: {describe(error)}") from None
