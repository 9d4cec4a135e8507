"""Tells other systems that a question has opened or a run has failed.

Each address has a checkpoint on the log, so whatever was not delivered is sent after a restart.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import to_json

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.errors import StorageError, UsageError
from ampere.journal.call_ids import derive_id
from ampere.projections.questions import question_id
from ampere.propel.client_tools import RESULT
from ampere.relay.config import Webhook, signer_of
from ampere.runtime.configuration import Configuration

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("ampere")

_KINDS = {
    builtin.QuestionAsked.__wire_name__: "question.opened",
    builtin.RunFailed.__wire_name__: "run.failed",
}
_MOST_PENDING = 1000
_AT_ONCE = 10
_REQUEST_SECONDS = 15
_FIRST_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 3600
_CHECKPOINT_EVERY = 10_000


@dataclass
class _Delivery:
    id: str
    due: float = 0
    pause: float = _FIRST_PAUSE_SECONDS


class _Outbox:
    """What one address has yet to receive. An event that it refuses holds up no other."""

    def __init__(self, bus: Bus, stream: str, checkpoint: int) -> None:
        self._bus = bus
        self._stream = stream
        self._saved = self._read = checkpoint
        self._pending: dict[int, _Delivery] = {}
        self._failure: str | None = None

    async def take_due(self, webhook: Webhook) -> list[int]:
        bus, head = self._bus, self._bus.position
        types = [name for name, kind in _KINDS.items() if kind in webhook.events]
        if self._read < head and (room := _MOST_PENDING - len(self._pending)):
            page = await asyncio.to_thread(bus.log.read, self._read, head, types, room)
            self._read = page[-1].position if len(page) == room else head
            wanted = (r for r in page if not (r.fork or (r.call or "").endswith(RESULT)))
            self._pending |= {record.position: _Delivery(record.id) for record in wanted}
        now = bus.now().timestamp()
        return [position for position, it in self._pending.items() if it.due <= now][:_AT_ONCE]

    async def send(self, client: "httpx.AsyncClient", webhook: Webhook, position: int) -> None:
        delivery = self._pending[position]
        # Read anew each time, since its key may have been forgotten meanwhile.
        record = await asyncio.to_thread(self._bus.log.get, delivery.id)
        if not (record and record.payload and (failure := await _post(client, webhook, record))):
            del self._pending[position]
            self._failure = None
            return
        delivery.due = self._bus.now().timestamp() + delivery.pause
        delivery.pause = min(2 * delivery.pause, _LONGEST_PAUSE_SECONDS)
        if failure != self._failure:  # its path may hold a secret
            host = urlsplit(webhook.url).hostname
            logger.warning("the webhook at %s failed, and will be tried again: %s", host, failure)
        self._failure = failure

    async def save(self, *, least: int) -> None:
        position = min(self._pending, default=self._read + 1) - 1
        if position - self._saved >= least:
            await self._bus.append_next(self._stream, builtin.WebhookAdvanced(position=position))
            self._saved = position


class WebhookSender:
    """Of the processes on a log, the one that holds an address's lock sends to it."""

    def __init__(self, bus: Bus, configuration: Configuration) -> None:
        self._bus = bus
        self._configuration = configuration
        self._outboxes: dict[str, _Outbox] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._client: httpx.AsyncClient | None = None

    async def start_due(self) -> None:
        """An address that is new starts at the end of the log."""
        wanted = {f"webhook:{derive_id(it.url)}": it for it in self._configuration.current.webhooks}
        for stream in [stream for stream, task in self._sending.items() if task.done()]:
            self._sending.pop(stream).result()
        for stream in self._outboxes.keys() - wanted.keys() - self._sending.keys():
            del self._outboxes[stream]
            self._bus.log.locks.release(stream)
        for stream, webhook in wanted.items():
            outbox = self._outboxes.get(stream) or await self._take_over(stream)
            if outbox and stream not in self._sending:
                self._sending[stream] = asyncio.create_task(self._send_due(outbox, webhook))

    async def drain(self) -> None:
        """Return once all that is due has been tried."""
        for _ in range(2):  # a task that was under way may have read the log too early
            await self.start_due()
            if self._sending:
                await asyncio.wait(self._sending.values())

    async def close(self) -> None:
        for task in self._sending.values():
            task.cancel()
        await asyncio.gather(*self._sending.values(), return_exceptions=True)
        if self._client:
            await self._client.aclose()
        with suppress(StorageError):
            for outbox in self._outboxes.values():
                await outbox.save(least=2)  # one is its own last checkpoint

    async def _take_over(self, stream: str) -> _Outbox | None:
        bus = self._bus
        if not bus.log.locks.acquire(stream):
            return None
        try:
            here = builtin.WebhookAdvanced(position=bus.position)
            last = await asyncio.to_thread(bus.log.last_readable, stream)
            last = last or await bus.append_next(stream, here)
        except BaseException:
            bus.log.locks.release(stream)
            raise
        self._outboxes[stream] = _Outbox(bus, stream, last.expect(type(here)).position)
        return self._outboxes[stream]

    async def _send_due(self, outbox: _Outbox, webhook: Webhook) -> None:
        while due := await outbox.take_due(webhook):
            import httpx  # slow to import

            client = self._client = self._client or httpx.AsyncClient(timeout=None)
            await asyncio.gather(*(outbox.send(client, webhook, position) for position in due))
            await outbox.save(least=1)
        await outbox.save(least=_CHECKPOINT_EVERY)


async def _post(client: "httpx.AsyncClient", webhook: Webhook, record: Record) -> str | None:
    """Returns why it failed, if it did."""
    name, now, body = f"msg_{derive_id(record.id)}", datetime.now(UTC), to_json(_payload(record))
    try:
        headers = {
            "content-type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signer_of(webhook).sign(name, now, body.decode()),
        }
        async with (
            asyncio.timeout(_REQUEST_SECONDS),
            client.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            return None if response.is_success else f"it answered {response.status_code}"
    except UsageError as error:
        return str(error)
    except Exception as error:  # whose text may quote the address
        return type(error).__name__


def _payload(record: Record) -> dict[str, Any]:
    data: dict[str, Any] = {
        name: getattr(record, name) for name in ("run", "agent", "key", "tenant")
    }
    match record.event:
        case builtin.RunFailed(reason=reason, code=code):
            data |= {"code": code, "reason": reason}
        case builtin.QuestionAsked(surface=surface, approval=approval, deadline=deadline):
            data |= {"question": question_id(record), "surface": surface}
            data |= {"approval": approval, "deadline": deadline}
    return {"type": _KINDS[record.type], "timestamp": record.time, "data": data}
