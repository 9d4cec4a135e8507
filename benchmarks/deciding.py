"""How fast the game brain answers, and whether it keeps its deadline when a model hangs."""

import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RULES = 400
DECISIONS = 2000
A_TURN = 15
AT_ONCE = 50
STARTS = 5
COMMAND = [sys.executable, "-m", "ampere", "gamebrain"]
FILES = {"NA_DECISION_LOG": "decisions.jsonl", "NA_WORLD_VIEW_STORE": "views"}


def view(number: int) -> dict:
    """Of the size and shape of Thinker's production requests."""
    options = [
        {
            "id": f"facility:{item}",
            "action": f"Works {item}",
            "category": "facility",
            "cost": 44,
            "effect": "Something that a base would be glad of",
            "effects": {"minerals_remaining": -44},
            "maint": 1,
            "turns_if_switched": 7,
        }
        for item in range(1, 13)
    ]
    return {
        "engine": "thinker",
        "scope": "base",
        "surface_id": "base.production",
        "turn": number // A_TURN,
        "faction": f"Faction {number % 3}",
        "faction_id": number % 3,
        "trace": {"traceparent": f"00-{number + 1:032x}-{number + 1:016x}-01"},
        "fairness": {"slot": "ai", "difficulty": "talent", "handicaps": []},
        "metrics": {"energy_reserves": 200, "base_count": 5, "pop_total": 11, "pop_size": 4},
        "base_id": number % 9,
        "action_space": options,
        "native_choice": -3,
    }


async def decide(port: int, number: int) -> tuple[float, dict]:
    """Milliseconds from connecting to the end of the reply, as Thinker would count them."""
    body, began = json.dumps(view(number)).encode(), time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"POST /decide HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    reply = await reader.read()
    writer.close()
    return 1000 * (time.perf_counter() - began), json.loads(reply.partition(b"\r\n\r\n")[2])


@contextmanager
def serving(*options: str, **variables: str) -> Iterator[int]:
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as folder:
        rows = (f"Works {item}, 4, 1, None, Disable, Does some good" for item in range(RULES))
        Path(folder, "alphax.txt").write_text("\n".join(["#FACILITIES", *rows]))
        subprocess.check_output([*COMMAND, "ingest", "alphax.txt"], cwd=folder)
        command, env = [*COMMAND, "serve", "--port", "0", *options], os.environ | variables
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
            try:
                yield int(re.search(rb":(\d+)/", server.stdout.readline())[1])
            finally:
                server.terminate()


async def percentiles(variables: dict[str, str]) -> list[float]:
    with serving(**variables) as port:
        replies = [await decide(port, number) for number in range(DECISIONS)]
    assert not any(orders["degraded"] for _, orders in replies)
    cuts = statistics.quantiles([milliseconds for milliseconds, _ in replies], n=100)
    return [cuts[49], cuts[94], cuts[98]]


async def scripted() -> None:
    ways = {"The log alone": {}, "With the JSONL log and the store of views": FILES}
    rounds = [[await percentiles(variables) for variables in ways.values()] for _ in range(STARTS)]
    print("| Milliseconds | Median | p95 | p99 |")
    for name, results in zip(ways, zip(*rounds, strict=True), strict=True):
        cells = (
            f"{statistics.median(each):.1f} ({min(each):.1f} to {max(each):.1f})"
            for each in zip(*results, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")


async def hanging() -> None:
    calls = 0

    async def never_answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal calls
        calls += 1
        with suppress(asyncio.CancelledError):
            await reader.read()
        writer.close()

    provider = await asyncio.start_server(never_answer, "127.0.0.1", 0)
    base = f"http://127.0.0.1:{provider.sockets[0].getsockname()[1]}/v1"
    slowest: list[list[float]] = [[], []]
    for _ in range(STARTS):
        with serving(
            "--model", "openai/gpt-6-luna", OPENAI_API_BASE=base, OPENAI_API_KEY="k"
        ) as port:
            for burst in slowest:
                replies = await asyncio.gather(*(decide(port, n) for n in range(AT_ONCE)))
                assert all(it["choices"][0]["action_id"] == "facility:3" for _, it in replies)
                burst.append(max(milliseconds for milliseconds, _ in replies))
    provider.close()
    for name, times in zip(("straight after start-up", "the next burst"), slowest, strict=True):
        print(f"Slowest of {AT_ONCE}, {name}: {', '.join(f'{ms:.0f}' for ms in times)} ms")
    print(f"Calls that reached the provider: {calls} of {2 * STARTS * AT_ONCE}")


async def main() -> None:
    await scripted()
    await hanging()


if __name__ == "__main__":
    asyncio.run(main())
