"""Every provider that litellm knows. Importing this takes seconds, so the relay does it lazily."""

import asyncio
import base64
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

# Without these, importing litellm downloads prices and tokenizers, and loads any .env file.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_OFFLINE_MODE", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

import litellm
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

from ampere.bus.attachment import Attachment
from ampere.bus.messages import Message
from ampere.errors import ModelError, describe
from ampere.relay import chat
from ampere.relay.catalogue import Capability, ModelInfo
from ampere.relay.model import (
    Embedded,
    ModelReply,
    ModelRequest,
    OnText,
    SetupError,
    TooLongError,
    TransientModelError,
)
from ampere.relay.relay import CHOICES

litellm.suppress_debug_info = True
# litellm's own types set this off, in the middle of the user's output.
warnings.filterwarnings("ignore", "Items? '.*' on TypedDict class")

_RETRIED_STATUSES = (408, 409, 429)
_CAPABILITIES: dict[Capability, str] = {
    "tools": "function_calling",
    "structured_output": "response_schema",
    "images": "vision",
    "pdf": "pdf_input",
    "reasoning": "reasoning",
}
_api: Any = litellm  # its annotations are too loose to check against


async def open_model(name: str) -> "HostedModel":
    try:
        model, provider, *_ = await asyncio.to_thread(_api.get_llm_provider, name)
    except _api.BadRequestError:
        raise ModelError(f"no provider is known for this name; use {CHOICES}") from None
    info = _catalogue(model, provider)
    if provider.startswith("ollama"):  # or litellm would ask the server, and block the loop
        for kind in ("ollama", "ollama_chat"):
            known = {"litellm_provider": kind, "mode": "chat"}
            _api.model_cost.setdefault(f"{kind}/{model}", known)
    return HostedModel(name, provider, info)


def _catalogue(model: str, provider: str) -> ModelInfo:
    """From litellm's bundled table. Its own lookup would ask some providers over the network."""
    is_ollama = provider.startswith("ollama")
    provider = "ollama" if is_ollama else provider
    entry = _api.model_cost.get(f"{provider}/{model}") or {}
    bare = _api.model_cost.get(model, {})
    if not entry and bare.get("litellm_provider", "").startswith(provider):
        entry = bare
    prices = [entry.get(f"{side}_cost_per_token") for side in ("input", "output")]
    if is_ollama and not model.endswith("cloud"):
        prices = [0, 0]
    input_price, output_price = (None if price is None else price * 1e6 for price in prices)
    return ModelInfo(
        input_price=input_price,
        output_price=output_price,
        context_tokens=entry.get("max_input_tokens") or None,
        output_tokens=entry.get("max_output_tokens") or None,
        capabilities=[name for name, key in _CAPABILITIES.items() if entry.get(f"supports_{key}")],
    )


class HostedModel:
    # litellm's connections are shared by all its callers on a loop, so the last one closes them.
    _open = 0

    def __init__(self, name: str, provider: str, info: ModelInfo) -> None:
        self.name = name
        self._provider = provider
        self.info = info
        HostedModel._open += 1

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        if request.output.is_picture:
            return await self._draw(request)
        # Claude's response format closes every object, so that a `dict` could only be empty.
        by_tool = "claude" in self.name and chat.has_free_keys(request.output.schema)
        arguments = chat.arguments(request, answer_by_tool=by_tool)
        arguments |= {"model": self.name, "max_retries": 0}
        arguments.pop("num_retries", None)
        with self._failures(request.settings):
            if on_text:
                response = await _stream(arguments, on_text)
            else:
                response = await _api.acompletion(**arguments)
        if not (response and response.choices):
            raise TransientModelError("the reply was empty")
        choice, usage = response.choices[0], response.usage
        said = choice.message.model_dump()
        if refusal := (said.get("provider_specific_fields") or said).get("refusal"):
            raise ModelError(f"it refused: {refusal}")
        if not usage.prompt_tokens:  # not reported, and a budget must not take that for free
            usage.prompt_tokens = _api.token_counter(messages=arguments["messages"])
            usage.completion_tokens = _api.token_counter(messages=[said])
        return ModelReply(
            chat.read_reply(said, request),
            usage.prompt_tokens,
            usage.completion_tokens,
            self._cost(response),
            choice.finish_reason,
        )

    async def _draw(self, request: ModelRequest) -> ModelReply:
        settings = dict(request.settings)
        if self._provider == "openai":  # litellm reads this for text, but not for pictures
            settings.setdefault("api_base", os.environ.get("OPENAI_API_BASE"))
        if "dall-e" in self.name:  # or it sends an address in place of the picture
            settings.setdefault("response_format", "b64_json")
        with self._failures(settings):
            response = await _api.aimage_generation(
                **settings, model=self.name, prompt=request.messages[-1].text, max_retries=0
            )
        kind = f"image/{request.settings.get('output_format', 'png')}"
        drawn = [image.b64_json for image in response.data if image.b64_json]
        pictures = tuple(Attachment(base64.b64decode(data), kind) for data in drawn)
        cost = response._hidden_params.get("response_cost")
        return ModelReply(Message("assistant", attachments=pictures), cost=cost or None)

    async def embed(self, texts: Sequence[str], settings: Mapping[str, Any]) -> Embedded:
        with self._failures(settings):
            response = await _api.aembedding(**settings, model=self.name, input=list(texts))
        tokens = response.usage.prompt_tokens
        return Embedded(
            [row["embedding"] for row in response.data], tokens, self.info.cost(tokens, 0)
        )

    def _cost(self, response: Any) -> float | None:
        """litellm also knows the prices of cached tokens and of long prompts."""
        if isinstance(billed := getattr(response.usage, "cost", None), float | int) and billed > 0:
            return float(billed)  # as OpenRouter and other gateways report
        if not (self.info.input_price or self.info.output_price):
            return self.info.cost(0, 0)
        try:
            return float(_api.completion_cost(completion_response=response, model=self.name))
        except Exception:  # litellm raises a bare Exception for a model it has no price for
            return None

    @contextmanager
    def _failures(self, settings: Mapping[str, Any]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            status = getattr(error, "status_code", None) or 0
            reason = describe(error).rpartition("Exception - ")[2]
            if "api_key" not in settings and (status == 401 or "key" in reason.lower()):
                missing = _api.validate_environment(self.name)["missing_keys"]
                if keys := [name for name in missing if name.endswith("_KEY")]:
                    raise SetupError(f"no API key; set {' or '.join(keys)}") from None
            is_too_long = getattr(error, "code", None) == "context_length_exceeded"
            if is_too_long or isinstance(error, _api.ContextWindowExceededError):
                raise TooLongError(reason) from None
            if status in _RETRIED_STATUSES or status >= 500:
                headers = getattr(error, "litellm_response_headers", None) or {}
                wait = str(headers.get("retry-after", ""))
                if "connect" in reason.lower():
                    reason = f"cannot reach the provider: {reason}"
                raise TransientModelError(reason, float(wait) if wait.isdigit() else None) from None
            raise (SetupError if status == 401 else ModelError)(reason) from None

    async def close(self) -> None:
        HostedModel._open -= 1
        if not HostedModel._open:
            await GLOBAL_LOGGING_WORKER.flush()
            await GLOBAL_LOGGING_WORKER.stop()
            await _api.close_litellm_async_clients()
            _api.in_memory_llm_clients_cache.flush_cache()


async def _stream(arguments: dict[str, Any], on_text: OnText) -> Any:
    chunks = []
    stream = await _api.acompletion(
        **arguments, stream=True, stream_options={"include_usage": True}
    )
    try:
        async for chunk in stream:
            chunks.append(chunk)
            if chunk.choices and (text := chunk.choices[0].delta.content):
                on_text(text)
    finally:
        await stream.aclose()
    response = _api.stream_chunk_builder(chunks, messages=arguments["messages"])
    # litellm makes up an ending for a body with nothing in it, such as a proxy's page.
    said = response.choices[0].message if response and response.choices else None
    is_real = stream.received_finish_reason or (said and (said.content or said.tool_calls))
    return response if is_real else None
