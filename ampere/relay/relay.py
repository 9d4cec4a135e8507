"""Finds a model by name, and calls it within a deadline and a bounded number of attempts."""

import asyncio
import importlib
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from ampere.bus.secrets import ApiKeys
from ampere.errors import ModelError, UsageError, describe
from ampere.limits import Limits
from ampere.relay.catalogue import ModelInfo
from ampere.relay.model import (
    Embedded,
    LateError,
    Model,
    ModelReply,
    ModelRequest,
    NoModelError,
    OnText,
    SetupError,
    TooLongError,
    TransientModelError,
    name_of,
)

LOCAL = "local/"
TINY_MODEL = f"{LOCAL}HuggingFaceTB/SmolLM2-135M-Instruct"
CHOICES = (
    "a hosted model such as anthropic/claude-sonnet-5-5 or openai/gpt-6-luna, "
    f"a local server's such as ollama_chat/qwen3, or an embedded one such as {TINY_MODEL}"
)

_FIRST_PAUSE_SECONDS = 0.5
_EMBEDDING_SECONDS = 30  # Recall can do without them


@cache
def _in_process() -> ModelInfo:
    return ModelInfo(input_price=0, output_price=0, capabilities=("tools", "structured_output"))


def no_model(agent: str) -> UsageError:
    return NoModelError(
        f"{agent} needs a model, and none is set. Pass model= (or --model, or AMPERE_MODEL "
        f"on the command line): {CHOICES}"
    )


class Relay:
    def __init__(self, limits: Limits, keys: ApiKeys) -> None:
        self._limits = limits
        self._keys = keys
        self._opening: dict[str, asyncio.Lock] = {}
        self._opened: dict[str, Any] = {}

    async def open(self, model: str | Model, local: str = "embedded") -> Any:
        """Import, download and load what the model needs, off the loop and outside any deadline."""
        if not isinstance(model, str):
            return model
        if model not in self._opened:
            async with self._opening.setdefault(model, asyncio.Lock()):
                if model not in self._opened:
                    path = f"{__package__}.{local if model.startswith(LOCAL) else 'hosted'}"
                    try:
                        provider = await asyncio.to_thread(importlib.import_module, path)
                        self._opened[model] = await provider.open_model(model)
                    except Exception as error:
                        raise self._failure(model, SetupError(describe(error))) from None
        return self._opened[model]

    async def describe(self, model: str | Model) -> ModelInfo:
        """What the catalogue knows. It downloads nothing, since this model may not be chosen."""
        if not isinstance(model, str) or model.startswith(LOCAL):
            return _in_process()
        try:
            info: ModelInfo = (await self.open(model)).info
        except ModelError:  # calling it will fail likewise, and be recorded
            return ModelInfo()
        return info

    async def embed(
        self, model: str, texts: Sequence[str], settings: Mapping[str, Any]
    ) -> Embedded:
        opened = await self.open(model, "encoder")
        try:
            async with asyncio.timeout(min(self._limits.model_seconds, _EMBEDDING_SECONDS)):
                embedded: Embedded = await opened.embed(texts, settings)
        except Exception as error:
            late = LateError("no vectors came in time")
            raise self._failure(model, late if isinstance(error, TimeoutError) else error) from None
        return embedded

    async def complete(
        self,
        model: str | Model,
        request: ModelRequest,
        on_text: OnText | None,
        on_retry: Callable[[str], None],
    ) -> ModelReply:
        seconds = self._limits.model_seconds
        opened = await self.open(model)
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await self._attempts(
                    opened, request, on_text, on_retry, deadline.when() or 0
                )
        except Exception as error:
            late = LateError(f"no reply within {seconds:g} s (Limits.model_seconds)")
            # Not chained: a provider's own error may hold a key.
            raise self._failure(model, late if deadline.expired() else error) from None

    def _failure(self, model: str | Model, error: Exception) -> ModelError:
        kind = (
            type(error) if isinstance(error, TooLongError | LateError | SetupError) else ModelError
        )
        return kind(f"{name_of(model)}: {describe(error, self._keys.hide)}")

    async def _attempts(
        self,
        model: Model,
        request: ModelRequest,
        on_text: OnText | None,
        on_retry: Callable[[str], None],
        deadline: float,
    ) -> ModelReply:
        attempts = itertools.count(1)
        while True:
            attempt = next(attempts)
            try:
                return await model.complete(request, on_text)
            except TransientModelError as error:
                pause = error.retry_after
                if pause is None:
                    pause = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                too_late = asyncio.get_running_loop().time() + pause >= deadline
                if attempt > self._limits.model_retries or too_late:
                    tried = f" ({attempt} attempts)" if attempt > 1 else ""
                    raise ModelError(f"{error}{tried}") from None
                on_retry(describe(error))
                await asyncio.sleep(pause)

    async def close(self) -> None:
        for model in self._opened.values():
            if close := getattr(model, "close", None):
                await close()
