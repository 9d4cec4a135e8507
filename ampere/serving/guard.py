"""Keeps other sites and other machines out, and tells browsers to treat text as text."""

from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Match
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ampere.projections.otel.live import continuing
from ampere.serving.access import Access
from ampere.serving.callers import CALLER, OWNER, Caller, require

_PROXIES_SAY = ("forwarded", "x-forwarded-for", "x-real-ip")
_HEADERS = {
    # Trusted types make it an error for any script, an app's too, to parse a string as HTML.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _name_in(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _as_json(visit: HTTPConnection, refusal: HTTPException) -> Response:
    return JSONResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)


class Guard:
    """Routes behind it find who is calling with `caller_of`. The `public` ones ask for nobody.

    The `unscoped` ones check no scope themselves, so looking needs "read" and the rest "admin".
    """

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        public: Sequence[BaseRoute] = (),
        refuse: Callable[[HTTPConnection, HTTPException], Response] = _as_json,
        unscoped: Sequence[BaseRoute] = (),
    ) -> None:
        self._app = app
        self._access = access
        self._hosts = {_name_in(host.lower()) for host in hosts}
        self._origins = [origin.lower().removesuffix("/") for origin in origins]
        self._public = public
        self._refuse = refuse
        self._unscoped = unscoped

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            elif message["type"] == "websocket.send" and self._access.is_revoked(visit):
                await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
                raise ConnectionResetError  # which a route sees as its client's leaving
            await send(message)

        visit = HTTPConnection(scope)
        try:
            self._check_site(visit)
            stop = self._access.sign_in(visit)
            is_unscoped = _matches(self._unscoped, scope)
            if not stop and (is_unscoped or not _matches(self._public, scope)):
                scope[CALLER] = caller = await self._identify(visit)
                if is_unscoped:
                    only_looks = scope.get("method") in ("GET", "HEAD")
                    require(caller, "read" if only_looks else "admin", all_tenants=True)
        except HTTPException as refusal:
            stop = self._refuse(visit, refusal)
        with continuing(visit.headers.get("traceparent")):
            return await (stop or self._app)(scope, receive, send_with_headers)

    def _check_site(self, visit: HTTPConnection) -> None:
        host, origin = visit.headers.get("host", "").lower(), visit.headers.get("origin")
        name = _name_in(host or "localhost")  # HTTP/1.0 may leave it out, and no browser does
        # A page that rebinds its name to this machine always sends that name, never an address.
        is_known = is_loopback(name) or name in self._hosts
        if not (is_known or (self._access.is_protected and _address(name))):
            why = "that Host is foreign; allow it with --allow-host or hosts=[...]"
            raise HTTPException(403, why)
        allowed = (f"http://{host}", f"https://{host}", *self._origins)
        if origin is not None and origin.lower() not in allowed:
            raise HTTPException(403, "a page from another Origin may not use this server")

    async def _identify(self, visit: HTTPConnection) -> Caller:
        if self._access.is_protected:
            return await self._access.identify(visit)
        peer = visit.client.host if visit.client else ""
        is_proxied = any(name in visit.headers for name in _PROXIES_SAY)
        if is_proxied or (_address(peer) and not is_loopback(peer)):
            raise HTTPException(403, "to be used from another machine or a proxy, it needs a token")
        return OWNER


def _matches(routes: Sequence[BaseRoute], scope: Scope) -> bool:
    return any(route.matches(scope)[0] != Match.NONE for route in routes)
