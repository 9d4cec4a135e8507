"""Speaks OpenAI's chat format and Anthropic's. A reply is 100 words and, but for the last, a call.

The first part of the path is the pause between chunks, in milliseconds.
"""

import asyncio
import json
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from benchmarks.wire.trial import STEPS, WORDS

Json = dict[str, Any]


def chat(model: str, step: int, *, streamed: bool) -> Iterator[Json]:
    function = {"name": "look_up", "arguments": json.dumps({"step": step})}
    calls = [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]
    asks = {"tool_calls": calls} if step < STEPS else {}
    head = {"id": "chatcmpl-1", "created": 1, "model": model}
    usage = {"usage": {"prompt_tokens": 500, "completion_tokens": 120, "total_tokens": 620}}
    end = {"index": 0, "finish_reason": "tool_calls" if asks else "stop"}
    if not streamed:
        message = {"role": "assistant", "content": "".join(WORDS), **asks}
        yield head | usage | {"object": "chat.completion", "choices": [end | {"message": message}]}
        return
    head["object"] = "chat.completion.chunk"
    for delta in [{"role": "assistant"}, *({"content": word} for word in WORDS), asks]:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [end | {"delta": {}}]}
    yield head | usage | {"choices": []}


def anthropic(model: str, step: int, *, streamed: bool) -> Iterator[Json]:
    call = {"type": "tool_use", "id": f"toolu_{step}", "name": "look_up", "input": {"step": step}}
    blocks: list[Json] = [{"type": "text", "text": "".join(WORDS)}, *[call] * (step < STEPS)]
    end = {"stop_reason": "tool_use" if step < STEPS else "end_turn"}
    usage = {"input_tokens": 500, "output_tokens": 120}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    if not streamed:
        yield head | end | {"content": blocks}
        return
    yield {"type": "message_start", "message": head | {"content": []}}
    for index, block in enumerate(blocks):
        empty: Json = {"input": {}} if index else {"text": ""}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        deltas = [{"type": "text_delta", "text": word} for word in WORDS]
        if index:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": end, "usage": usage}
    yield {"type": "message_stop"}


def application(arrivals: list[float]) -> web.Application:
    async def answer(request: web.Request) -> web.StreamResponse:
        arrivals.append(time.monotonic())
        asked = await request.json()
        step = sum(message["role"] == "assistant" for message in asked["messages"])
        form = anthropic if request.path.endswith("/messages") else chat
        events = form(asked["model"], step, streamed=bool(asked.get("stream")))
        if not asked.get("stream"):
            return web.json_response(next(events))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            name = f"event: {event['type']}\n" if form is anthropic else ""
            await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            await asyncio.sleep(int(request.match_info["pause"]) / 1000)
        await response.write_eof(b"data: [DONE]\n\n" * (form is chat))
        return response

    app = web.Application()
    app.router.add_post("/{pause}/{rest:.*}", answer)
    return app
