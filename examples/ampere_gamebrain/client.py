"""Calls a brain that is already serving."""

from typing import Any

import httpx
from pydantic_core import to_json

from ampere import UsageError

_SECONDS = 130  # past the longest that a route waits


def connect(url: str) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(base_url=url, timeout=_SECONDS, trust_env=False)
    except httpx.InvalidURL as error:
        raise UsageError(f"{url} is not an address: {error}") from None


async def call(
    client: httpx.AsyncClient, method: str, path: str, body: Any = None
) -> dict[str, Any]:
    try:
        response = await client.request(
            method, path, content=None if body is None else to_json(body)
        )
        reply = dict(response.json())
    except (httpx.HTTPError, ValueError, TypeError) as error:
        raise UsageError(f"no game brain answers at {client.base_url}: {error}") from None
    if response.status_code == 404 and "detail" not in reply and path.startswith("agent/"):
        raise UsageError("this brain takes no agent: serve it with --brain agent")
    if response.is_error:
        raise UsageError(str(reply.get("detail") or reply.get("error")))
    return reply
