"""Reads a response: server-sent events, or one JSON object."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from ampere.relay.model import BilledError
from ampere.relay.providers.formats.wire import DONE, Json

_LONGEST_BODY = 128 * 2**20


class BodyReader:
    """Servers mislabel both kinds, so the first byte decides."""

    def __init__(self) -> None:
        self.is_whole: bool | None = None
        self._unread = bytearray()
        self._data: list[bytes] = []
        self._is_error = False

    def feed(self, data: bytes) -> Iterator[Json]:
        self._unread += data
        if len(self._unread) > _LONGEST_BODY:
            raise BilledError(f"its reply is over {_LONGEST_BODY:,} bytes", code="limit")
        if self.is_whole is None and (start := self._unread.lstrip(b"\xef\xbb\xbf \t\r\n")):
            self.is_whole, self._unread = start.startswith(b"{"), start
        if self.is_whole is False and b"\n" in data:
            end = self._unread.rfind(b"\n") + 1
            lines = bytes(self._unread[:end]).splitlines()
            del self._unread[:end]
            yield from self._events(lines)

    def finish(self) -> Iterator[Json]:
        if self.is_whole:
            yield _parsed(bytes(self._unread))
        else:
            yield from self._events([*bytes(self._unread).splitlines(), b""])

    def _events(self, lines: list[bytes]) -> Iterator[Json]:
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line:
                self._is_error |= line in (b"event: error", b"event:error")
            elif data := b"\n".join(self._data).strip():
                event, self._data = DONE if data == b"[DONE]" else _parsed(data), []
                if self._is_error:
                    yield {"error": event}
                elif isinstance(event, dict):
                    yield event


def _parsed(data: bytes) -> Any:
    try:
        try:
            return from_json(data)
        except ValueError:  # it refuses half a surrogate pair, and a chunk may end in one
            return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise BilledError("its reply broke off, or is not JSON", code="unavailable") from None
