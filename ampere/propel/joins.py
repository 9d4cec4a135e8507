"""Lets messages that are queued behind a run join it, for an agent whose `overlap` is "join".

Each message has a run of its own, which waits its turn. The run in front takes the message
before its next model call, and records that. The queued run then ends as that one did.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from ampere.bus.encoding.record import Record, is_request
from ampere.bus.events import builtin
from ampere.bus.events.builtin import MessagesJoined
from ampere.bus.events.messages import Message
from ampere.journal.call_ids import phase_of
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry, Recording


class RunQueues(Protocol):
    """What the runtime knows of the runs that share a key."""

    async def behind(self, run: Recording) -> list[tuple[str, Record]]:
        """Those that have not begun, each with its trigger."""

    async def ending_if_joined(self, run: Recording) -> builtin.RunEnded | None: ...

    async def is_asker_overtaken(self, run: Recording, position: int) -> bool:
        """Whether a message from before this position is waiting to join a run that asked it."""

    async def supersede_approvals(self, run: Recording) -> None:
        """Close those that it waits for, also in the runs that it has asked."""


class Joins:
    def __init__(self, journal: Journal, queues: RunQueues, *, is_on: bool) -> None:
        self.perceive: Callable[[Record], Awaitable[Message]] | None = None
        self._journal = journal
        self._queues = queues
        recording = journal.recording
        self._may_take = is_on and not (recording.started.fork or is_request(recording.trigger))
        self._examined: dict[str, Message | None] = {}
        self._positions: dict[str, int] = {}  # of their triggers
        self._examining = asyncio.Lock()
        self.joined: list[tuple[Sequence[Message], Message | None]] = []  # each with the reply

    async def take(self) -> Sequence[Message]:
        """Call before a model call. Nothing is recorded unless a message has come."""
        journal = self._journal
        if journal.has_passed_next_call():
            entry = journal.recording.entries.get(journal.next_call)
            if entry is None or entry.start.type != MessagesJoined.__wire_name__:
                return ()
            event = entry.start.expect(MessagesJoined)
        elif waiting := await self._waiting():
            event = MessagesJoined(runs=tuple(waiting), messages=tuple(waiting.values()))
        else:
            return ()
        self.joined.append((journal.append_once(event).messages, None))
        return self.joined[-1][0]

    def note(self, joined: Sequence[Message], reply: Message) -> None:
        if joined:
            self.joined[-1] = joined, reply

    def restore(self, messages: Sequence[Message]) -> Sequence[Message]:
        """A loop's own list lacks the messages that joined. Each goes before the reply to it."""
        restored = list(messages)
        for joined, reply in self.joined:
            places = [n for n, it in enumerate(restored) if reply and _is_copy(it, reply)]
            if places:
                restored[places[-1] : places[-1]] = joined
        return restored

    async def has_message_before(self, position: int) -> bool:
        """An approval that was given after a message came is too late."""
        recording = self._journal.recording
        if recording.askers:
            return await self._queues.is_asker_overtaken(recording, position)
        return any(self._positions.get(run, 0) < position for run in await self._waiting())

    async def before_waiting(self) -> None:
        """The run is about to be suspended, perhaps for an approval that a message overtakes."""
        if await self._waiting():
            await self._journal.commit()
            await self._queues.supersede_approvals(self._journal.recording)

    async def _waiting(self) -> dict[str, Message]:
        recording = self._journal.recording
        if not self._may_take or self._journal.replaying:
            return {}
        found = dict(_joined_in(recording.discarded))  # a retry must not lose them
        for run, trigger in await self._queues.behind(recording):
            self._positions[run] = trigger.position
            async with self._examining:  # parallel approvals may both look
                found |= {run: it} if (it := await self._examine(run, trigger)) else {}
        taken = dict(_joined_in(list(recording.entries.values())))
        return {run: message for run, message in found.items() if run not in taken}

    async def _examine(self, run: str, trigger: Record) -> Message | None:
        journal = self._journal
        if run not in self._examined and self.perceive:
            was_in_plan = f"plan.join{run}.1" in journal.recording.entries
            phase = "plan" if was_in_plan else phase_of(journal.scope_id)
            try:
                with journal.inside(f"{phase}.join{run}"):
                    self._examined[run] = await self.perceive(trigger)
            except Exception:  # its own run will be blocked, or fail, in the open
                self._examined[run] = None
        return self._examined.get(run)


def _is_copy(message: Message, reply: Message) -> bool:
    """A loop may have copied or reworded the reply."""
    calls = [call.id for call in reply.calls]
    is_alike = [call.id for call in message.calls] == calls if calls else message.text == reply.text
    return message.role == reply.role and is_alike


def _joined_in(entries: Sequence[Entry]) -> list[tuple[str, Message]]:
    starts = (entry.start for entry in entries)
    events = (r.expect(MessagesJoined) for r in starts if r.type == MessagesJoined.__wire_name__)
    return [pair for event in events for pair in zip(event.runs, event.messages, strict=True)]
