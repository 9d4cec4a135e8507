"""Keeps API keys out of whatever is stored or shown."""

import os
import re
from collections.abc import Iterator, Mapping

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(r"(api[_-]?key|access_key|secret|token|password|authorization)$", re.I)
# Shorter values are placeholders such as "ollama", and hiding them would damage ordinary text.
_KEY_LIKE = re.compile(r"(?=.*[A-Za-z])[\w./+=:~-]{12,}", re.ASCII)
# A tenant's own key is chosen by someone else, and may have any form or header.
_BORROWED = (
    re.compile(r"(?<!cache_)(key|secret|token|password|auth\w*)$", re.I),
    re.compile(r"\S{8,}"),
)


class ApiKeys:
    """The keys found in the environment and in provider settings."""

    def __init__(self) -> None:
        self._values: tuple[str, ...] = ()
        # Each key with the name of its setting, by the run that has it; `None` for good.
        self._held: dict[str | None, dict[str, str]] = {}
        self.learn(os.environ)

    def learn(self, settings: Mapping[str, object]) -> None:
        self.borrow(None, settings)

    def borrow(self, run: str | None, settings: Mapping[str, object]) -> None:
        """Hide these until `release`. Hiding every tenant's key for good would slow each event."""
        found = dict(_keys_in(settings, *(_BORROWED if run else (_SECRET_NAME, _KEY_LIKE))))
        if found.keys() - (held := self._held.get(run, {})):
            self._held[run] = held | found
            self._sort()

    def release(self, run: str) -> None:
        if self._held.pop(run, None):
            self._sort()

    def _sort(self) -> None:
        self._values = tuple(sorted(set[str]().union(*self._held.values()), key=len, reverse=True))

    def names_in(self, payload: bytes) -> set[str]:
        """Of the settings whose values it holds."""
        keys = (each for held in list(self._held.values()) for each in held.items())
        return {name for value, name in keys if value.encode() in payload}

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return text

    def hide_bytes(self, payload: bytes) -> bytes:
        for value in self._values:
            payload = payload.replace(value.encode(), HIDDEN.encode())
        return payload


def _keys_in(
    settings: Mapping[str, object], names: re.Pattern[str], form: re.Pattern[str]
) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _keys_in(value, names, form)
        elif isinstance(value, str) and names.search(str(name)):
            key = value.removeprefix("Bearer ").strip()
            yield from [(key, str(name))] if form.fullmatch(key) else ()
