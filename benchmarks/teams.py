"""Hand-overs and fan-outs, beside LangGraph. The argument is the peers' Python."""

import json
import statistics
import subprocess
import sys

ROUNDS = 5


def trial(python: str, contender: str) -> dict[str, float]:
    command = [python, "-m", f"benchmarks.contenders.{contender}"]
    return json.loads(subprocess.check_output(command))


def main() -> None:
    contenders = {"ampere_team": sys.executable, "langgraph_team": sys.argv[1]}
    rounds = [
        {name: trial(python, name) for name, python in contenders.items()} for _ in range(ROUNDS)
    ]
    print("| Milliseconds |", " | ".join(contenders), "|")
    for figure in rounds[0]["ampere_team"]:
        cells = []
        for name in (name for name in contenders if figure in rounds[0][name]):
            found = [each[name][figure] for each in rounds]
            cells.append(f"{statistics.median(found):.1f} ({min(found):.1f} to {max(found):.1f})")
        print(f"| {figure} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
