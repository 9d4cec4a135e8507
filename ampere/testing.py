"""For testing agents: a scripted model, a clock to wind, and replay of exported runs."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from os import PathLike
from typing import Any

from ampere.bus.encoding.plain import brief
from ampere.bus.events.attachment import Attachment
from ampere.bus.events.base import Event
from ampere.bus.events.messages import Message, ToolRequest
from ampere.errors import ModelError, storable
from ampere.limits import Limits
from ampere.propel.agent import Agent
from ampere.relay.model import ModelReply, ModelRequest, OnText, Unbilled
from ampere.runtime.history.replay import Replay, replay_file

__all__ = ["ManualClock", "ModelRequest", "ScriptedModel", "ToolCall", "replay"]


@dataclass(frozen=True)
class ToolCall:
    """A reply that asks for a tool. Text as `arguments` is sent as it is, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)


Reply = str | Event | Attachment | ToolCall | Sequence[ToolCall] | Exception


class ScriptedModel(Unbilled):
    """Gives each run these replies from the start, or asks a function for each one.

    A list of `ToolCall`s is one reply with parallel calls. An exception is raised.
    Each reply reports `tokens`, in and out, which cost nothing unless `name` is given a price.
    Streamed text takes `pause` seconds a piece.
    """

    def __init__(
        self,
        replies: Sequence[Reply] | Callable[[ModelRequest], Reply | Awaitable[Reply]],
        *,
        name: str = "scripted",
        tokens: tuple[int, int] = (0, 0),
        pause: float = 0,
    ) -> None:
        self.name = name
        self.requests: list[ModelRequest] = []
        self._replies = [replies] if isinstance(replies, str) else replies
        self._tokens = tokens
        self._pause = pause

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        """Keep the request in `requests`, and give the script's next reply."""
        self.requests.append(request)
        reply = await self._next(request)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Attachment):
            return ModelReply(Message("assistant", attachments=(reply,)), *self._tokens)
        if isinstance(reply, str | Event):
            text = storable(reply) if isinstance(reply, str) else request.output.dump(reply)
            if on_text:
                for start in range(0, len(text), size := max(8, len(text) // 50)):
                    on_text(text[start : start + size])
                    if self._pause:
                        await asyncio.sleep(self._pause)
            return ModelReply(Message("assistant", text), *self._tokens)
        calls = [reply] if isinstance(reply, ToolCall) else reply
        requests = (_request(call, f"call_{request.step}_{n}") for n, call in enumerate(calls, 1))
        return ModelReply(
            Message("assistant", calls=tuple(requests)), *self._tokens, finish="tool_calls"
        )

    async def _next(self, request: ModelRequest) -> Reply:
        if callable(self._replies):
            reply = self._replies(request)
            return await reply if inspect.isawaitable(reply) else reply
        if request.step > len(self._replies):
            last = brief(request.messages[-1].text, 200)
            raise ModelError(f"the script has no reply number {request.step}, to: {last}")
        return self._replies[request.step - 1]


def _request(call: ToolCall, call_id: str) -> ToolRequest:
    raw = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return ToolRequest(call_id, call.name, raw)


class ManualClock:
    """A clock for `Runtime(clock=...)` that moves only when told. Await `idle()` after."""

    def __init__(self, now: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self.now = now

    def __call__(self) -> datetime:
        return self.now

    def advance(self, seconds: float | timedelta) -> None:
        """Move the time on. Then `await runtime.idle()` fires what has fallen due."""
        self.now += seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)


def replay(
    path: str | PathLike[str],
    agent: Agent[Any, Any] | Sequence[Agent[Any, Any]],
    *,
    deps: object = None,
    limits: Limits | None = None,
) -> Replay:
    """Check an agent, or a team, against a file from `ampere export`.

    Raises `DivergenceError`, with a diff.
    """
    agents = agent if isinstance(agent, Sequence) else [agent]
    replaying = replay_file(path, agents, deps, limits or Limits())
    with ThreadPoolExecutor(1) as thread:  # so that it works in async tests too
        return thread.submit(asyncio.run, replaying).result()
