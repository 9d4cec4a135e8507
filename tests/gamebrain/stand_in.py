"""Stands in for the Claude Code client, and refuses what its documentation says that it refuses.

It gives the `replies` in its folder in turn, and notes each run in `calls`.
"""

import argparse
import json
import os
import sys
from pathlib import Path

MOST_PIPED = 10 * 2**20


def read_flags():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--print", action="store_true", required=True)
    parser.add_argument("--output-format", choices=["text", "json", "stream-json"])
    parser.add_argument("--effort", choices=["low", "medium", "high", "xhigh", "max"])
    parser.add_argument("--tools", nargs="+")
    for flag in "--model", "--system-prompt", "--setting-sources":
        parser.add_argument(flag)
    for flag in "--strict-mcp-config", "--disable-slash-commands", "--no-session-persistence":
        parser.add_argument(flag, action="store_true")
    flags = parser.parse_args()
    if {*(flags.setting_sources or "").split(",")} - {"", "user", "project", "local"}:
        sys.exit("Error processing --setting-sources")
    if flags.output_format == "stream-json":
        sys.exit("Error: When using --print, --output-format=stream-json requires --verbose")
    return flags


def main(folder):
    flags, prompt = read_flags(), sys.stdin.buffer.read()
    if not prompt.strip() or len(prompt) > MOST_PIPED:
        sys.exit("Error: Input must be provided through stdin, and be 10 MB at most")
    call = {
        "flags": vars(flags),
        "prompt": prompt.decode(),
        "files": [file.name for file in Path().iterdir()],
        "own_retries": int(os.environ.get("CLAUDE_CODE_MAX_RETRIES", "10")),
        "bills": "the key" if os.environ.get("ANTHROPIC_API_KEY") else "the login",
    }
    with (folder / "calls").open("a") as calls:
        print(json.dumps(call), file=calls)
    turn = len((folder / "calls").read_text().splitlines()) - 1
    reply = json.loads((folder / "replies").read_text())[turn]
    print(reply if isinstance(reply, str) else json.dumps(reply))
    return int(isinstance(reply, dict) and reply["is_error"])


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent))
