"""Images, documents and text files that travel with events and tool results."""

import base64
import hashlib
import io
import mimetypes
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import core_schema

from ampere.errors import UsageError

_TEXT = re.compile(
    r"text/|application/([\w.-]+\+)?(x-)?(csv|json|jsonl|ndjson|xml|yaml|toml|sql|sh|javascript)(;|$)"
)


@dataclass(frozen=True)
class Attachment:
    """An image, a PDF or a text file. The log stores its bytes once, however often it is named."""

    data: bytes = field(repr=False)
    media_type: str
    name: str = ""

    def __post_init__(self) -> None:
        name = self.name or "an attachment"
        if self.is_text:
            try:
                if "\0" in self.text:
                    raise UnicodeError
            except UnicodeError:
                raise UsageError(f"{name} is not UTF-8 text, an image or a PDF") from None
        elif not (self.media_type.startswith("image/") or self.media_type == "application/pdf"):
            raise UsageError(f"{name} must be an image, a PDF or text, not {self.media_type}")

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> "Attachment":
        """Read a file. Its name gives its media type, and any unknown kind is taken for text."""
        file = Path(path)
        guessed = mimetypes.guess_type(file)[0] or ""
        is_right = guessed.startswith(("image/", "application/pdf")) or _TEXT.match(guessed)
        return cls(file.read_bytes(), guessed if is_right else "text/plain", file.name)

    @property
    def is_text(self) -> bool:
        """Whether a model is sent it as text, and not as a picture or a PDF."""
        # Browsers on Windows send a CSV file under the type of Excel's own format.
        is_csv = self.media_type == "application/vnd.ms-excel" and self.name.lower().endswith(
            ".csv"
        )
        return is_csv or bool(_TEXT.match(self.media_type))

    @cached_property
    def text(self) -> str:
        """Its bytes, read as UTF-8."""
        return io.TextIOWrapper(io.BytesIO(self.data), "utf-8-sig").read()

    @cached_property
    def sha256(self) -> str:
        """The hash of its bytes, under which the log keeps them."""
        return hashlib.sha256(self.data).hexdigest()

    @property
    def base64(self) -> str:
        """Its bytes, in Base64."""
        return base64.b64encode(self.data).decode()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            _read,
            serialization=core_schema.plain_serializer_function_ser_schema(_write, info_arg=True),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        text = {"type": "string"}
        return {"type": "object", "properties": {"media_type": text, "base64": text, "name": text}}


class AttachmentMap(dict[str, Attachment]):
    """As a serialisation context: write attachments as hashes, and collect them here."""


@dataclass(frozen=True)
class AttachmentSources:
    """As a validation context: where attachments may come from. A model's JSON gets none."""

    by_hash: Callable[[str], bytes] | None = None
    paths: bool = False


def _write(attachment: Attachment, info: core_schema.SerializationInfo[Any]) -> object:
    described = {"media_type": attachment.media_type, "name": attachment.name}
    if isinstance(info.context, AttachmentMap):
        info.context[attachment.sha256] = attachment
        return described | {"sha256": attachment.sha256}
    return described | {"base64": attachment.base64} if info.mode_is_json() else attachment


def _read(value: Any, info: core_schema.ValidationInfo[Any]) -> Attachment:
    sources = info.context if isinstance(info.context, AttachmentSources) else AttachmentSources()
    try:
        match value:
            case Attachment():
                return value
            case {"path": str(path)} if sources.paths:
                return Attachment.from_path(path)
            case {"sha256": str(digest), "media_type": str(media_type)} if sources.by_hash:
                return Attachment(sources.by_hash(digest), media_type, str(value.get("name", "")))
            case {"base64": str(text), "media_type": str(media_type)}:
                return Attachment(base64.b64decode(text), media_type, str(value.get("name", "")))
    except (OSError, UsageError) as error:
        raise ValueError(str(error)) from None
    raise ValueError('an attachment needs "media_type" and "base64"')


# Lets pydantic find an attachment where no annotation announces one, as in a tool's result.
Attachment.__pydantic_serializer__ = TypeAdapter(Attachment).serializer  # type: ignore[attr-defined]
