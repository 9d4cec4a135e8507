"""A mind in a terminal: its stream, and the lines that a person types."""

import asyncio
import json
import sys
import threading
from collections import defaultdict
from contextlib import suppress

from ampere import AmpereError
from ampere.cli import complain, say
from ampere_meditator.frame import LONGEST_STIMULUS
from ampere_meditator.meditator import Meditator
from ampere_meditator.wire import Frame
from ampere_meditator.words import clipped


class Screen:
    """One mind's thought shows as it forms. In a society each burst shows whole, under a name."""

    def __init__(self, is_society: bool, debug: bool) -> None:
        self._is_society = is_society
        self._debug = debug
        self._forming: dict[str, str] = defaultdict(str)
        self._held: list[tuple[str, str, str]] = []
        self._is_streaming = self._is_mid_line = False

    def show(self, frame: Frame) -> None:
        member, data = frame["member"], frame["data"]
        match frame["type"], data.get("process"), data.get("kind"):
            case "thought_fragment", _, _ if self._is_society:
                self._forming[member] += data["content"]
            case "thought_fragment", _, _:
                text = data["content"] if self._is_mid_line else data["content"].lstrip()
                say(text, end="")
                self._is_mid_line |= bool(text)
            case "status", _, _ if "previousState" in data:
                self._is_streaming = data["state"] == "streaming" and not self._is_society
                self._aside(member, self._forming.pop(member, "").strip(), "")
            case "event", "speech", "boundary" if data["text"]:
                self._aside(member, f"🗣 {data['text']}", "cyan")
            case "event", "agent", "step":
                for call, seen in zip(data["calls"], data["observations"], strict=True):
                    arguments = clipped(json.dumps(call["args"], ensure_ascii=False), 160)
                    result = clipped(" ".join(seen["observation"].split()), 160)
                    self._aside(member, f"⌁ {call['name']} {arguments} → {result}", "dim")
            case "event", "agent", "answer":
                self._aside(member, f"{data['answer']} ({data['reason']})".strip(), "cyan")
            case "event", _, _ if self._debug:
                self._aside(
                    member, f"⌁ {clipped(json.dumps(data, ensure_ascii=False), 300)}", "dim"
                )

    def _aside(self, member: str, text: str, style: str) -> None:
        """Never in the middle of a burst."""
        self._held += [(member, text, style)] * bool(text)
        if self._is_streaming:
            return
        if self._is_mid_line:
            say("\n")
            self._is_mid_line = False
        for member, text, style in self._held:
            named = self._is_society or "/" in member
            say((f"{member}: " * named, "bold magenta"), (text, style), "\n")
        self._held.clear()


async def take_typing(meditator: Meditator) -> None:
    loop, typed = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        # Not `sys.stdin`, whose lock this thread would still hold when Python exits.
        source = open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False)  # noqa: SIM115
        with suppress(RuntimeError, OSError):  # the loop has closed, or the terminal has
            for line in source:
                loop.call_soon_threadsafe(typed.put_nowait, line[: 2 * LONGEST_STIMULUS])

    threading.Thread(target=read, daemon=True).start()
    while True:
        line = (await typed.get()).strip()
        first, _, rest = line.partition(" ")
        try:
            if line.lower() == "/sleep":
                meditator.put_to_sleep()
            elif first.startswith("@") and first[1:] in meditator.members:
                await meditator.say(rest, first[1:])
            elif line:
                await meditator.say(line)
        except AmpereError as error:
            complain(str(error))
