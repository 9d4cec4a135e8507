"""Keeps other sites and other machines out, and tells browsers to treat text as text."""

import hashlib
import secrets
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ampere.projections.otel.live import continuing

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


class Guard:
    def __init__(
        self, app: ASGIApp, token: str | None, hosts: Sequence[str], origins: Sequence[str] = ()
    ) -> None:
        self._app = app
        self._origins = [origin.lower().removesuffix("/") for origin in origins]
        self._token = token
        self._hosts = {_name_in(host.lower()) for host in hosts}
        # Ports share cookies, so servers with different tokens must not share the name.
        self._cookie = "ampere-" + hashlib.sha256((token or "").encode()).hexdigest()[:4]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        visit = HTTPConnection(scope)
        stop = self._if_foreign(visit) or self._if_unknown(visit)
        with continuing(visit.headers.get("traceparent")):
            return await (stop or self._app)(scope, receive, send_with_headers)

    def _if_foreign(self, visit: HTTPConnection) -> Response | None:
        host, origin = visit.headers.get("host", "").lower(), visit.headers.get("origin")
        name = _name_in(host or "localhost")  # HTTP/1.0 may leave it out, and no browser does
        # A page that rebinds its name to this machine always sends that name, never an address.
        if not (is_loopback(name) or name in self._hosts or (self._token and _address(name))):
            return _refuse(403, "that Host is foreign; allow it with --allow-host or hosts=[...]")
        allowed = (f"http://{host}", f"https://{host}", *self._origins)
        if origin is not None and origin.lower() not in allowed:
            return _refuse(403, "a page from another Origin may not use this server")
        return None

    def _if_unknown(self, visit: HTTPConnection) -> Response | None:
        if self._token is None:
            peer = visit.client.host if visit.client else ""
            is_proxied = any(name in visit.headers for name in _PROXIES_SAY)
            is_remote = is_proxied or (_address(peer) and not is_loopback(peer))
            return (
                _refuse(403, "to be used from another machine or a proxy, it needs a token")
                if is_remote
                else None
            )
        if visit.scope["type"] == "http" and self._is_token(visit.query_params.get("token")):
            # Out of the address, which people copy and share.
            welcome = RedirectResponse("./", 303)
            secure = visit.scope["scheme"] == "https"
            welcome.set_cookie(self._cookie, self._token, secure=secure, httponly=True)
            return welcome
        bearer = visit.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(bearer) or self._is_token(visit.cookies.get(self._cookie)):
            return None
        return _refuse(401, "open /?token=TOKEN once, or send the token as a Bearer")

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest(ascii(given), ascii(self._token))


def _refuse(status: int, why: str) -> Response:
    return JSONResponse({"error": why}, status)
