"""Finds out who a request is from: by the server's token, a named token, or the app's sign-in."""

import hashlib
import inspect
import logging
import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response

from ampere.errors import UsageError
from ampere.runtime.runtime import Runtime, engine_of, is_open
from ampere.runtime.tokens import Tokens
from ampere.serving.callers import OWNER, Caller

logger = logging.getLogger("ampere")

Authenticate = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]

_NAMED_TOKEN = "ampere.token"  # in an ASGI scope


class Access:
    """With `cookies`, a browser may open `/?token=TOKEN` once, in place of sending a header."""

    def __init__(
        self,
        runtime: Runtime[Any] | None = None,
        token: str | None = None,
        authenticate: Authenticate | None = None,
        *,
        cookies: bool = False,
    ) -> None:
        if token is not None and not re.fullmatch(r"[\w.~-]{12,}", token, re.ASCII):
            raise UsageError("a token is at least 12 letters, digits, or any of _.~-")
        self._runtime = runtime
        self._token = token
        self._known: Tokens | None = None
        self._authenticate = authenticate
        # Ports share cookies, so servers with different tokens must not share the name.
        name = "ampere-" + hashlib.sha256((token or "").encode()).hexdigest()[:4]
        self._cookie = name if cookies else None

    @property
    def is_protected(self) -> bool:
        tokens = self._tokens
        return bool(self._token or self._authenticate or (tokens and tokens.are_required))

    def sign_in(self, visit: HTTPConnection) -> Response | None:
        """Moves a token out of the address, which people copy and share."""
        given = self._cookie and visit.scope["type"] == "http" and visit.query_params.get("token")
        if not (self._cookie and given and self._holder_of(given)):
            return None
        welcome = RedirectResponse("./", 303)
        secure = visit.scope["scheme"] == "https"
        welcome.set_cookie(self._cookie, given, secure=secure, httponly=True)
        return welcome

    async def identify(self, visit: HTTPConnection) -> Caller:
        bearer = re.sub(r"(?i)^bearer +", "", visit.headers.get("authorization", ""))
        for given in bearer, self._cookie and visit.cookies.get(self._cookie):
            if given and (caller := self._holder_of(given)):
                visit.scope[_NAMED_TOKEN] = given
                return caller
        if caller := await self._ask_app(visit):
            return caller
        advice = (
            "open /?token=TOKEN once, or send the token" if self._cookie else "send a valid token"
        )
        raise HTTPException(401, f"{advice} as a Bearer", {"WWW-Authenticate": "Bearer"})

    def is_revoked(self, visit: HTTPConnection) -> bool:
        """For a response that has no end of its own."""
        return _NAMED_TOKEN in visit.scope and not self._holder_of(visit.scope[_NAMED_TOKEN])

    @property
    def _tokens(self) -> Tokens | None:
        """Those last known stay in force once the runtime has closed."""
        if self._runtime and is_open(self._runtime):
            self._known = engine_of(self._runtime).tokens
        return self._known

    def _holder_of(self, token: str) -> Caller | None:
        if self._token and secrets.compare_digest(ascii(token), ascii(self._token)):
            return OWNER
        issued = self._tokens and self._tokens.find(token)
        return Caller(issued.name, issued.scopes, issued.tenant) if issued else None

    async def _ask_app(self, visit: HTTPConnection) -> Caller | None:
        try:
            found = self._authenticate(visit) if self._authenticate else None
            caller = await found if inspect.isawaitable(found) else found
            if not isinstance(caller, Caller | None):
                raise UsageError(f"it must return a Caller or None, not {type(caller).__name__}")
        except HTTPException:
            raise
        except Exception as error:  # its message may quote a credential
            why = error if isinstance(error, UsageError) else type(error).__name__
            logger.warning("authenticate failed, so the request is refused: %s", why)
            return None
        return caller
