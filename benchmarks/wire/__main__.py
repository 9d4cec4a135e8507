"""`python -m benchmarks.wire PEERS_PYTHON [ROUNDS]` prints the table of docs/benchmarks.md."""

import asyncio
import json
import sys
import time
from collections import defaultdict
from statistics import median

from aiohttp import web

from benchmarks.wire.server import application

PEERS = ("Pydantic AI, storing nothing", "LangGraph, storing nothing", "LangGraph on SQLite")
COLUMNS = {
    "OpenAI, whole": ("openai", 0, "whole"),
    "OpenAI, streamed": ("openai", 0, "streamed"),
    "OpenAI, a chunk a millisecond": ("openai", 1, "streamed"),
    "Anthropic, whole": ("anthropic", 0, "whole"),
    "Anthropic, streamed": ("anthropic", 0, "streamed"),
}
START, MEMORY = "Seconds to the first request", "Peak MB"


async def main(peers_python: str, rounds: str = "3") -> None:
    contenders = {
        "Ampere": (sys.executable, "ampere"),
        PEERS[0]: (peers_python, "pydantic_ai"),
        PEERS[1]: (peers_python, "langgraph"),
        PEERS[2]: (peers_python, "langgraph", "durable"),
        "httpx and json alone": (sys.executable, "httpx"),
        "Ampere through litellm": (sys.executable, "ampere", "litellm"),
    }
    arrivals: list[float] = []
    runner = web.AppRunner(application(arrivals))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    found: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(int(rounds)):
        for column, (provider, pause, mode) in COLUMNS.items():
            url = f"http://127.0.0.1:{runner.addresses[0][1]}/{pause}"
            for name, (python, module, *more) in contenders.items():
                arrivals.clear()
                started = time.monotonic()
                command = python, "-m", f"benchmarks.wire.with_{module}", provider, url, mode, *more
                process = await asyncio.create_subprocess_exec(
                    *command, stdout=asyncio.subprocess.PIPE
                )
                result = json.loads((await process.communicate())[0])
                found[name, column].append(result["milliseconds"])
                if provider == "openai":
                    found[name, START].append(arrivals[0] - started)
                    found[name, MEMORY].append(result["megabytes"])
                print(name, column, result, file=sys.stderr)
    await runner.cleanup()
    print(
        "|", " | ".join(["CPU milliseconds a step", *contenders, "Ampere over the best peer"]), "|"
    )
    print("|---" * (len(contenders) + 2) + "|")
    for column in (*COLUMNS, START, MEMORY):
        medians = {name: median(found[name, column]) for name in contenders}
        ratio = medians["Ampere"] / min(medians[peer] for peer in PEERS)
        print(
            "|",
            " | ".join([column, *(f"{it:.3g}" for it in medians.values()), f"{ratio:.2f}"]),
            "|",
        )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
