"""Journalled model calls."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from ampere.bus import builtin
from ampere.bus.messages import Message, ToolSchema
from ampere.errors import LimitError, ModelError
from ampere.journal.calls import phase_of
from ampere.journal.compare import diff
from ampere.journal.journal import Journal
from ampere.propel.call_log import RunCallLog
from ampere.propel.sparks import prompt_of
from ampere.propel.toolbox import Toolbox
from ampere.propel.world import World
from ampere.relay.catalogue import Needs
from ampere.relay.model import ModelRequest
from ampere.relay.prompts import Prompt, Prompts, as_data
from ampere.relay.router import Chain, Wanted, portable
from ampere.relay.shape import Shape

if TYPE_CHECKING:
    from ampere.propel.blueprint import Blueprint


@dataclass(frozen=True, slots=True)
class Brief:
    """What stays the same through one conversation with a model."""

    instructions: Callable[[], Awaitable[str]]
    tools: bool
    output: Shape
    settings: Mapping[str, Any]
    tags: Sequence[str]
    needs: Needs | None
    model: Chain = ()
    enforce_output: bool = False


class Thinker:
    def __init__(
        self, blueprint: "Blueprint", journal: Journal, world: World, toolbox: Toolbox
    ) -> None:
        self.prompts = Prompts()
        self._blueprint = blueprint
        self._journal = journal
        self._world = world
        self._toolbox = toolbox
        self._max_steps = blueprint.agent.max_steps or world.limits.steps
        self._recorded: dict[str, builtin.Setup] = {}
        self._last_setup: tuple[object, builtin.Setup] | None = None

    @property
    def exhausted(self) -> str | None:
        """Why no further model call can be made, if none can."""
        if self._journal.recording.steps < self._max_steps:
            return None
        return f"the run reached its limit of {self._max_steps} steps (max_steps)"

    async def call(self, messages: Sequence[Message], brief: Brief) -> Message:
        journal = self._journal
        with journal.call() as call:
            entry = journal.find(call, builtin.ModelCalled)
            prompt = self.prompts.compose(call, messages)
            if entry and journal.replaying:
                await self._expect_same(prompt, brief, entry.start.expect(builtin.ModelCalled))
            if not (entry and entry.finished):
                try:
                    await self._go_live(prompt, brief)
                finally:
                    journal.recording.give_back_step(call)
        entry = journal.recording.entries[call]
        assert entry.end is not None
        if isinstance(entry.end.event, builtin.ModelFailed):
            raise ModelError(entry.end.event.error, code=entry.end.event.code or "model")
        called = entry.start.expect(builtin.ModelCalled)
        if called.digest == prompt.digest:  # not so once edited code words a served prompt anew
            prompt.setup_digest = called.setup_digest
            self.prompts.build_on(prompt)
        self.prompts.recorded_at(call, said := entry.messages)
        return said[0]

    async def _setup(
        self,
        call: str,
        brief: Brief,
        tools: tuple[ToolSchema, ...],
        withheld: tuple[str, ...],
        from_servers: str,
    ) -> builtin.Setup:
        with self._journal.inside(f"{call}.instructions"):
            instructions = await brief.instructions()
        if (sparks := self._toolbox.sparks) or from_servers:
            parts = [instructions, *prompt_of(sparks, phase_of(call)), from_servers]
            instructions = "\n\n".join(filter(None, parts))
        made_of = brief, instructions, tools, withheld, sparks
        if self._last_setup is None or self._last_setup[0] != made_of:
            settings = to_jsonable_python(portable(brief.settings))
            names = tuple(spark.name for spark in sparks)
            setup = builtin.Setup(
                instructions, tools, withheld, settings, brief.output.schema, names
            )
            self._last_setup = made_of, setup
        return self._last_setup[1]

    async def _expect_same(self, prompt: Prompt, brief: Brief, called: builtin.ModelCalled) -> None:
        if called.setup_digest not in self._recorded:
            self._recorded[called.setup_digest] = self._journal.recording.prompt(prompt.call)[0]
        before = self._recorded[called.setup_digest]
        tools = self._toolbox.offer_again(before) if brief.tools else ()
        from_servers = self._toolbox.instructions_again(before)
        setup = await self._setup(prompt.call, brief, tools, before.withheld, from_servers)
        digests = prompt.digest, self.prompts.digest_setup(setup)
        if digests == (called.digest, called.setup_digest):
            return
        recorded = as_data(*self._journal.recording.prompt(prompt.call, trimmed=False))
        today = as_data(setup, prompt.messages)
        part = next((part for part in recorded if recorded[part] != today[part]), "messages")
        difference = diff(recorded[part], today[part])
        self._journal.diverge(prompt.call, f"the model's {part} changed", difference)

    async def _go_live(self, prompt: Prompt, brief: Brief) -> None:
        pen, call = self._journal.pen, prompt.call
        tools, denials = await self._toolbox.offer() if brief.tools else ((), [])
        # Which tools a spark names is decided by code, so a replay works that out afresh.
        withheld = tuple(d.target for d in denials if d.permission or d.reason != "spark")
        setup = await self._setup(call, brief, tools, withheld, self._toolbox.instructions(tools))
        request = ModelRequest(
            setup.instructions,
            prompt.messages,
            setup.tools,
            brief.output,
            brief.settings,
            pen.recording.id,
            self._blueprint.name,
            self._step_for(call),
            brief.enforce_output,
        )
        base, setup_digest = self.prompts.base_of(call), self.prompts.digest_setup(setup)
        unchanged = base is not None and base.setup_digest == setup_digest
        intent = {
            "step": request.step,
            "base": prompt.base,
            "kept": prompt.kept,
            "added": self.prompts.added(prompt),
            "setup": None if unchanged else setup,
            "digest": prompt.digest,
            "setup_digest": setup_digest,
        }
        log = RunCallLog(pen, call, intent, () if unchanged else denials)
        await self._world.relay.complete(request, self._wanted(call, brief), log)

    def _wanted(self, call: str, brief: Brief) -> Wanted:
        sparks, fork = self._toolbox.sparks, self._world.fork_model
        return Wanted(
            phase_of(call),
            [spark.role for spark in sparks if spark.role],
            [*brief.tags, *(tag for spark in sparks for tag in spark.tags)],
            brief.needs,
            fork or brief.model,
            "fork" if fork else "call",
            brief.model or self._blueprint.models,
            self._blueprint.agent.priority,
        )

    def _step_for(self, call: str) -> int:
        """A call that was interrupted is closed, and made again as the same step."""
        recording = self._journal.recording
        if entry := recording.entries.get(call):
            called = entry.start.expect(builtin.ModelCalled)
            if entry.end is None:
                self._journal.pen.write(called.abandoned("the process stopped"), call)
            return called.step
        if reason := self.exhausted:
            raise LimitError(reason)
        return recording.take_step(call)
