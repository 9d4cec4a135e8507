"""Perceive, Recall, Observe, Plan, Execute, Learn: one run, in that order."""

import asyncio
import inspect
import logging
from contextlib import suppress
from typing import Any, TypeVar

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.messages import Message
from ampere.errors import AmpereError, Blocked, UsageError, code_of, describe, origin_of
from ampere.journal.halts import Halt, Suspended
from ampere.journal.journal import Journal
from ampere.memory.history import turn
from ampere.propel.client_tools import with_client_tools
from ampere.propel.context import Context
from ampere.propel.editions import history_limit, output_in
from ampere.propel.escalation import review
from ampere.propel.loop.agent_loop import AgentLoop
from ampere.propel.loop.checks import check_input, check_output
from ampere.propel.loop.tool_runner import being_cancelled
from ampere.propel.loop.turns import turn_event
from ampere.propel.phases import (
    Lesson,
    Observation,
    Outcome,
    Perception,
    Plan,
    Recollection,
    as_text,
    clip,
)
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec

T = TypeVar("T")

logger = logging.getLogger("ampere")


class Cycle:
    def __init__(self, spec: AgentSpec, journal: Journal, services: RunServices) -> None:
        self._spec = spec
        self._journal = journal
        self._started = journal.recording.started
        config = with_client_tools(spec.loop_config(), journal.recording.trigger)
        self._loop = AgentLoop(config, journal, services, Context)
        self._ctx: Context = self._loop.context
        self.perception: Perception | None = None
        self.origin: dict[str, Any] | None = None  # of its first failure
        self._observation: Observation | None = None
        self._loop.joins.perceive = self._perceive_joining

    async def run(self) -> Outcome[Any]:
        """A failure skips ahead to Learn."""
        output, error, code = None, None, None
        try:
            output = await self._reach_output()
        except Exception as failure:
            error, code = self._describe(failure), code_of(failure)
        if code == Blocked.code:  # so that none of its text is remembered
            self.perception = None
        outcome = Outcome(self.perception, output, error, self._tools_used(), code)
        try:
            await self._learn(outcome)
        except Exception as failure:
            error, code = error or self._describe(failure), code or code_of(failure)
            return Outcome(self.perception, None, error, outcome.tools, code)
        return outcome

    async def perceive_again(self) -> Perception | None:
        """With a journal that replays. `None` if that needs a call which is not on record."""
        with suppress(Exception, Halt), self._journal.inside("perceive"):
            await check_input(self._loop.hooks, self._ctx)
            perception = await self._hook("perceive")
            return perception if isinstance(perception, Perception) else None
        return None

    async def _reach_output(self) -> Any:
        with self._journal.phase("perceive"):
            await check_input(self._loop.hooks, self._ctx)
            _expect("perceive", perception := await self._hook("perceive"), (Perception,))
        self.perception = perception
        self._loop.models.compactor.asked = perception.text
        recollection = await self._phase("recall", Recollection, perception)
        observation = await self._phase("observe", Observation, perception, recollection)
        self._observation = observation
        plan = await self._phase("plan", Plan, observation)
        with self._journal.phase("execute"):
            output = await self._hook("execute", plan)
            _expect("execute", output, self._spec.outputs)
            if [output] != self._loop.checked:
                schema = output_in(self._journal, self._spec.output)
                output = await check_output(self._loop.hooks, schema, output)
            output = await review(self._ctx, self._journal, self._spec, output)
            if event := as_event(output):
                # One that cannot be stored must fail the run before Learn calls it a success.
                self._journal.codec.to_record(event, "", 0, self._started.time, AttachmentMap())
        return output

    async def _perceive_joining(self, trigger: Record) -> Message:
        ctx: Context = Context(self._loop, trigger.event)
        await check_input(self._loop.hooks, ctx)
        _expect("perceive", seen := await self._hook("perceive", ctx=ctx), (Perception,))
        return Message("user", seen.text, seen.attachments)

    async def _learn(self, outcome: Outcome[Any]) -> None:
        journal = self._journal
        answer = "" if outcome.output is None else as_text(outcome.output)
        with journal.phase("learn"):
            succeeded = outcome.error is None
            seen, task = self.perception or Perception(""), journal.recording.trigger.type
            has_turn = succeeded and self.perception is not None and self._started.key is not None
            has_turn = has_turn and not self._started.isolated
            # No entry is made without a situation.
            is_forgetful = self._spec.memory_mode == "off" or self._started.isolated
            in_turn = has_turn and bool(answer) and not is_forgetful
            in_turn = in_turn and journal.patched("ampere.context")
            joined = (m.text for messages, _ in self._loop.joins.joined for m in messages)
            situation = "\n".join([seen.text, *joined]) if self.perception else ""
            if journal.recording.is_sparse and succeeded and not (situation or has_turn):
                journal.skip_to("learn.2")
            else:
                journal.append_once(
                    builtin.OutcomeRecorded(
                        succeeded=succeeded,
                        summary="" if in_turn else self._failure(outcome) or clip(answer),
                        situation="" if in_turn or is_forgetful else clip(situation),
                        task=task,
                        tags=tuple(seen.tags),
                    )
                )
            if has_turn:
                event = self._turn(seen, outcome.output, answer or "Done.")
                shared = self._spec.conversation if self._shares_turn() else None
                more = {"is_outcome": in_turn or None, "conversation": shared}
                journal.append_once(event.model_copy(update=more))
            learns = "learn" in self._spec.overridden or not self._started.isolated
            lessons = (await self._hook("learn", outcome) if learns else None) or ()
            for lesson in [lessons] if isinstance(lessons, Lesson) else lessons:
                _expect("learn", lesson, (Lesson,))
                self._loop.memory.learn(lesson, task)

    def _failure(self, outcome: Outcome[Any]) -> str | None:
        """A model that recalls only that a request failed would repeat the effects that it had."""
        if outcome.error and outcome.tools and self._journal.patched("ampere.failures"):
            return f"{outcome.error} (these had already succeeded: {', '.join(outcome.tools)})"
        return outcome.error

    def _shares_turn(self) -> bool:
        """A turn that was stored before its agent named a conversation still replays."""
        recorded = self._journal.recording.entries.get(self._journal.next_call)
        return recorded is None or "conversation" in (recorded.start.data or {})

    def _turn(self, seen: Perception, output: object, answer: str) -> builtin.HistoryExtended:
        loop = self._loop
        most = history_limit(self._journal.recording, self._spec.agent.max_history)
        said = turn(Message("user", seen.text, seen.attachments), loop.tool_messages, answer, most)
        if not self._journal.patched("ampere.context"):
            return builtin.HistoryExtended(messages=said)
        is_whole = most != 0 and len(said) == len(loop.tool_messages) + 2
        exchange = loop.models.exchange if is_whole else None
        observed = self._observation.messages()[-1].text if self._observation else None
        starts = (entry.start for entry in self._journal.recording.entries.values())
        recalls = (r for r in starts if r.type == builtin.KnowledgeRecalled.__wire_name__)
        memories = sorted(
            (memory for r in recalls for memory in r.expect(builtin.KnowledgeRecalled).memories),
            key=lambda memory: memory.id,
        )
        compactor, limits = loop.models.compactor, loop.services.limits
        return turn_event(said, output, exchange, compactor, observed, memories, limits)

    async def _phase(self, name: str, returns: type[T], *arguments: object) -> T:
        with self._journal.phase(name):
            result: T = await self._hook(name, *arguments)
            _expect(name, result, (returns,))
            return result

    async def _hook(self, name: str, *arguments: object, ctx: Context | None = None) -> Any:
        if name in self._spec.overridden:
            await self._journal.commit_results()
        try:
            result = getattr(self._spec.agent, name)(ctx or self._ctx, *arguments)
            return await result if inspect.isawaitable(result) else result
        except Suspended:
            if name in ("plan", "execute"):
                await self._loop.joins.before_waiting()
            raise
        except (SystemExit, asyncio.CancelledError) as error:
            if being_cancelled():
                raise
            raise AmpereError(f"{name} raised {describe(error)}") from error

    def _tools_used(self) -> list[str]:
        """Sorted, since parallel calls start in no fixed order."""
        entries = self._journal.recording.entries.items()
        return sorted(
            {
                entry.start.expect(builtin.ToolCalled).name
                for call, entry in entries
                if entry.end
                and entry.end.is_a(builtin.ToolFinished)
                and entry.end.expect(builtin.ToolFinished).status == "ok"
                and not call.startswith("learn")
            }
        )

    def _describe(self, failure: Exception) -> str:
        if not isinstance(failure, AmpereError):
            logger.debug("run %s failed", self._journal.recording.id, exc_info=failure)
        if self.origin is None:
            self.origin = origin_of(failure, self._journal.codec.keys.hide)
        return describe(failure, self._journal.codec.keys.hide)


def as_event(output: Event | str | None) -> Event | None:
    return builtin.TextOutput(text=output) if isinstance(output, str) else output


def _expect(phase: str, value: object, kinds: tuple[type, ...]) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise UsageError(f"{phase} gave {type(value).__name__} where {wanted} is expected")
