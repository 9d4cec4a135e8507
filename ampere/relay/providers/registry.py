"""Opens each model once, by its name."""

import asyncio
import importlib
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from ampere.bus.encoding.api_keys import ApiKeys
from ampere.errors import ModelError, describe
from ampere.relay.catalogue import ModelInfo
from ampere.relay.model import LOCAL, Model, name_of
from ampere.relay.providers.listings import Listing

_IN_PROCESS = ModelInfo(input_price=0, output_price=0, capabilities=("tools", "structured_output"))


class Providers:
    def __init__(self, keys: ApiKeys) -> None:
        self._keys = keys
        self._opening: dict[str, asyncio.Lock] = {}
        self._opened: dict[str, Any] = {}

    async def open(self, model: str, local: str = "embedded.generator") -> Any:
        """Import, download and load what the model needs, off the loop and outside any deadline."""
        if model not in self._opened:
            async with self._opening.setdefault(model, asyncio.Lock()):
                if model not in self._opened:
                    path = f"{__package__}.{local if model.startswith(LOCAL) else 'hosted'}"
                    try:
                        provider = await asyncio.to_thread(importlib.import_module, path)
                        self._opened[model] = await provider.open_model(model)
                    except Exception as error:
                        raise self.failure(model, error, "setup") from None
        return self._opened[model]

    async def ready(self, model: str | Model, settings: Mapping[str, Any]) -> Model:
        """The model, with the client that these settings call for."""
        if not isinstance(model, str):
            return model
        opened: Model = await self.open(model)
        if load_client := getattr(opened, "load_client", None):
            await load_client(settings)
        return opened

    async def describe(self, model: str | Model) -> ModelInfo:
        """What the catalogue knows. It downloads nothing, since this model may not be chosen."""
        if not isinstance(model, str) or model.startswith(LOCAL):
            return _IN_PROCESS
        try:
            info: ModelInfo = (await self.open(model)).info
        except ModelError:  # calling it will fail likewise, and be recorded
            return ModelInfo()
        return info

    def listing(self, model: str | Model) -> Listing | None:
        """Its entry in litellm's catalogue, if it is a hosted model that has been opened."""
        return getattr(self._opened.get(name_of(model)), "listing", None)

    def failure(self, name: str, error: Exception, code: str | None = None) -> ModelError:
        """It names the model, and holds no key."""
        code = code or (error.code if isinstance(error, ModelError) else "model")
        return ModelError(f"{name}: {describe(error, self._keys.hide)}", code=code)

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for model in self._opened.values():
                if close := getattr(model, "close", None):
                    stack.push_async_callback(close)
