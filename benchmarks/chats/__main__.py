"""python -m benchmarks.chats [PEERS_PYTHON]

Each conversation sends its next message as soon as a reply ends, so all stream all the time. The
model and the clients share one process, and the server under test has another.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from benchmarks.chats import model

HERE = Path(__file__).parent


@dataclass
class Turns:
    first: list[float] = field(default_factory=list)
    late: list[float] = field(default_factory=list)  # how long after the model's end a reply ends
    lost: int = 0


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
    began, first, received = time.monotonic(), None, bytearray()
    with suppress(aiohttp.ClientError, TimeoutError):
        async with client.post(url, json=body) as response:
            async for piece in response.content.iter_any():
                received += piece
                if first is None and b"word0" in received:
                    first = time.monotonic() - began
    into.late.append(time.monotonic() - began - (count - 1) * model.PAUSE_SECONDS)
    into.first.append(into.late[-1] if first is None else first)
    events = [json.loads(line[5:]) for line in received.splitlines() if line.startswith(b"data: {")]
    text = "".join(it["delta"] for it in events if it.get("type") == "TEXT_MESSAGE_CONTENT")
    into.lost += text != "".join(model.words(count))
    messages.append({"id": f"a{len(messages)}", "role": "assistant", "content": text})


async def load(url: str, options: argparse.Namespace) -> Turns:
    turns, spread = Turns(), 0 if options.burst else options.words * model.PAUSE_SECONDS

    async def converse(number: int) -> None:
        await asyncio.sleep(spread * number / options.conversations)
        messages: list[dict] = []
        for _ in range(options.turns):
            await turn(client, url, f"t{number}", messages, options.words, turns)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        await turn(client, url, "warm-up", [], options.words, Turns())
        await asyncio.gather(*map(converse, range(options.conversations)))
    return turns


async def served(command: list[str], base: str, options: argparse.Namespace) -> Turns:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | {"OPENAI_BASE_URL": base, "OPENAI_API_KEY": "none"}
    # The guard keeps a client with a misnamed variable from reaching the real provider.
    env["PYTHONPATH"] = str(HERE.parents[1] / "tests/support/guard")
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        subprocess.Popen(
            [*command, str(port)], cwd=folder, env=env, stdout=subprocess.DEVNULL
        ) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    return await load(f"http://127.0.0.1:{port}/agents/Chat/ag-ui", options)
                await asyncio.sleep(0.1)
            raise SystemExit(f"{command} did not start")
        finally:
            server.kill()


def report(name: str, turns: Turns, *, has_text: bool = True) -> None:
    first, late = (statistics.quantiles(it, n=100) for it in (turns.first, turns.late))
    print(
        f"{name:<16} first word {1000 * first[49]:7.1f} ms, p95 {1000 * first[94]:7.1f} ms;"
        f" end p95 {1000 * late[94]:7.1f} ms late",
        f"; {turns.lost} of {len(turns.first)} replies not whole" * has_text,
        sep="",
        flush=True,
    )


async def main(options: argparse.Namespace) -> None:
    async with await model.start(options.words) as listener:
        base = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        ours = [sys.executable, "-m", "ampere", "serve", str(HERE / "with_ampere.py"), "--port"]
        report("Ampere", await served(ours, base, options))
        if options.peers:
            theirs = [str(Path(options.peers).absolute()), str(HERE / "with_pydantic_ai.py")]
            report("Pydantic AI", await served(theirs, base, options))
            report("The model alone", await load(base, options), has_text=False)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peers", nargs="?", help="a Python that has benchmarks/peers.txt")
parser.add_argument("--conversations", type=int, default=500)
parser.add_argument("--words", type=int, default=200, help="in a reply")
parser.add_argument("--turns", type=int, default=4)
parser.add_argument("--burst", action="store_true", help="start them all in the same instant")
parser.add_argument("--folder", default=".", help="for the log, on a real disk")
asyncio.run(main(parser.parse_args()))
