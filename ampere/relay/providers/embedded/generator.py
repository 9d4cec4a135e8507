"""Open models run in this process, by mistral.rs."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ampere.errors import ModelError, needs_extra
from ampere.relay.model import LOCAL, ModelReply, ModelRequest, OnText, reply_limit
from ampere.relay.providers.embedded import constrained

os.environ.setdefault("RUST_LOG", "error")  # or it logs to standard output

try:
    import mistralrs

    from ampere.relay.providers.embedded.hub import fetch
except ImportError:
    raise ModelError(needs_extra("embedded models need", "local")) from None

_FILES = ["*.json", "*.safetensors", "*.jinja", "*.model", "*.txt"]
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_MAX_TOKENS = 512

# Loading takes seconds and much memory, so every runtime in the process shares a loaded model.
_loaded: dict[Path, Any] = {}
_loading = threading.Lock()
_sending = threading.Lock()  # a runner raises if two threads hand it requests at once


async def open_model(name: str) -> "EmbeddedModel":
    return EmbeddedModel(name, await asyncio.to_thread(_load, name.removeprefix(LOCAL)))


def _load(source: str) -> Any:
    with _loading:
        folder = _fetch(source).resolve()
        if folder not in _loaded:
            which = mistralrs.Which.Plain(model_id=str(folder), dtype=mistralrs.ModelDType.F32)
            # One reply at a time: a batch of prompts fails once quantised, and is no faster.
            options: Any = {"in_situ_quant": "Q8_0", "token_source": "none", "max_seqs": 1}
            _loaded[folder] = mistralrs.Runner(which, **options)  # type: ignore[arg-type]
        return _loaded[folder]


def _fetch(source: str) -> Path:
    folder = fetch(source, _FILES)
    if not ((folder / "config.json").is_file() and any(folder.glob("*.safetensors"))):
        raise ModelError(f"{folder} is not a model: it needs config.json and .safetensors weights")
    return folder


class EmbeddedModel:
    def __init__(self, name: str, runner: Any) -> None:
        self.name = name
        self._runner = runner

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        if any(message.attachments for message in request.messages):
            raise ModelError("embedded models read only text, and this request has an attachment")
        if request.output.is_picture:
            raise ModelError("embedded models write only text, and cannot draw")
        loop = asyncio.get_running_loop()
        abandoned = threading.Event()
        reader = constrained.ReplyReader(request)

        def show(piece: str) -> None:
            if not abandoned.is_set() and (text := reader.feed(piece)) and on_text:
                on_text(text)

        def on_piece(piece: str) -> bool:
            loop.call_soon_threadsafe(show, piece)
            return not abandoned.is_set()

        try:
            last = await asyncio.to_thread(self._generate, _translate(request), on_piece)
        except ValueError as error:
            code = "too_long" if "greater than" in str(error) else "rejected"
            raise ModelError(error, code=code) from None
        finally:
            abandoned.set()
        usage, finish = last.usage, last.choices[0].finish_reason
        return ModelReply(
            reader.message(), usage.prompt_tokens, usage.completion_tokens, 0.0, finish
        )

    def _generate(self, request: Any, on_piece: Callable[[str], bool]) -> Any:
        with _sending:
            chunks = self._runner.send_chat_completion_request(request)
        chunk = None
        for chunk in chunks:
            if not on_piece(chunk.choices[0].delta.content or ""):
                break
        return chunk


def _translate(request: ModelRequest) -> Any:
    settings, schema = request.settings, constrained.reply_schema(request)
    stop = settings.get("stop")
    return mistralrs.ChatCompletionRequest(
        model="default",
        messages=constrained.plain_messages(request),
        stream=True,
        max_tokens=reply_limit(settings) or _MAX_TOKENS,
        stop_seqs=[stop] if isinstance(stop, str) else stop,
        grammar=json.dumps(schema) if schema else None,
        grammar_type="json_schema" if schema else None,
        **{name: settings[name] for name in _SAMPLING if name in settings},
    )
