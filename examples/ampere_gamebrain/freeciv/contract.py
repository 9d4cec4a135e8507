"""The brain, as an engine sees it over HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from ampere import AmpereError, UsageError


class Choice(BaseModel):
    action_id: str


class Orders(BaseModel):
    choices: list[Choice]
    degraded: bool = False


class Brain:
    def __init__(self, client: httpx.AsyncClient, url: str, patience: float) -> None:
        self._client = client
        self._url = url
        self._patience = patience

    async def decide(self, view: dict[str, Any]) -> Orders:
        try:
            return Orders.model_validate_json(await self.call("decide", view))
        except ValidationError:
            raise AmpereError(f"the brain at {self._url} did not answer with orders") from None

    async def call(self, route: str, body: dict[str, Any] | None = None) -> bytes:
        brain = f"the brain at {self._url}"
        try:
            async with asyncio.timeout(self._patience):
                reply = await self._client.request(
                    "POST" if body else "GET", f"{self._url.rstrip('/')}/{route}", json=body
                )
        except TimeoutError:
            raise AmpereError(
                f"the game stalled: {brain} did not answer /{route} in {self._patience:g} s"
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UsageError(f"cannot reach {brain}: {error or type(error).__name__}") from None
        if not reply.is_success:
            said = " ".join(reply.text[:200].split())
            raise AmpereError(f"{brain} answered /{route} with {reply.status_code}: {said}")
        return reply.content


@asynccontextmanager
async def reach(url: str, patience: float) -> AsyncIterator[Brain]:
    # A proxy from the environment could not reach a brain on loopback.
    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        brain = Brain(client, url, patience)
        await brain.call("health")
        yield brain
