"""A model on a server: which wire format it is spoken to in, and by which client."""

import asyncio
import importlib
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ampere.errors import ModelError
from ampere.relay import trimming
from ampere.relay.model import (
    Embedded,
    ModelReply,
    ModelRequest,
    OnText,
    reply_limit,
)
from ampere.relay.providers import caching, claude
from ampere.relay.providers.clients import direct
from ampere.relay.providers.clients.direct import DirectClient, Endpoint
from ampere.relay.providers.clients.pacing import Pacer
from ampere.relay.providers.failures import check_for_error
from ampere.relay.providers.formats import anthropic, chat, responses
from ampere.relay.providers.formats.wire import Format, Json, WireRequest
from ampere.relay.providers.listings import Listing, catalogue
from ampere.relay.providers.reply_reader import ReplyReader
from ampere.relay.providers.request_adapter import Target, adapt
from ampere.relay.providers.settings import reasons, refused_by_claude, refused_by_openai

if TYPE_CHECKING:
    from ampere.relay.providers.clients.through_litellm import LitellmClient

logger = logging.getLogger("ampere")

_OPENAIS_OWN = re.compile(r"https?://(\w+\.)?api\.openai\.com(/|$)")
_OLLAMAS_LEAST_CONTEXT = 4096
_TYPICAL_REPLY_TOKENS = 1024


async def open_model(name: str) -> "HostedModel":
    return await asyncio.to_thread(HostedModel, name)


def _litellm() -> Any:
    return importlib.import_module(f"{__package__}.clients.through_litellm")


class HostedModel:
    def __init__(self, name: str) -> None:
        """It blocks."""
        provider, _, model = name.partition("/")
        if not model:
            provider, model = catalogue().get(name, {}).get("litellm_provider"), name
        if provider not in direct.DIRECT_PROVIDERS:
            provider, model = _litellm().identify(name)
        self.name = name
        self._wants_responses = model.startswith("responses/")
        model = model.removeprefix("responses/")
        self.listing = Listing(catalogue(), provider, model)
        self.info = self.listing.info
        self._target = Target(provider, model, self.listing)
        # Only litellm knows what an alias stands for, or the older formats.
        self._is_plain = "alias_of" not in catalogue().get(model, {}) and (
            self.listing.entry.get("mode", "chat") in ("chat", "responses", "embedding")
        )
        self._direct = DirectClient()
        self._litellm: LitellmClient | None = None
        self._loading = asyncio.Lock()
        self._warned: set[str] = set()
        self._context = 0
        self._loaded_for: Mapping[str, Any] | None = None

    async def load_client(self, settings: Mapping[str, Any]) -> None:
        """Call before the deadline starts, since importing litellm takes seconds."""
        if settings != self._loaded_for and not self._endpoint(settings):
            await self._through_litellm()
        self._loaded_for = settings

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        if request.output.is_picture:
            return await (await self._through_litellm()).draw(request)
        target, endpoint = self._target, self._endpoint(request.settings)
        form = self._format(request, endpoint)
        wire = adapt(request, await self._settings(request, form, endpoint), target)
        if not target.is_claude:
            return await self._exchange(request, wire, form, endpoint, on_text, None)
        wire.messages = claude.with_valid_ids(wire.messages)
        prefix = claude.drop_stale_thinking(wire)
        try:
            return await self._exchange(request, wire, form, endpoint, on_text, prefix)
        except ModelError as error:
            if not claude.STALE_THINKING.search(str(error)):
                raise
        # Something between here and Claude has changed the conversation.
        wire.messages = claude.without_thinking(wire.messages)
        return await self._exchange(request, wire, form, endpoint, on_text, None)

    async def embed(self, texts: Sequence[str], settings: Mapping[str, Any]) -> Embedded:
        body: Json = {}
        if endpoint := self._endpoint(settings):  # litellm would add retries of its own
            asked = {"model": self._target.model, "input": texts, **settings}
            async for _, event in self._direct.post(endpoint, "/embeddings", asked):
                check_for_error(body := event)
        else:
            settings = {name: value for name, value in settings.items() if name != "use_litellm"}
            body = await (await self._through_litellm()).embed(texts, settings)
        tokens = (body.get("usage") or {}).get("prompt_tokens") or trimming.tokens_in(*texts)
        rows = sorted(body.get("data") or (), key=lambda row: row.get("index", 0))
        return Embedded([row["embedding"] for row in rows], tokens, self.info.cost(tokens, 0))

    async def close(self) -> None:
        try:
            await self._direct.close()
        finally:
            if self._litellm:
                await self._litellm.close()

    # Choosing how to ask

    def _endpoint(self, settings: Mapping[str, Any]) -> Endpoint | None:
        return direct.endpoint_for(self._target.provider, settings) if self._is_plain else None

    async def _through_litellm(self) -> "LitellmClient":
        async with self._loading:
            if self._litellm is None:
                names = self.name, self._target.provider, self._target.model
                self._litellm = await asyncio.to_thread(lambda: _litellm().LitellmClient(*names))
        return self._litellm

    def _format(self, request: ModelRequest, endpoint: Endpoint | None) -> Format:
        target = self._target
        if not target.is_openai:
            return anthropic if endpoint else chat
        base = endpoint.base if endpoint else direct.base_of("openai", request.settings)
        at_openai = target.provider == "azure" or bool(_OPENAIS_OWN.match(base))
        is_needed = responses.is_needed(request, target.model, self.listing, at_openai=at_openai)
        return responses if is_needed or self._wants_responses else chat

    async def _settings(
        self, request: ModelRequest, form: Format, endpoint: Endpoint | None
    ) -> Json:
        """Those that this model takes, under the names that it has for them."""
        target, listing = self._target, self.listing
        settings = {name: value for name, value in request.settings.items() if value is not None}
        refused: set[str] = set(responses.NOT_TAKEN if form is responses else ())
        if target.is_openai:
            refused |= refused_by_openai(settings, target.model, listing)
        elif target.is_claude:
            refused |= refused_by_claude(settings)
        if listing.supports("sampling_params") is False:
            refused |= {"temperature", "top_p", "top_k"}
        if not (endpoint or form is responses):
            refused |= (await self._through_litellm()).refused - {
                *settings.get("allowed_openai_params", ())
            }
        if (new := refused & settings.keys() - self._warned) and not settings.get("drop_params"):
            self._warned |= new
            logger.warning(
                "%s is not sent %s, which it does not take", self.name, ", ".join(sorted(new))
            )
        settings = {name: value for name, value in settings.items() if name not in refused}
        if target.provider == "anthropic":
            return claude.with_thinking(settings, listing)
        if target.is_openai and reasons(target.model, listing):
            if form is responses:
                settings.setdefault("include", ["reasoning.encrypted_content"])
            elif "max_tokens" in settings:
                settings["max_completion_tokens"] = settings.pop("max_tokens")
        if target.is_ollama and (context := self._context_for(request)):
            settings.setdefault("num_ctx", context)
        return settings

    def _context_for(self, request: ModelRequest) -> int:
        """Room for this prompt. It only grows, since Ollama reloads the model at each change."""
        reply = reply_limit(request.settings) or _TYPICAL_REPLY_TOKENS
        needed = trimming.estimate(request) * 1.25 + reply
        if needed > max(self._context, _OLLAMAS_LEAST_CONTEXT):
            self._context = 2 ** math.ceil(math.log2(needed))
        return min(self._context, self.info.context_tokens or self._context)

    # Asking

    async def _exchange(
        self,
        request: ModelRequest,
        wire: WireRequest,
        form: Format,
        endpoint: Endpoint | None,
        on_text: OnText | None,
        prefix: str | None,
    ) -> ModelReply:
        body = self._body(wire, form, streamed=on_text is not None)
        caching.mark(body, request, self._target)
        reader = ReplyReader(request, wire, form, self._target, prefix)
        if not endpoint:
            return await reader.read((await self._through_litellm()).post(body), on_text)
        if not on_text:
            return await reader.read(self._direct.post(endpoint, form.PATH, body), None)
        with Pacer(on_text) as pacer:
            return await reader.read(self._direct.post(endpoint, form.PATH, body, pacer), pacer.add)

    def _body(self, wire: WireRequest, form: Format, *, streamed: bool) -> Json:
        body = form.write(wire)
        if streamed:
            body["stream"] = True
            body |= {"stream_options": {"include_usage": True}} if form is chat else {}
        if self._target.is_gemini and wire.tools:
            _declare_for_gemini(body, wire)
        return body


def _declare_for_gemini(body: Json, wire: WireRequest) -> None:
    """litellm would rewrite each schema in a dialect without maps, tuples or recursion."""
    declared = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
        for t in wire.tools
    ]
    search: Json = {"googleSearch": {}}
    theirs = [search if "web_search" in t.get("type", "") else t for t in wire.provider_tools]
    theirs += [search] if "web_search_options" in body and search not in theirs else []
    for tool in body["tools"][: len(declared)]:
        tool["function"]["parameters"] = {"type": "object", "properties": {}}
    tools = [{"functionDeclarations": declared}, *theirs]
    body["extra_body"] = {"tools": tools, **body.get("extra_body", {})}
