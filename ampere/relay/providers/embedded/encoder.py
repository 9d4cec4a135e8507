"""Sentence embeddings in this process: an ONNX model, with its tokens' vectors averaged."""

import asyncio
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from ampere.errors import ModelError
from ampere.relay.model import LOCAL, NEEDS_EMBEDDINGS, Embedded

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

try:
    import numpy
    import onnxruntime
    from tokenizers import Tokenizer

    from ampere.relay.providers.embedded.hub import fetch
except ImportError:
    raise ModelError(NEEDS_EMBEDDINGS) from None

_FILES = ["tokenizer.json", "onnx/model.onnx"]
_MOST_TOKENS = 256
_BATCH = 16


async def open_model(name: str) -> "Encoder":
    return await asyncio.to_thread(_load, name.removeprefix(LOCAL))


class Encoder:
    def __init__(self, tokenizer: Any, session: Any) -> None:
        self._tokenizer = tokenizer
        self._session = session

    async def embed(self, texts: Sequence[str], settings: object) -> Embedded:
        return await asyncio.to_thread(self._embed, texts)

    def _embed(self, texts: Sequence[str]) -> Embedded:
        """Texts of like length share a batch, so that little of it is padding."""
        encoded = self._tokenizer.encode_batch(list(texts))
        order = sorted(range(len(texts)), key=lambda index: len(encoded[index]))
        tokens, vectors = sum(map(len, encoded)), dict[int, list[float]]()
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            vectors.update(zip(batch, self._run([encoded[index] for index in batch]), strict=True))
        return Embedded([vectors[index] for index in range(len(texts))], tokens, 0.0)

    def _run(self, batch: Sequence[Any]) -> list[list[float]]:
        for encoded in batch:
            encoded.pad(len(batch[-1]))
        fields = {"input_ids": "ids", "token_type_ids": "type_ids"}
        inputs = {
            i.name: numpy.array([getattr(encoded, fields.get(i.name, i.name)) for encoded in batch])
            for i in self._session.get_inputs()
        }
        mask = numpy.array([encoded.attention_mask for encoded in batch], "f4")[:, :, None]
        means = (self._session.run(None, inputs)[0] * mask).sum(axis=1) / mask.sum(axis=1)
        return list(means.tolist())


@cache
def _load(source: str) -> Encoder:
    folder = fetch(source, _FILES)
    if not all((folder / file).is_file() for file in _FILES):
        raise ModelError(f"{folder} is not an embedding model: it needs {' and '.join(_FILES)}")
    tokenizer = Tokenizer.from_file(str(folder / _FILES[0]))
    tokenizer.enable_truncation(_MOST_TOKENS)
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    # Its threads would otherwise keep the cores busy after each call, when the search needs them.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return Encoder(tokenizer, onnxruntime.InferenceSession(folder / _FILES[1], options))
