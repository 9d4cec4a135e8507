"""Secret form values. They stay in this process's memory, and the log gets a handle."""

import json
import os
import re
import secrets
from functools import partial

from pydantic_core import to_json

from ampere.bus.encoding.api_keys import HIDDEN

_SHORTEST_SOUGHT = 4
_FROM_ENVIRONMENT = re.compile(r"env:([A-Z_][A-Z0-9_]*)")


def names_variable(value: str) -> bool:
    """`env:NAME` is its own handle, read where the tool runs."""
    return _FROM_ENVIRONMENT.fullmatch(value) is not None


class Vault:
    def __init__(self) -> None:
        self._by_run: dict[str, dict[str, str]] = {}

    def keep(self, run: str, value: str) -> str:
        if names_variable(value):
            return value
        handle = f"secret:{secrets.token_hex(6)}"
        self._by_run.setdefault(run, {})[handle] = value
        return handle

    def resolve(self, run: str, handle: str) -> str | None:
        if (variable := _FROM_ENVIRONMENT.fullmatch(handle)) and os.environ.get(variable[1]):
            self._by_run.setdefault(run, {})[handle] = os.environ[variable[1]]
        return self._by_run.get(run, {}).get(handle)

    def hide(self, run: str, text: str) -> str:
        for spelling in self._spellings(run):
            text = text.replace(spelling, HIDDEN)
        return text

    def as_stored(self, run: str) -> list[bytes]:
        """A very short secret turns up in any payload by chance."""
        return [to_json(s)[1:-1] for s in self._spellings(run) if len(s) >= _SHORTEST_SOUGHT]

    def _spellings(self, run: str) -> list[str]:
        """The longest first, since one secret may begin with another."""
        if run not in self._by_run:
            return []
        quoters = repr, json.dumps, partial(json.dumps, ensure_ascii=False)
        found = {quote(value)[1:-1] for value in self._by_run[run].values() for quote in quoters}
        return sorted({*found, *self._by_run[run].values()}, key=len, reverse=True)

    def forget(self, run: str) -> None:
        self._by_run.pop(run, None)
