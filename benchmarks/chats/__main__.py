"""python -m benchmarks.chats [PEERS_PYTHON]

The model and the clients share one process, and the server under test has another.
"""

import argparse
import asyncio
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.chats import model
from benchmarks.chats.load import Turns, load

HERE = Path(__file__).parent


def processor_seconds(process: int) -> float:
    ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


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
                    url = f"http://127.0.0.1:{port}/agents/Chat/ag-ui"
                    return await load(url, options, lambda: processor_seconds(server.pid))
                await asyncio.sleep(0.1)
            raise SystemExit(f"{command} did not start")
        finally:
            server.kill()


def report(name: str, turns: Turns) -> None:
    def spread(seconds: list[float]) -> str:
        cuts = statistics.quantiles(seconds, n=100)
        return f"{1000 * cuts[49]:,.0f} ms (p95 {1000 * cuts[94]:,.0f})"

    print(
        f"{name}: first word {spread(turns.first)}; between pieces {spread(turns.gaps)}; "
        f"{1000 * turns.processor / len(turns.first):.0f} ms of processor a reply; "
        f"{turns.lost} of {len(turns.first)} replies not whole",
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


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peers", nargs="?", help="a Python that has benchmarks/peers.txt")
parser.add_argument("--conversations", type=int, default=500)
parser.add_argument("--words", type=int, default=400, help="in a reply")
parser.add_argument("--turns", type=int, default=2)
parser.add_argument("--burst", action="store_true", help="start them all in the same instant")
parser.add_argument("--folder", default=".", help="for the log, on a real disk")
asyncio.run(main(parser.parse_args()))
