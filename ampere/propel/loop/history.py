"""Journalled reads of the run's conversation."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.events import builtin
from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Message
from ampere.journal.conversation import Conversation, turn_in, window
from ampere.journal.journal import Journal
from ampere.journal.recording import Recording
from ampere.memory import history
from ampere.memory.held import Held
from ampere.memory.history import History
from ampere.memory.knowledge import Knowledge, entries, is_current
from ampere.memory.rereading import reread
from ampere.propel.editions import history_limit
from ampere.propel.facts import contradictions
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.memory import RunMemory
from ampere.propel.loop.model_calls import ModelCaller
from ampere.propel.phases import clip
from ampere.propel.services import RunServices


class RunHistory:
    def __init__(
        self,
        config: LoopConfig,
        journal: Journal,
        services: RunServices,
        memory: RunMemory,
        models: ModelCaller,
    ) -> None:
        self._config = config
        self._journal = journal
        self._services = services
        self._memory = memory
        self._prompts = models.prompts
        self._compactor = models.compactor
        self._started = first = journal.recording.started
        self._key = None if first.isolated else first.key
        self._thread = history.Thread(
            config.name, self._key or "", first.tenant, config.conversation
        )
        self._read_ahead: tuple[str, Conversation] | None = None  # for the call with this id

    async def recall(self, most: int | None) -> Sequence[Message]:
        journal, limit = self._journal, history_limit(self._journal.recording, most)
        supersedes = self._config.overlap == "supersede" and not self._started.isolated
        stand_in = self._services.stand_in
        if self._key is None and not (
            stand_in or (supersedes and journal.patched("ampere.superseded"))
        ):
            return ()
        live = stand_in.conversation() if stand_in else None
        live = live if live and live.limit == limit else None

        async def read(call: str) -> builtin.HistoryRecalled:
            nonlocal live
            if stand_in:
                given = tuple(stand_in.history())
                return builtin.HistoryRecalled(
                    messages=given if limit is None else window(given, limit)
                )
            if self._key is None or not journal.patched("ampere.context"):
                return builtin.HistoryRecalled(messages=tuple(await self._copy(limit or 0)))
            for_call, ahead = self._read_ahead or ("", None)
            is_ready = ahead and (for_call, ahead.limit) == (call, limit)
            live = ahead if ahead and is_ready else await self._read(limit)
            live = await self._compactor.bounded(call, live)
            return live.as_event()

        call, _ = await journal.read(builtin.HistoryRecalled, read)
        entry = journal.recording.entries[call]
        if live:
            entry.conversation = live
        self._compactor.conversation = live or await asyncio.to_thread(lambda: entry.conversation)
        self._prompts.recorded_at(call, entry.messages)
        return entry.messages

    async def held(self, most: int | None, present: Mapping[str, Any]) -> Held | None:
        """What `recall` would hold, if it came next."""
        if most == 0 or self._key is None or not self._journal.patched("ampere.context"):
            return None
        conversation = await self._read(history_limit(self._journal.recording, most))
        self._read_ahead = self._journal.next_call, conversation
        shown, turns, memories = set(map(id, conversation.messages)), set(), set[str]()
        for record in conversation.records:
            turn, sent = turn_in(record), conversation.sent[record.id]
            if sent and id(sent[0]) in shown and id(sent[-1]) in shown:
                asked, answer = clip(turn.messages[0].text), clip(turn.messages[-1].text)
                turns |= {(asked, answer), (asked, "done" if answer == "Done." else answer)}
                memories.update(() if record.id in conversation.plain else turn.recalled or ())
        return Held(
            turns,
            memories,
            lambda entry: any(contradictions([entry], present)),
            conversation.is_compacted and "learn" not in self._config.overridden,
            any(hook in self._config.overridden for hook in ("observe", "plan")),
        )

    async def reread(self, query: str, page: int = 1, **_: object) -> str | list[str | Attachment]:
        """The tool. It reaches this run's prompts and, unless there is a window, every turn."""
        conversation, turns = self._compactor.conversation, []
        log = self._journal.writer.bus.log
        is_sent = any(self._compactor.layout(it).history for it in self._compactor.prompts.values())
        if conversation and is_sent and conversation.limit is None:
            whose, turns = (self._thread, conversation.turns[-1].position), conversation.records
            if not self._services.stand_in:  # whose turns are in another log
                turns = await self._services.projector.read(
                    lambda db: list(history.latest_turns(db, log, *whose))[::-1], History
                )
        seen = set(map(id, conversation.messages if conversation and turns else ()))
        prompts = [m for its in self._compactor.prompts.values() for m in its if id(m) not in seen]
        plain = {*conversation.plain} if conversation else set()
        recalled = {record.id for record in conversation.records} - plain if conversation else ()

        def earlier() -> Iterator[Message]:
            for record in turns:
                turn = turn_in(record)
                if turn.abridged and record.run and not self._services.stand_in:
                    yield turn.messages[0]
                    yield from _tool_use(Recording.load(log, record.run, record.seq))
                    yield turn.messages[-1]
                    continue
                # Recalled memories are left out, but for those that the prompt has a mark of.
                inline = [m for m in turn.sent or () if isinstance(m, Message)]
                yield from inline if record.id in recalled or not turn.recalled else ()
                yield from turn.messages

        longest = self._compactor.longest_result
        return await asyncio.to_thread(
            lambda: reread([*earlier(), *prompts], query, int(page), longest)
        )

    async def _read(self, limit: int | None) -> Conversation:
        log, projector = self._journal.writer.bus.log, self._services.projector
        conversation = await projector.read(
            lambda db: history.read_conversation(db, log, self._thread, limit), History
        )
        recalled = {r.id: ids for r in conversation.records if (ids := turn_in(r).recalled)}
        if not recalled:
            return conversation
        # A memory that was retracted, erased or put out of reach must not live on in old turns.
        holding = sa.select(entries.c.id).where(
            entries.c.id.in_({entry for ids in recalled.values() for entry in ids}),
            entries.c.space.in_(self._memory.spaces()[0]),
            is_current,
        )
        current = await projector.read(lambda db: set(db.scalars(holding)), Knowledge)
        plain = [turn for turn, ids in recalled.items() if not current.issuperset(ids)]
        return conversation.changed(plain=plain) if plain else conversation

    async def _copy(self, most: int) -> Sequence[Message]:
        log, started = self._journal.writer.bus.log, self._journal.recording.started
        return await self._services.projector.read(
            lambda db: (
                history.read_superseded(db, log, started, most)
                if self._key is None
                else history.read_history(db, log, self._thread, most)
            ),
            History,
        )


def _tool_use(recording: Recording) -> Iterator[Message]:
    """The calls that a model asked for, and their results."""
    for entry in recording.as_seen().values():
        if entry.start.is_a((builtin.ModelCalled, builtin.ToolCalled, builtin.HookCalled)):
            yield from (m for m in entry.messages if m.calls or m.answers)
