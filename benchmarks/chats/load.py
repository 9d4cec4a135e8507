"""The clients: each sends its next message as soon as a reply ends."""

import argparse
import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

import aiohttp

from benchmarks.chats import model


@dataclass
class Turns:
    first: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)  # between the pieces that a client receives
    lost: int = 0
    processor: float = 0


async def turn(
    client: aiohttp.ClientSession,
    url: str,
    thread: str,
    messages: list[dict],
    count: int,
    into: Turns,
) -> None:
    messages.append({"id": f"u{len(messages)}", "role": "user", "content": "Tell me more."})
    body = {"threadId": thread, "runId": f"{thread}-{len(messages)}", "messages": messages}
    body |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    began, times, received = time.monotonic(), [], bytearray()
    with suppress(aiohttp.ClientError, TimeoutError):
        async with client.post(url, json=body) as response:
            async for piece in response.content.iter_any():
                received += piece
                times += [time.monotonic()] * (b"word" in piece)
    into.first.append(min(times, default=time.monotonic()) - began)
    into.gaps += [later - earlier for earlier, later in pairwise(times)]
    events = [json.loads(line[5:]) for line in received.splitlines() if line.startswith(b"data: {")]
    text = "".join(it["delta"] for it in events if it.get("type") == "TEXT_MESSAGE_CONTENT")
    into.lost += text != "".join(model.words(count))
    messages.append({"id": f"a{len(messages)}", "role": "assistant", "content": text})


async def load(url: str, options: argparse.Namespace, used: Callable[[], float]) -> Turns:
    turns, spread = Turns(), 0 if options.burst else options.words * model.PAUSE_SECONDS

    async def converse(number: int) -> None:
        await asyncio.sleep(spread * number / options.conversations)
        messages: list[dict] = []
        for _ in range(options.turns):
            await turn(client, url, f"t{number}", messages, options.words, turns)

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
    ) as client:
        await turn(client, url, "warm-up", [], options.words, Turns())
        before = used()
        await asyncio.gather(*map(converse, range(options.conversations)))
        turns.processor = used() - before
    return turns
