"""Every provider that litellm knows. Importing this takes seconds, so it is done only at need."""

import base64
import json
import os
import warnings
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

# Without these, importing litellm downloads prices and tokenizers, and loads any .env file.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_OFFLINE_MODE", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

import litellm
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Message
from ampere.errors import ModelError, describe
from ampere.relay.model import CHOICES, BilledError, ModelReply, ModelRequest, reply_limit
from ampere.relay.providers.failures import failure
from ampere.relay.providers.formats.wire import DONE, Json
from ampere.relay.providers.settings import TUNING

litellm.suppress_debug_info = True
# litellm's own types set these off, in the middle of the user's output.
warnings.filterwarnings("ignore", "Items? '.*' on TypedDict class")
warnings.filterwarnings("ignore", r"(?s)Pydantic serializer warnings.*ResponseAPIUsage")

_MASK = "\ufdd0"  # Unicode keeps it for a program's own use
_api: Any = litellm  # its annotations are too loose to check against


def identify(name: str) -> tuple[str, str]:
    """The provider and its own name for the model. It blocks."""
    try:
        model, provider, *_ = _api.get_llm_provider(name)
    except _api.BadRequestError:
        raise ModelError(f"no provider is known for this name; use {CHOICES}") from None
    if provider.startswith("ollama"):  # or litellm would ask the server, and block the loop
        for kind in ("ollama", "ollama_chat"):
            known = {"litellm_provider": kind, "mode": "chat"}
            _api.model_cost.setdefault(f"{kind}/{model}", known)
    return provider, model


class LitellmClient:
    # litellm's connections are shared by all its callers on a loop, so the last one closes them.
    _open = 0

    def __init__(self, name: str, provider: str, model: str) -> None:
        self._name = name
        self._provider = provider
        self._model = model
        self._is_ollama = provider.startswith("ollama")
        taken = _api.get_supported_openai_params(model=model, custom_llm_provider=provider)
        self.refused = TUNING - {*taken} if taken else frozenset()
        LitellmClient._open += 1

    async def post(self, body: Json) -> AsyncGenerator[tuple[bool, Json], None]:
        """Yields what `DirectClient.post` does."""
        is_chat = "messages" in body
        name = self._name if is_chat else f"{self._provider}/{self._model}"
        call = _api.acompletion if is_chat else _api.aresponses
        extra: Json = {}  # what the provider said, and litellm would not pass on
        hooks = {"logger_fn": partial(_note_ollamas_ending, extra)} if self._is_ollama else {}
        with self._failures(body):
            response = await call(**hooks | body | {"model": name, "max_retries": 0})
        if not body.get("stream"):
            whole = _as_json(response)
            for choice in whole["choices"] if self._is_ollama else ():
                # Its older route tells no hook how the reply ended.
                is_full = whole["usage"]["completion_tokens"] == reply_limit(body)
                choice["provider_specific_fields"] = extra or {"finish_reason": "length" * is_full}
            yield False, whole
            return
        if is_chat:
            _listen_beneath(response, extra, is_ollama=self._is_ollama)
        try:
            with self._failures(body, is_billed=True):
                async for chunk in response:
                    event = _as_json(chunk)
                    if self._is_ollama:
                        _mend_ollamas(event)
                    # litellm makes up an ending for a stream that stops short, or has only [DONE].
                    if is_chat and not (_has_ended(response) and extra.get("finish_reason", True)):
                        for choice in event.get("choices", ()):
                            choice.pop("finish_reason", None)
                    yield True, event
        finally:
            await response.aclose()
        if any(extra.values()):
            yield True, {"choices": [{"provider_specific_fields": extra}]}
        if is_chat and _has_ended(response):
            yield True, DONE

    async def draw(self, request: ModelRequest) -> ModelReply:
        settings = dict(request.settings)
        if self._provider == "openai":  # litellm reads this for text, but not for pictures
            settings.setdefault("api_base", os.environ.get("OPENAI_API_BASE"))
        if "dall-e" in self._name:  # or it sends an address in place of the picture
            settings.setdefault("response_format", "b64_json")
        with self._failures(settings):
            response = await _api.aimage_generation(
                **settings, model=self._name, prompt=request.messages[-1].text, max_retries=0
            )
        kind = f"image/{request.settings.get('output_format', 'png')}"
        drawn = [image.b64_json for image in response.data if image.b64_json]
        pictures = tuple(Attachment(base64.b64decode(data), kind) for data in drawn)
        cost = response._hidden_params.get("response_cost")
        return ModelReply(Message("assistant", attachments=pictures), cost=cost or None)

    async def embed(self, texts: Sequence[str], settings: Mapping[str, Any]) -> Json:
        with self._failures(settings):
            return _as_json(await _api.aembedding(**settings, model=self._name, input=list(texts)))

    @contextmanager
    def _failures(self, settings: Mapping[str, Any], *, is_billed: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            status = getattr(error, "status_code", None) or 0
            said = str(error).rpartition("Exception - ")[2]
            if "api_key" not in settings and (status == 401 or "key" in said.lower()):
                missing = _api.validate_environment(self._name)["missing_keys"]
                if keys := [name for name in missing if name.endswith("_KEY")]:
                    raise ModelError(f"no API key; set {' or '.join(keys)}", code="setup") from None
            headers = getattr(error, "litellm_response_headers", None) or {}
            named = f"{said} {getattr(error, 'code', '')} {getattr(error, 'body', '')}"
            found = failure(status, headers, named)
            code = "too_long" if isinstance(error, _api.ContextWindowExceededError) else found.code
            reason = str(failure(status, {}, said)) if status else describe(error)
            code = "unavailable" if is_billed and code == "rejected" else code  # it had been taken
            is_unreachable = code == "unavailable" and "connect" in said.lower()
            if is_unreachable and not is_billed:
                reason = f"cannot reach the provider: {reason}"
            kind = BilledError if is_billed or isinstance(error, _api.Timeout) else ModelError
            raise kind(reason, code=code, retry_after=found.retry_after) from None

    async def close(self) -> None:
        LitellmClient._open -= 1
        if not LitellmClient._open:
            await GLOBAL_LOGGING_WORKER.flush()
            await GLOBAL_LOGGING_WORKER.stop()
            await _api.close_litellm_async_clients()
            _api.in_memory_llm_clients_cache.flush_cache()


def _as_json(given: Any) -> Json:
    data: Json = given.model_dump(mode="json", exclude_none=True, warnings=False)
    return data


def _has_ended(stream: Any) -> bool:
    return bool(stream.received_finish_reason or stream.intermittent_finish_reason)


def _listen_beneath(stream: Any, extra: Json, *, is_ollama: bool) -> None:
    """litellm drops a chunk that holds only a refusal, and calls an ending that it lacks "stop".

    It also takes <think> out of each of Ollama's chunks by itself, and so misses a tag that is cut
    in two. That is prevented by masking the tag until the chunk has passed.
    """
    owner, name = stream.completion_stream, "chunk_parser"
    if not hasattr(owner, name):
        owner, name = stream, "chunk_creator"
    convert = getattr(owner, name)

    def noting(chunk: Any, *rest: Any, **more: Any) -> Any:
        if is_ollama:
            extra["finish_reason"] = chunk.get("done_reason")
            for holder, key in (chunk, "response"), (chunk.get("message", {}), "content"):
                if holder.get(key):
                    holder[key] = holder[key].replace("<", _MASK)
        with suppress(AttributeError, LookupError, TypeError):
            choice = dict(dict(chunk)["choices"][0])
            if not choice.get("index"):
                extra["finish_reason"] = extra.get("finish_reason") or choice.get("finish_reason")
                extra["refusal"] = extra.get("refusal", "") + (
                    dict(choice["delta"]).get("refusal") or ""
                )
        return convert(chunk, *rest, **more)

    setattr(owner, name, noting)


def _mend_ollamas(event: Json) -> None:
    event.get("usage", {}).pop("completion_tokens_details", None)  # litellm's guess
    for delta in (choice.get("delta", {}) for choice in event.get("choices", ())):
        if delta.get("content"):
            delta["content"] = delta["content"].replace(_MASK, "<")


def _note_ollamas_ending(extra: Json, call: Json) -> None:
    with suppress(KeyError, TypeError, ValueError):
        extra["finish_reason"] = json.loads(call["original_response"])["done_reason"]
