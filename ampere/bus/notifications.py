"""What processes tell one another by LISTEN and NOTIFY: new events, and replies as they form.

Replies are streamed only while someone reads them, so readers keep saying which runs they want.
"""

import asyncio
import json
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import psycopg

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.storage.postgres.connection import cause, parameters
from ampere.bus.storage.postgres.table import CHANNEL
from ampere.errors import StorageError

_TEXT = "ampere_text"
_ALL = "*"
_WANT_SECONDS = 1
_PIECE = 400  # characters, so that with its envelope a message stays under the server's 8,000 bytes
_REMEMBERED = 10_000
_PAUSE_SECONDS = 0.25

Call = tuple[str, str | None]


class Notifications:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._name = secrets.token_hex(4)
        self._behind = asyncio.Event()
        self._news = asyncio.Event()
        self._listening: asyncio.Future[None] = asyncio.Future()
        self._wanted: dict[str, float] = {}  # by others, and until when
        self._asked: set[str] = set()
        self._sent: dict[Call, dict[str, str]] = {}
        self._unsent: dict[Call, Record] = {}
        self._closed: OrderedDict[Call, None] = OrderedDict()  # a piece may come after its reply
        self._tasks: list[asyncio.Task[None]] = []
        ends = builtin.ModelReplied, builtin.ModelFailed
        bus.listen((builtin.ModelCalled, *ends), self._on_call)

    async def start(self) -> None:
        self._tasks = [*map(asyncio.create_task, (self._listen(), self._catch_up(), self._tell()))]
        await self._listening

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    # As the bus sees it

    def is_read(self, run: str) -> bool:
        return max(self._wanted.get(run, 0), self._wanted.get(_ALL, 0)) > time.monotonic()

    def reader_joined(self) -> None:
        self._news.set()

    def show(self, record: Record) -> None:
        if self.is_read(record.run or ""):
            self._unsent[record.stream, record.call] = record
            self._news.set()

    # Hearing

    async def _listen(self) -> None:
        while True:
            try:
                await self._listen_while_connected()
            except (psycopg.Error, NotImplementedError) as error:
                # Such as an event loop that cannot watch sockets, which no later try would mend.
                if not self._listening.done():
                    why = cause(error) or "this event loop cannot watch sockets"
                    where = self._bus.log.location
                    self._listening.set_exception(StorageError(f"cannot listen to {where}: {why}"))
                    return
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _listen_while_connected(self) -> None:
        settings = parameters(self._bus.log.location)
        async with await psycopg.AsyncConnection.connect(**settings) as db:
            await db.execute(f"LISTEN {CHANNEL}; LISTEN {_TEXT}")
            if not self._listening.done():
                self._listening.set_result(None)
            self._behind.set()
            await self._send([{"hello": True}])
            async for notice in db.notifies():
                if notice.channel == _TEXT:
                    self._hear(json.loads(notice.payload))
                elif int(notice.payload) > self._bus.position:
                    self._behind.set()

    async def _catch_up(self) -> None:
        while await self._behind.wait():
            self._behind.clear()
            with suppress(StorageError):  # whoever next needs the log will hear of it
                await self._bus.refresh()

    def _hear(self, message: dict[str, Any]) -> None:
        if message["from"] == self._name:
            return
        if "hello" in message:
            self._asked.clear()
            self._news.set()
        elif "want" in message:
            self._on_want(message["want"], is_new=message["new"])
        elif (call := (RUN + message["run"], message["call"])) not in self._closed:
            self._on_piece(call, message)

    def _on_want(self, run: str, *, is_new: bool) -> None:
        now = time.monotonic()
        self._wanted = {name: until for name, until in self._wanted.items() if until > now}
        self._wanted[run] = now + 3 * _WANT_SECONDS
        for call in [*self._sent] if is_new else ():
            if run in (_ALL, call[0].removeprefix(RUN)) and call in self._bus.texts:
                self._sent[call] = {}  # a new reader lacks its start
                self.show(self._bus.texts[call])

    def _on_piece(self, call: Call, message: dict[str, Any]) -> None:
        bus, earlier = self._bus, self._bus.texts.get(call)
        parts, part = (earlier and earlier.data) or {"text": ""}, message.get("part", "text")
        text = parts.get(part, "")
        if message["at"] <= len(text) and bus.text_readers(message["run"], message["fork"]):
            whole = builtin.TextStreamed(**parts | {part: text[: message["at"]] + message["text"]})
            envelope = {name: message[name] for name in ("agent", "call", "fork")}
            bus.offer_text(
                bus.codec.to_record(whole, call[0], 0, bus.now(), AttachmentMap(), **envelope)
            )

    def _on_call(self, record: Record) -> None:
        call = record.stream, record.call
        if record.is_a(builtin.ModelCalled):
            self._closed.pop(call, None)
            return
        for kept in (self._sent, self._unsent, self._bus.texts):
            kept.pop(call, None)
        self._closed[call] = None
        if len(self._closed) > _REMEMBERED:
            self._closed.popitem(last=False)

    # Telling

    async def _tell(self) -> None:
        renewed = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WANT_SECONDS / 2):
                    await self._news.wait()
            self._news.clear()
            wanted = {run or _ALL for run in self._bus.runs_being_read()}
            is_due = time.monotonic() - renewed > _WANT_SECONDS
            renewed = time.monotonic() if is_due else renewed
            new, self._asked = wanted - self._asked, wanted
            wants = [{"want": run, "new": run in new} for run in (wanted if is_due else new)]
            await self._send([*wants, *self._pieces()])

    def _pieces(self) -> list[dict[str, Any]]:
        pieces = []
        for call, record in self._unsent.items():
            before, self._sent[call] = self._sent.get(call, {}), record.data or {}
            whose = {name: getattr(record, name) for name in ("run", "agent", "call", "fork")}
            for part in ("thinking", "text"):
                text, sent = self._sent[call].get(part, ""), before.get(part, "")
                start = len(sent) if text.startswith(sent) else 0
                for at in range(start, max(len(text), text != sent), _PIECE):
                    pieces.append(whose | {"part": part, "at": at, "text": text[at : at + _PIECE]})
        self._unsent.clear()
        return pieces

    async def _send(self, messages: list[dict[str, Any]]) -> None:
        if payloads := [json.dumps(message | {"from": self._name}) for message in messages]:
            with suppress(StorageError):  # a reply arrives whole in any case
                await asyncio.to_thread(self._bus.log.notify, _TEXT, payloads)
