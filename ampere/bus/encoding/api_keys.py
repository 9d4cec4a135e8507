"""Keeps API keys out of whatever is stored or shown."""

import os
import re
from collections.abc import Mapping

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(r"(api[_-]?key|access_key|secret|token|password|authorization)$", re.I)
# Shorter values are placeholders such as "ollama", and hiding them would damage ordinary text.
_KEY_LIKE = re.compile(r"(?=.*[A-Za-z])[\w./+=:~-]{12,}", re.ASCII)


class ApiKeys:
    """The keys found in the environment and in provider settings."""

    def __init__(self) -> None:
        self._values: tuple[str, ...] = ()
        self.learn(os.environ)

    def learn(self, settings: Mapping[str, object]) -> None:
        for name, value in settings.items():
            if isinstance(value, Mapping):
                self.learn(value)
            elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
                key = value.removeprefix("Bearer ").strip()
                if key not in self._values and _KEY_LIKE.fullmatch(key):
                    self._values = tuple(sorted((*self._values, key), key=len, reverse=True))

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return text

    def hide_bytes(self, payload: bytes) -> bytes:
        for value in self._values:
            payload = payload.replace(value.encode(), HIDDEN.encode())
        return payload
