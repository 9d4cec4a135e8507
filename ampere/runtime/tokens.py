"""Named tokens. The log holds their hashes."""

import hashlib
import secrets
from collections.abc import Collection
from typing import Literal, get_args

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events.builtin import TokenIssued, TokenRevoked
from ampere.errors import NotFoundError, UsageError

Scope = Literal["chat", "publish", "answer", "read", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

_STREAM = "log:tokens"
_LONGEST_NAME = 200


def check_identity(name: object, scopes: Collection[str], tenant: object) -> None:
    for what, text in [("name", name), *[("tenant", tenant)] * (tenant is not None)]:
        if not (isinstance(text, str) and 0 < len(text) <= _LONGEST_NAME and text.isprintable()):
            raise UsageError(f"a caller's {what} is 1 to {_LONGEST_NAME} printable characters")
    if isinstance(scopes, str) or not scopes or not set(scopes) <= set(SCOPES):
        raise UsageError(f"scopes are a list of one or more of {', '.join(SCOPES)}")


class Tokens:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._seq = 0
        self.current: dict[str, TokenIssued] = {}  # by digest
        for record in bus.log.stream(_STREAM):
            self._apply(record)
        bus.listen((TokenIssued, TokenRevoked), self._apply)

    @property
    def are_required(self) -> bool:
        """Revoking the last one must not open a server to everyone."""
        return self._seq > 0

    def find(self, token: str) -> TokenIssued | None:
        return self.current.get(_digest(token))

    async def issue(self, name: str, scopes: Collection[str], tenant: str | None) -> str:
        check_identity(name, scopes, tenant)
        await self._bus.refresh()
        if self._has(name):
            raise UsageError(f"there is already a token named {name}; revoke it first")
        token = f"amp_{secrets.token_urlsafe(32)}"
        ordered = tuple(scope for scope in SCOPES if scope in scopes)
        issued = TokenIssued(name=name, digest=_digest(token), scopes=ordered, tenant=tenant)
        await self._bus.append(_STREAM, self._seq + 1, issued)
        return token

    async def revoke(self, name: str) -> None:
        await self._bus.refresh()
        if not self._has(name):
            raise NotFoundError(f"there is no token named {name}")
        await self._bus.append_next(_STREAM, TokenRevoked(name=name))

    def _has(self, name: str) -> bool:
        return any(issued.name == name for issued in self.current.values())

    def _apply(self, record: Record) -> None:
        if record.seq <= self._seq:
            return
        self._seq, event = record.seq, record.event
        if isinstance(event, TokenIssued):
            self.current[event.digest] = event
        elif isinstance(event, TokenRevoked):
            self.current = {k: it for k, it in self.current.items() if it.name != event.name}


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
