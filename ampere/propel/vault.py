"""Secret form values. They stay in this process's memory, and the log gets a handle."""

import os
import re
import secrets

from ampere.bus.secrets import HIDDEN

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
        for value in self._by_run.get(run, {}).values():
            text = text.replace(value, HIDDEN).replace(repr(value)[1:-1], HIDDEN)
        return text

    def forget(self, run: str) -> None:
        self._by_run.pop(run, None)
