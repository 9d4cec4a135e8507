"""A model that runs the user's own Claude Code client, with its tools off."""

import asyncio
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

from ampere import Message, ModelError, UsageError
from ampere.models import ModelReply, ModelRequest

NAME = "claude-code"

# No tools, MCP servers, hooks or skills, and nothing kept.
_ALONE = (
    *("--print", "--output-format", "json", "--tools", "", "--strict-mcp-config"),
    *("--setting-sources", "", "--disable-slash-commands", "--no-session-persistence"),
)
_TRANSIENT = re.compile(
    r"API Error: (429|5\d\d)|\(429\)|overloaded|limiting requests|timed out|connect", re.IGNORECASE
)


class _Usage(BaseModel):
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0


class _Result(BaseModel):
    is_error: bool
    subtype: str = ""
    result: str = ""
    errors: list[str] = []
    total_cost_usd: float | None = None
    usage: _Usage = _Usage()


class ClaudeCode:
    def __init__(self, command: str, model: str | None) -> None:
        self.name = f"{NAME}/{model or 'default'}"
        self._command = command
        self._model = model

    def program(self) -> str:
        if found := shutil.which(self._command):
            return str(Path(found).absolute())  # since it runs in another folder
        raise UsageError(f"there is no program {self._command}: install it, or set NA_COMMAND")

    async def complete(self, request: ModelRequest, on_text: object) -> ModelReply:
        chosen = {"--model": self._model, "--effort": request.settings.get("reasoning_effort")}
        flags = [f"{flag}={value}" for flag, value in chosen.items() if value]
        shape = f"Reply with only JSON that fits this schema: {json.dumps(request.output.schema)}"
        texts = [*(message.text for message in request.messages), shape]
        # The client attaches any file that a prompt names after an @. JSON reads this as the same.
        prompt = "\n\n".join(texts).replace("@", "\\u0040")
        said = await self._run([*flags, f"--system-prompt={request.instructions}"], prompt)
        if said.is_error:
            code = "unavailable" if _TRANSIENT.search(said.result) else "rejected"
            raise ModelError(said.result or "; ".join(said.errors) or said.subtype, code=code)
        used = said.usage
        cached = used.cache_read_input_tokens
        return ModelReply(
            Message("assistant", said.result),
            used.input_tokens + used.cache_creation_input_tokens + cached,
            used.output_tokens,
            said.total_cost_usd,
            cached_tokens=cached,
        )

    async def _run(self, flags: list[str], prompt: str) -> _Result:
        env = os.environ | {"CLAUDE_CODE_MAX_RETRIES": "0"}  # the relay makes the attempts
        env.pop("ANTHROPIC_API_KEY", None)  # which it would bill in place of the login, unasked
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        with TemporaryDirectory(prefix="ampere-client-") as empty:  # so it reads no project's files
            process = await asyncio.create_subprocess_exec(
                self.program(), *_ALONE, *flags, **pipes, cwd=empty, env=env, start_new_session=True
            )
            try:
                output, errors = await process.communicate(prompt.encode(errors="replace"))
            except asyncio.CancelledError:
                _kill(process)
                raise
        try:
            found = json.loads(output)
            # A client that is set to be verbose lists every message, with the result last.
            return _Result.model_validate(found[-1] if isinstance(found, list) else found)
        except (ValueError, IndexError):
            said = (errors or output).decode(errors="replace").strip()[-300:]
            raise ModelError(
                f"{self._command} gave no result, with status {process.returncode}: {said}"
            ) from None


def _kill(process: asyncio.subprocess.Process) -> None:
    """With its children, since the program may be a script around the client."""
    with suppress(OSError):  # it has just ended
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
