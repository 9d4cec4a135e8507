"""Runs every benchmark, and prints the tables of docs/benchmarks.md.

Each trial is a fresh process. Contenders take turns within a round, so that a slow spell of the
machine falls on all of them, and each figure is the median of the rounds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median

AMPERE = "ampere_default"
DURABLE_PEERS = {
    "langgraph_default": "LangGraph, default channels",
    "langgraph_delta": "LangGraph, DeltaChannel",
    "dbos_steps": "DBOS",
    "activegraph_steps": "ActiveGraph",
}
UNSTORED = "pydantic_ai_plain"
NAMES = {
    AMPERE: "Ampere",
    **DURABLE_PEERS,
    UNSTORED: "Pydantic AI, nothing stored",
}
LONG, WIDE, VERY_LONG = (1, 200), (100, 10), (1, 2000)


def run(module: str, *arguments: object, python: str = sys.executable) -> str:
    command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
    print(" ".join(command[2:]), file=sys.stderr)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def table(*rows: Sequence[str]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def in_turns(rounds: int, trials: Iterable, trial: Callable) -> dict:
    results = defaultdict(list)
    for key in [*trials] * rounds:
        results[key].append(trial(key))
    return results


def speed(rounds: int, peers: str) -> None:
    def trial(key: tuple[str, tuple[int, int]]) -> dict[str, float]:
        python = sys.executable if key[0].startswith("ampere") else peers
        return json.loads(run(f"contenders.{key[0]}", *key[1], python=python))

    trials = [(name, shape) for shape in (LONG, WIDE) for name in NAMES]
    results = in_turns(rounds, trials, trial)

    def rates(name: str, shape: tuple[int, int]) -> list[float]:
        return [shape[0] * shape[1] / result["seconds"] for result in results[name, shape]]

    def cell(name: str, shape: tuple[int, int]) -> str:
        found = rates(name, shape)
        return f"{median(found):,.0f} ({min(found):,.0f} to {max(found):,.0f})"

    def lead(shape: tuple[int, int], others: Iterable[str]) -> str:
        fastest = max(median(rates(name, shape)) for name in others)
        return f"{median(rates(AMPERE, shape)) / fastest:.1f} times"

    def stored(name: str) -> str:
        return f"{median(result['bytes'] for result in results[name, LONG]) / 1e6:.2f} MB"

    bound = WIDE[0] * WIDE[1] / median(result["loop_seconds"] for result in results[AMPERE, WIDE])
    print(f"With 100 runs, the event loop's thread alone allows {bound:,.0f} steps a second.")
    table(
        ["Tool steps a second", "1 run, 200 steps", "100 runs, 10 steps", "Stored, 200 steps"],
        *([title, cell(n, LONG), cell(n, WIDE), stored(n)] for n, title in NAMES.items()),
        [
            "Ampere against the fastest durable peer",
            *(lead(s, DURABLE_PEERS) for s in (LONG, WIDE)),
            "",
        ],
        ["Ampere against Pydantic AI", *(lead(s, [UNSTORED]) for s in (LONG, WIDE)), ""],
    )


def growth(rounds: int) -> list[list[str]]:
    results = in_turns(
        rounds, (LONG, VERY_LONG), lambda shape: json.loads(run(f"contenders.{AMPERE}", *shape))
    )
    return [
        compared(
            f"{title}, 200 and 2,000 steps",
            [[r[unit] for r in results[s]] for s in results],
            *style,
        )
        for title, unit, style in (
            ("Stored", "bytes", MEGABYTES),
            ("Time", "seconds", MILLISECONDS),
        )
    ]


def waiting() -> list[str]:
    none, many = (int(run("waiting", count)) / 1e6 for count in (0, 10_000))
    title = "Memory, 0 and 10,000 waiting runs"
    return [title, f"{none:.0f} MB", f"{many:.0f} MB", f"{many - none:.0f} MB more"]


def big_log(rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as folder:
        logs = {f"{folder}/{events}.db": events for events in (10_000, 1_000_000)}
        last = {db: run("big_log", "fill", db, events) for db, events in logs.items()}
        results = in_turns(rounds, logs, lambda db: float(run("big_log", "open", db, last[db])))
    title = "Start-up and one trace, 10,000 and 1,000,000 events"
    return compared(title, results.values(), *MILLISECONDS)


MEGABYTES, MILLISECONDS = (1e-6, "{:.2f} MB"), (1e3, "{:,.0f} ms")


def compared(title: str, samples: Iterable[list[float]], scale: float, form: str) -> list[str]:
    small, large = (median(sample) * scale for sample in samples)
    return [title, form.format(small), form.format(large), f"{large / small:.1f} times"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has benchmarks/peers.txt")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    speed(arguments.rounds, arguments.peers)
    rows = [*growth(arguments.rounds), waiting(), big_log(arguments.rounds)]
    table(["Growth", "Small", "Large", "Difference"], *rows)


main()
