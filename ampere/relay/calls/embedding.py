"""A request for vectors, made as any other call is, with the same limits and retries."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ampere.bus.events import builtin
from ampere.bus.events.messages import Message, Usage
from ampere.plugins.permissions.gate import Denied
from ampere.relay.calls.call_log import CallLog
from ampere.relay.model import ModelReply, ModelRequest, OnText, provider_of

# The most texts and tokens that a provider takes in one request.
_BATCHES = {
    "azure": (2048, 300_000),
    "dashscope": (10, 80_000),
    "gemini": (100, 200_000),
    "mistral": (128, 16_000),
    "openai": (2048, 300_000),
    "vertex_ai": (250, 20_000),
    "voyage": (128, 120_000),
}
_ANY_BATCH = 96, 100_000  # Cohere's, which is the smallest of the other large providers


def batches(model: str, texts: Sequence[str]) -> Iterator[list[str]]:
    most, most_tokens = _BATCHES.get(provider_of(model), _ANY_BATCH)
    batch: list[str] = []
    tokens = 0
    for text in texts:
        size = len(text.encode())  # no token is shorter than a byte
        if batch and (len(batch) == most or tokens + size > most_tokens):
            yield batch
            batch, tokens = [], 0
        batch.append(text)
        tokens += size
    yield batch


class EmbeddingCall(CallLog):
    """Both the model and the log of one batch. It keeps the vectors, and what they consumed."""

    def __init__(self, name: str, encoder: Any, settings: Mapping[str, Any]) -> None:
        self.name = name
        self.vectors: Sequence[Sequence[float]] = ()
        self.billed: list[Usage] = []
        self._encoder = encoder
        self._settings = settings

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        texts = [message.text for message in request.messages]
        embedded = await self._encoder.embed(texts, self._settings)
        self.vectors = embedded.vectors
        return ModelReply(Message("assistant"), embedded.tokens, 0, embedded.cost)

    def append(self, event: builtin.CallNote | builtin.CallEnded) -> None:
        if isinstance(event, builtin.PermissionDenied):
            raise Denied(event)
        if usage := getattr(event, "usage", None):
            self.billed.append(usage)
