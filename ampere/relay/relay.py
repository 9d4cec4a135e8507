"""Finds a model by name, and calls it within a deadline and a bounded number of attempts."""

import asyncio
import importlib
import itertools
import random
from collections.abc import Callable

from ampere.bus.secrets import ApiKeys
from ampere.errors import ModelError, UsageError, describe
from ampere.limits import Limits
from ampere.relay.model import Model, ModelReply, ModelRequest, OnText, TransientModelError

LOCAL = "local/"
TINY_MODEL = f"{LOCAL}HuggingFaceTB/SmolLM2-135M-Instruct"
CHOICES = (
    "a hosted model such as anthropic/claude-sonnet-5-5 or openai/gpt-6-luna, "
    f"a local server's such as ollama_chat/qwen3, or an embedded one such as {TINY_MODEL}"
)

_FIRST_PAUSE_SECONDS = 0.5


def name_of(model: str | Model) -> str:
    return model if isinstance(model, str) else model.name


def no_model(agent: str) -> UsageError:
    return UsageError(
        f"{agent} needs a model, and none is set. Pass model= (or --model, or AMPERE_MODEL "
        f"on the command line): {CHOICES}"
    )


class Relay:
    def __init__(self, limits: Limits, keys: ApiKeys) -> None:
        self._limits = limits
        self._keys = keys
        self._opening = asyncio.Lock()
        self._opened: dict[str, Model] = {}

    async def open(self, model: str | Model) -> Model:
        """Import, download and load what the model needs, off the loop and outside any deadline."""
        if not isinstance(model, str):
            return model
        if model not in self._opened:
            async with self._opening:
                if model not in self._opened:
                    module = "embedded" if model.startswith(LOCAL) else "hosted"
                    path = f"{__package__}.{module}"
                    try:
                        provider = await asyncio.to_thread(importlib.import_module, path)
                        self._opened[model] = await provider.open_model(model)
                    except Exception as error:
                        raise self._failure(model, error) from None
        return self._opened[model]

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
            late = ModelError(f"no reply within {seconds:g} s (Limits.model_seconds)")
            # Not chained: a provider's own error may hold a key.
            raise self._failure(model, late if deadline.expired() else error) from None

    def _failure(self, model: str | Model, error: Exception) -> ModelError:
        return ModelError(f"{name_of(model)}: {describe(error, self._keys.hide)}")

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
