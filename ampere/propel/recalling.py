"""Journalled reads and writes of memory. The gate decides which scopes a run may reach."""

from collections.abc import Sequence
from contextlib import suppress

from ampere.bus import builtin
from ampere.bus.messages import Message
from ampere.errors import ToolError, UsageError
from ampere.memory.history import History, read_history
from ampere.memory.knowledge import space_of
from ampere.memory.search import Query
from ampere.plugins.gate import Denied
from ampere.plugins.permissions import KnowledgeQuery
from ampere.propel.phases import Lesson
from ampere.propel.work import Work

# Both reads are recorded even when switched off, so changing a bound moves no later call's id.


async def memories(work: Work, query: Query) -> Sequence[builtin.Memory]:
    first = work.journal.recording.started

    async def read(call: str) -> builtin.KnowledgeRecalled:
        scopes = ["agent", *["key"] * bool(first.key), *(f"team:{t}" for t in work.agent.teams)]
        spaces = []
        for scope in scopes if query.most else ():
            if denial := _gate(work, scope):
                work.journal.pen.write(denial, call)
            else:
                spaces.append(space_of(scope, first.agent, first.key))
        recalled, denied = await work.world.recall.search(query, spaces, work.agent.name, first.run)
        if denied:
            work.journal.pen.write(denied.denial, call)
        return recalled

    _, recalled = await work.journal.read(builtin.KnowledgeRecalled, read)
    return recalled.memories


async def history(work: Work, most: int) -> Sequence[Message]:
    first = work.journal.recording.started
    if (key := first.key) is None:
        return ()

    async def read(_: str) -> builtin.HistoryRecalled:
        log = work.journal.pen.bus.log
        found = await work.world.projector.read(
            lambda db: read_history(db, log, first.agent or "", key, most), History
        )
        return builtin.HistoryRecalled(messages=tuple(found))

    call, recalled = await work.journal.read(builtin.HistoryRecalled, read)
    work.thinker.prompts.recorded_at(call, recalled.messages)
    return recalled.messages


def store(work: Work, lesson: Lesson, task: str) -> None:
    """A lesson that the gate refuses is left unlearned, which does not fail the run."""
    journal = work.journal
    stored = as_event(lesson, journal.recording.started.key, task)
    with suppress(ToolError), journal.call() as call:
        if not journal.find(call, stored) and (denial := _gate(work, stored.scope)):
            journal.pen.write(denial, call)
            raise Denied(denial)
        journal.state(stored, call)


def as_event(lesson: Lesson, key: str | None, task: str | None) -> builtin.KnowledgeStored:
    scope = lesson.scope or ("key" if key else "agent")
    if scope not in ("agent", key and "key") and not (scope.startswith("team:") and scope[5:]):
        own = "'key', " * bool(key)
        raise UsageError(f"this lesson's scope can be {own}'agent' or 'team:NAME', not {scope!r}")
    return builtin.KnowledgeStored.model_validate(vars(lesson) | {"scope": scope, "task": task})


def _gate(work: Work, scope: str) -> builtin.PermissionDenied | None:
    return work.toolbox.gate("memory", None, [KnowledgeQuery(scope)])
