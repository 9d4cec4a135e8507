"""One client's conversation over the WebSocket protocol."""

import asyncio
import json
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from ampere import AmpereError, LimitError, UsageError
from ampere_meditator.archml.elements import Element
from ampere_meditator.frame import LONGEST_STIMULUS
from ampere_meditator.member import Member
from ampere_meditator.wire import Frame

_TRY_AGAIN_LATER = 1013


async def converse(socket: WebSocket, member: Member, sleep: Callable[[], None] | None) -> None:
    """Without `sleep`, a client's request for it is ignored."""
    await socket.accept()
    client = _Client(socket, member, sleep)
    halves = [asyncio.create_task(half) for half in (client.tell(), client.listen())]
    try:
        done, _ = await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        with suppress(WebSocketDisconnect, RuntimeError):  # either says that the client has left
            await asyncio.gather(*done)
    finally:
        for half in halves:
            half.cancel()


class _Client:
    def __init__(self, socket: WebSocket, member: Member, sleep: Callable[[], None] | None) -> None:
        self._socket = socket
        self._member = member
        self._sleep = sleep
        self._unended = ""  # plain text that waits for its line end

    async def tell(self) -> None:
        member, loop = self._member, asyncio.get_running_loop()
        element = member.seat.parts[0].element
        layout = {"positions": _positions([*element.lineage()][-1])}
        with member.wire.listen() as frames:
            latest = [(name, frame) for (name, _), frame in member.wire.latest.items()]
            welcome = f"You are connected to {member.name}."
            await self._status("connected", welcome, clientId=secrets.token_hex(6))
            await self._socket.send_json({"type": "structure", "data": {"tree": element.as_dict()}})
            for item in latest:
                await self._relay(*item)
            while True:
                await self._socket.send_json({"type": "layout", "data": layout})
                with suppress(TimeoutError):
                    due = loop.time() + 1
                    while True:
                        async with asyncio.timeout_at(due):
                            news = await frames.get()
                        if news is None:
                            is_behind = member.state == "awake"
                            return await self._socket.close(_TRY_AGAIN_LATER if is_behind else 1000)
                        await self._relay(*news)

    async def _relay(self, name: str, frame: Frame) -> None:
        if name == self._member.name:
            await self._socket.send_json(frame)
        elif frame["type"] == "event":
            data = frame["data"] | {"member": name, "public": False}
            await self._socket.send_json({"type": "event", "data": data})

    async def listen(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            try:
                await self._take(message.get("text") or (message.get("bytes") or b"").decode())
            except UnicodeError:
                await self._status("error", "a message must be UTF-8 text")
            except AmpereError as error:
                await self._status("error", str(error))

    async def _take(self, text: str) -> None:
        parsed: Any = None
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text)
        match parsed:
            case {"type": "input", "data": {"message": str(message)}}:
                await self._say(message)
            case {"type": "control", "action": "sleep"}:
                if self._sleep:
                    self._sleep()
            case {"type": _}:
                raise UsageError('send {"type": "input", "data": {"message": "…"}}, or a line')
            case _:
                *lines, self._unended = (self._unended + text).split("\n")
                if len(self._unended) > LONGEST_STIMULUS:
                    self._unended = ""
                    raise LimitError(f"a line can have at most {LONGEST_STIMULUS:,} characters")
                for line in filter(str.strip, lines):
                    await self._say(line)

    async def _say(self, message: str) -> None:
        await asyncio.shield(self._member.say(message))  # even if the client leaves at once
        await self._status("input_received", f"{self._member.name} has heard you.")

    async def _status(self, status: str, message: str, **more: str) -> None:
        data = {"status": status, "message": message, **more}
        await self._socket.send_json({"type": "status", "data": data})


def _positions(root: Element) -> list[dict[str, Any]]:
    """Members side by side, each with its components in a ring. Nothing moves."""
    members = [root] if root.tag != "m-society" else root.children
    positions = []
    for column, member in enumerate(members):
        elements = [*member.walk()]
        for index, element in enumerate(elements):
            angle, radius = math.tau * index / len(elements), 100 * bool(index)
            x, z = 300 * column + radius * math.cos(angle), radius * math.sin(angle)
            place = {"x": round(x), "y": 0, "z": round(z)}
            positions.append(
                {"member": member.name, "name": element.name, "tag": element.tag, "pos": place}
            )
    return positions
