"""The WebSocket and the routes that clients of the original Thought Amplifier use."""

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from ampere import Runtime
from ampere.ui import JsonRoutes
from ampere_amplifier.journal import Journal, entries
from ampere_amplifier.stream import LAST_NUMBER, ThoughtStream

_REPLAYED = {"thought": 20, "directive": 10, "system": 5}
_LISTED = {"thoughts": ("thought", 200), "directives": ("directive", 50), "system": ("system", 20)}
_PAGE = 200

_NEWEST_FIRST = sa.select(*entries.c["number", "entry"]).order_by(entries.c.number.desc())


def routes(runtime: Runtime[Any]) -> list[BaseRoute]:
    async def latest(kind: str, most: int) -> list[Any]:
        rows = await runtime.query(Journal, _NEWEST_FIRST.filter_by(type=kind).limit(most))
        return [row["entry"] for row in rows]

    def listing(name: str) -> Route:
        async def listed() -> object:
            return await latest(*_LISTED[name])

        return JsonRoutes().get(f"/api/{name}", listed)

    async def state() -> object:
        (count,) = await runtime.query(ThoughtStream, LAST_NUMBER)
        return {
            "latest_thought": next(iter(await latest("thought", 1)), None),
            "thought_count": count["last"] or 0,
            "timestamp": datetime.now(UTC).isoformat(),
        }

    async def stream(socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect):
            pushing = asyncio.create_task(_push(runtime, socket))
            try:
                await _answer_pings(socket)
            finally:
                pushing.cancel()

    return [
        *map(listing, _LISTED),
        JsonRoutes().get("/api/state", state),
        WebSocketRoute("/stream", stream),
    ]


async def _push(runtime: Runtime[Any], socket: WebSocket) -> None:
    """It reads at the client's pace, so a slow one misses nothing and holds up no thought."""

    async def send(rows: list[dict[str, Any]]) -> None:
        for row in sorted(rows, key=lambda row: row["number"]):
            await socket.send_json({"type": row["entry"]["type"], "data": row["entry"]})

    has_left = suppress(WebSocketDisconnect, RuntimeError)
    with runtime.subscribe(*Journal.handles, buffer=1) as news, has_left:
        newest = await runtime.query(Journal, _NEWEST_FIRST.limit(1))
        seen = newest[0]["number"] if newest else 0
        past = _NEWEST_FIRST.where(entries.c.number <= seen)
        queries = [past.filter_by(type=kind).limit(most) for kind, most in _REPLAYED.items()]
        await send([row for query in queries for row in await runtime.query(Journal, query)])
        oldest_first = _NEWEST_FIRST.order_by(None).order_by(entries.c.number).limit(_PAGE)
        async for _ in news:
            while rows := await runtime.query(Journal, oldest_first.where(entries.c.number > seen)):
                await send(rows)
                seen = rows[-1]["number"]


async def _answer_pings(socket: WebSocket) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        with suppress(ValueError, RecursionError):
            match json.loads(message.get("text") or ""):
                case {"type": "ping"}:
                    await socket.send_json({"type": "pong"})
