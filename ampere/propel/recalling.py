"""Journalled reads of memory."""

from collections.abc import Sequence

from ampere.bus import builtin
from ampere.bus.messages import Message
from ampere.memory.history import History, read_history
from ampere.memory.knowledge import Knowledge, search, search_words
from ampere.propel.work import Work

# Both reads are recorded even when switched off, so changing a bound moves no later call's id.


async def memories(work: Work, query: str, most: int) -> Sequence[builtin.Memory]:
    first = work.journal.recording.started

    async def read() -> builtin.KnowledgeRecalled:
        words = search_words(query) if most else []
        found: tuple[builtin.Memory, ...] = ()
        if words:
            found = await work.world.projector.read(
                lambda db: search(db, words, first.agent or "", first.key, most), Knowledge
            )
        return builtin.KnowledgeRecalled(query=" ".join(words), memories=found)

    _, recalled = await work.journal.read(builtin.KnowledgeRecalled, read)
    return recalled.memories


async def history(work: Work, most: int) -> Sequence[Message]:
    first = work.journal.recording.started
    if (key := first.key) is None:
        return ()

    async def read() -> builtin.HistoryRecalled:
        log = work.journal.pen.bus.log
        found = await work.world.projector.read(
            lambda db: read_history(db, log, first.agent or "", key, most), History
        )
        return builtin.HistoryRecalled(messages=tuple(found))

    call, recalled = await work.journal.read(builtin.HistoryRecalled, read)
    work.thinker.prompts.recorded_at(call, recalled.messages)
    return recalled.messages
