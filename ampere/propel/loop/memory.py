"""Journalled reads and writes of memory. The gate decides which scopes a run may reach."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ampere.bus.events import builtin
from ampere.bus.events.messages import Message
from ampere.errors import ToolError, UsageError
from ampere.journal.journal import Journal
from ampere.memory.history import History, read_history, read_superseded
from ampere.memory.knowledge import space_of
from ampere.memory.search import Query
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.permissions.kinds import KnowledgeQuery
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.toolset import Toolset
from ampere.propel.phases import Lesson
from ampere.propel.services import RunServices
from ampere.relay.model import Caller
from ampere.relay.prompts import Prompts

logger = logging.getLogger("ampere")

_WARNED: dict[object, set[str]] = {}


class RunMemory:
    """A read is recorded even if its bound is 0, so changing a bound moves no later call's id."""

    def __init__(
        self,
        config: LoopConfig,
        journal: Journal,
        services: RunServices,
        toolset: Toolset,
        prompts: Prompts,
    ) -> None:
        self._config = config
        self._journal = journal
        self._services = services
        self._toolset = toolset
        self._prompts = prompts
        self._started = journal.recording.started

    async def search(self, query: Query) -> Sequence[builtin.Memory]:
        journal, started = self._journal, self._started
        if self._config.memory_mode == "off":
            query = replace(query, most=0)

        async def read(call: str) -> builtin.KnowledgeRecalled:
            teams = (f"team:{team}" for team in self._config.teams)
            scopes, spaces = ["agent", *["key"] * bool(started.key), *teams], []
            for scope in scopes if query.most else ():
                if denial := self._gate(scope):
                    journal.writer.append(denial, call)
                else:
                    spaces.append(space_of(scope, started.agent, started.key))
            caller = Caller(self._config.name, started.run, journal.recording.askers)
            recalled, denied = await self._services.memory.search(query, spaces, caller)
            if denied:
                journal.writer.append(denied.denial, call)
            if started.key is None and self._config.memory_mode is None:
                self._warn_of_sharing(recalled.memories)
            return recalled

        _, recalled = await journal.read(builtin.KnowledgeRecalled, read)
        return recalled.memories

    def _warn_of_sharing(self, memories: Sequence[builtin.Memory]) -> None:
        if not any(memory.scope == "agent" and memory.run for memory in memories):
            return
        log, name = self._journal.writer.bus.log, self._config.name
        # By its place, since each call of `run_sync` opens the log anew.
        place = log.location.path or log.location.url
        warned = _WARNED.setdefault(place, set()) if place else self._services.warned
        if name not in warned:
            warned.add(name)
            logger.warning(
                "%s has no key, and has recalled another run's text into this one. Define `key` "
                'to keep people apart, or set memory_mode = "off". If its runs are meant to '
                'learn from one another, set memory_mode = "shared".',
                name,
            )

    async def history(self, most: int) -> Sequence[Message]:
        agent, key = self._started.agent or "", self._started.key
        if key is None and not (
            self._config.supersedes and self._journal.patched("ampere.superseded")
        ):
            return ()

        async def read(_: str) -> builtin.HistoryRecalled:
            log = self._journal.writer.bus.log
            found = await self._services.projector.read(
                lambda db: (
                    read_superseded(db, log, self._started, most)
                    if key is None
                    else read_history(db, log, agent, key, most)
                ),
                History,
            )
            return builtin.HistoryRecalled(messages=tuple(found))

        call, recalled = await self._journal.read(builtin.HistoryRecalled, read)
        self._prompts.recorded_at(call, recalled.messages)
        return recalled.messages

    def learn(self, lesson: Lesson, task: str) -> None:
        """A lesson that the gate refuses is left unlearned, which does not fail the run."""
        journal, stored = self._journal, as_event(lesson, self._started.key, task)
        with suppress(ToolError), journal.call() as call:
            if self._config.memory_mode == "off" and call not in journal.recording.entries:
                return
            if not journal.find(call, stored) and (denial := self._gate(stored.scope)):
                journal.writer.append(denial, call)
                raise Denied(denial)
            journal.append_once(stored, call)

    def _gate(self, scope: str) -> builtin.PermissionDenied | None:
        return self._toolset.gate("memory", None, [KnowledgeQuery(scope)])


def as_event(lesson: Lesson, key: str | None, task: str | None) -> builtin.KnowledgeStored:
    scope = lesson.scope or ("key" if key else "agent")
    if scope not in ("agent", key and "key") and not (scope.startswith("team:") and scope[5:]):
        own = "'key', " * bool(key)
        raise UsageError(f"this lesson's scope can be {own}'agent' or 'team:NAME', not {scope!r}")
    return builtin.KnowledgeStored.model_validate(vars(lesson) | {"scope": scope, "task": task})
