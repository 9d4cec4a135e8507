"""Journalled reads and writes of memory. The gate decides which scopes a run may reach."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ampere.bus.events import builtin
from ampere.errors import ToolError, UsageError
from ampere.journal.journal import Journal
from ampere.memory.examples import Examples
from ampere.memory.held import Held
from ampere.memory.knowledge import space_of
from ampere.memory.search import Query
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.permissions.kinds import KnowledgeQuery
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.toolset import Toolset
from ampere.propel.phases import Lesson
from ampere.propel.services import RunServices
from ampere.relay.model import Caller, caller_of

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
    ) -> None:
        self._config = config
        self._journal = journal
        self._services = services
        self._toolset = toolset
        self._started = journal.recording.started

    def spaces(self) -> tuple[list[str], list[builtin.PermissionDenied]]:
        """Those that this run may read, and why not the rest."""
        started, spaces, denials = self._started, [], []
        teams = (f"team:{team}" for team in self._config.teams)
        scopes = ["agent", *["key"] * bool(started.key and not started.isolated), *teams]
        for scope in scopes if self._config.memory_mode != "off" else ():
            if denial := self._gate(scope):
                denials.append(denial)
            else:
                spaces.append(space_of(scope, started.agent, started.key, started.tenant))
        return spaces, denials

    async def search(
        self, query: Query, held: Callable[[], Awaitable[Held | None]] | None = None
    ) -> Sequence[builtin.Memory]:
        journal, started = self._journal, self._started
        if self._config.memory_mode == "off":
            query = replace(query, most=0)
        if not query.most and journal.recording.is_sparse:
            return ()

        async def read(call: str) -> builtin.KnowledgeRecalled:
            if stand_in := self._services.stand_in:
                given = stand_in.memories(call)
                return given.model_copy(update={"memories": given.memories[: query.most]})
            spaces, denials = self.spaces() if query.most else ([], [])
            for denial in denials:
                journal.writer.append(denial, call)
            asked = replace(query, held=await held()) if held and spaces else query
            if query.task and self._config.output.schema:  # so it is for the run's own answer
                # An example would seem part of a conversation, or seem to need no tool.
                is_plain = not (asked.held or self._config.tools or self._config.servers)
                asked = replace(asked, examples=Examples(self._config.output, is_plain))
            recalled, denied = await self._services.memory.search(asked, spaces, self._caller)
            if denied:
                journal.writer.append(denied.denial, call)
            if started.key is None and not started.isolated and self._config.memory_mode is None:
                self._warn_of_sharing(recalled.memories)
            return recalled

        _, recalled = await journal.read(builtin.KnowledgeRecalled, read)
        return recalled.memories

    async def cosines(self, query: str, texts: Sequence[str]) -> Sequence[float] | None:
        """It is not journalled, and so is only for a tool's own code."""
        return await self._services.memory.passages.cosines(query, texts, self._caller)

    @property
    def _caller(self) -> Caller:
        return caller_of(self._journal.recording)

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

    def learn(self, lesson: Lesson, task: str) -> None:
        """A lesson that the gate refuses is left unlearned, which does not fail the run."""
        if self._started.served and self._started.key:  # what one caller says must reach no other
            is_shared = self._config.memory_mode == "shared"
            lesson = replace(lesson, scope=(lesson.scope or "agent") if is_shared else "key")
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
