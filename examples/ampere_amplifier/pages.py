"""A web page's text, fetched through the gate."""

import warnings
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ampere import Context, ToolError, UsageError
from ampere.plugins import NetworkDomain

_LONGEST = 100_000

# About trafilatura's own downloader, which is not used.
warnings.filterwarnings("ignore", "SOCKS support in urllib3")


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://")) and len(text.split()) == 1


def host_of(url: str) -> NetworkDomain:
    try:
        if "@" in urlsplit(url).netloc:
            raise UsageError("an address cannot hold a login, since the journal keeps it")
        if is_url(url) and (host := urlsplit(url).hostname):
            return NetworkDomain(host)
    except ValueError:
        pass
    raise UsageError(f"{url[:200]!r} is not an http:// or https:// address")


async def read_page(ctx: Context[Any], url: str) -> str:
    """Raises `ToolError`."""
    body = await ctx.use("fetch", url=url)
    if not isinstance(body, str) or "\0" in body:
        raise ToolError(f"{url} is a binary file, not a page of text")
    if not (text := await ctx.step(partial(extract, body), returns=str, read_only=True)):
        raise ToolError(f"{url} has no text to read")
    return text


def extract(body: str) -> str:
    import trafilatura  # slow to import

    if trafilatura.load_html(body) is not None:
        body = trafilatura.extract(body, favor_recall=True) or trafilatura.html2txt(body)
    return body.strip()[:_LONGEST]
