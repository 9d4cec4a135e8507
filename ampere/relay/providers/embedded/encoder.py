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


async def open_model(name: str) -> "Encoder":
    return await asyncio.to_thread(_load, name.removeprefix(LOCAL))


class Encoder:
    def __init__(self, tokenizer: Any, session: Any) -> None:
        self._tokenizer = tokenizer
        self._session = session

    async def embed(self, texts: Sequence[str], settings: object) -> Embedded:
        return await asyncio.to_thread(self._embed, texts)

    def _embed(self, texts: Sequence[str]) -> Embedded:
        vectors, tokens = [], 0
        for encoded in map(self._tokenizer.encode, texts):
            known = {
                "input_ids": encoded.ids,
                "attention_mask": encoded.attention_mask,
                "token_type_ids": encoded.type_ids,
            }
            inputs = {i.name: numpy.array([known[i.name]]) for i in self._session.get_inputs()}
            vectors.append(self._session.run(None, inputs)[0][0].mean(axis=0).tolist())
            tokens += len(encoded.ids)
        return Embedded(vectors, tokens, 0.0)


@cache
def _load(source: str) -> Encoder:
    folder = fetch(source, _FILES)
    if not all((folder / file).is_file() for file in _FILES):
        raise ModelError(f"{folder} is not an embedding model: it needs {' and '.join(_FILES)}")
    tokenizer = Tokenizer.from_file(str(folder / _FILES[0]))
    tokenizer.enable_truncation(_MOST_TOKENS)
    tokenizer.no_padding()
    return Encoder(tokenizer, onnxruntime.InferenceSession(folder / _FILES[1]))
