"""Who is calling a server, and what they may reach."""

from collections.abc import Collection
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from ampere.runtime.tokens import Scope, check_identity

CALLER = "ampere.caller"  # in an ASGI scope


@dataclass(frozen=True)
class Caller:
    """What `authenticate` returns. Threads belong to the `name`, and approvals record it.

    A caller with a `tenant` reaches only that tenant's runs. The scope "admin" includes the rest.
    """

    name: str
    scopes: Collection[str] = ("chat",)
    tenant: str | None = None

    def __post_init__(self) -> None:
        check_identity(self.name, self.scopes, self.tenant)

    def has(self, scope: Scope) -> bool:
        """Whether the caller holds this scope. An admin holds them all."""
        return scope in self.scopes or "admin" in self.scopes


# Whoever has the server's own token, or is on loopback where nothing protects it.
OWNER = Caller("admin", ("admin",))


def caller_of(visit: HTTPConnection) -> Caller:
    caller: Caller = visit.scope[CALLER]
    return caller


def require(caller: Caller, scope: Scope, *, all_tenants: bool = False) -> None:
    if not caller.has(scope):
        raise HTTPException(403, f"that needs the scope {scope}, which {caller.name} lacks")
    if all_tenants and caller.tenant is not None:
        raise HTTPException(403, f"that spans all tenants, and {caller.name} is limited to one")


def key_prefix(caller: Caller) -> str:
    """No name's prefix begins another's, so a thread's name cannot reach across callers."""
    return "" if caller is OWNER else caller.name.replace("%", "%25").replace("/", "%2F") + "/"
