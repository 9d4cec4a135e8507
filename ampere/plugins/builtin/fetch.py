"""HTTP GET from granted hosts."""

import asyncio
import re
from typing import TYPE_CHECKING

from ampere.bus.events.attachment import Attachment
from ampere.errors import ToolError, describe
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.permissions.kinds import NetworkDomain
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.tools.decorator import tool
from ampere.plugins.tools.tool import ToolContext

if TYPE_CHECKING:
    import httpx

_MOST_REDIRECTS = 5
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript)|image/svg\+xml|")
_NATIVE = re.compile(r"image/(png|jpeg|gif|webp)|application/pdf")


def _host(url: str) -> NetworkDomain:
    import httpx  # slow to import

    # Read by the parser that will connect, so that the two cannot disagree.
    parsed = httpx.URL(url)
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ToolError("only http:// and https:// addresses can be fetched")
    if not 0 <= (parsed.port or 0) <= 65535:
        raise ToolError(f"there is no port {parsed.port}")
    return NetworkDomain(parsed.host)


class Fetch(Plugin):
    """The limits hold for a whole fetch: all its redirects, and its body once unpacked."""

    manifest = Manifest("fetch", "HTTP fetch", "1", "Fetch pages from granted hosts.")

    def __init__(self, *, max_bytes: int = 2_000_000, timeout: float = 15) -> None:
        self.max_bytes = max_bytes
        self.timeout = timeout

    @tool(requires=[NetworkDomain.of(_host)], read_only=True)
    async def fetch(self, ctx: ToolContext, url: str) -> str | Attachment:
        """Fetch a web page, an image or a PDF."""
        import httpx

        client = await asyncio.to_thread(httpx.AsyncClient, timeout=None, trust_env=False)
        try:
            async with client, asyncio.timeout(self.timeout):
                for _ in range(_MOST_REDIRECTS + 1):
                    await ctx.require(_host(url))
                    # A small packed body can unpack to any size in one piece.
                    plain = {"Accept-Encoding": "identity"}
                    async with client.stream("GET", url, headers=plain) as response:
                        if response.next_request is None:
                            return await self._content(response)
                        url = str(response.next_request.url)
        except Denied as denied:
            denied.args = (f"the page redirects to {url}, and {denied}",)
            raise
        except TimeoutError:
            raise ToolError(f"{url} took over {self.timeout:g} s (Fetch.timeout)") from None
        except httpx.HTTPError as error:
            raise ToolError(f"cannot fetch {url}: {describe(error)}") from None
        raise ToolError(f"{url} redirects more than {_MOST_REDIRECTS} times")

    async def _content(self, response: "httpx.Response") -> str | Attachment:
        from w3lib.encoding import html_to_unicode

        url, declared = response.url, response.headers.get("Content-Type", "")
        kind = declared.partition(";")[0].strip().lower()
        if not response.is_success:
            raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}")
        if not (_TEXT.fullmatch(kind) or _NATIVE.fullmatch(kind)):
            raise ToolError(f"{url} is {kind}, which is not text, an image or a PDF")
        body = bytearray()
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > self.max_bytes:
                raise ToolError(f"{url} is over {self.max_bytes:,} bytes (Fetch.max_bytes)")
        if _NATIVE.fullmatch(kind):
            return Attachment(bytes(body), kind, url.path.rpartition("/")[2])
        return html_to_unicode(declared, bytes(body))[1]
