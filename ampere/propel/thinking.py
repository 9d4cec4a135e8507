"""Journalled model calls."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from ampere.bus import builtin
from ampere.bus.messages import Message, Usage
from ampere.errors import LimitError, ModelError, UsageError, storable
from ampere.journal.compare import diff
from ampere.journal.journal import Journal
from ampere.journal.pen import Pen
from ampere.plugins.gate import explain, gate
from ampere.plugins.permissions import ModelAccess
from ampere.plugins.tools import Tool
from ampere.propel.world import World
from ampere.relay.model import Model, ModelReply, ModelRequest
from ampere.relay.prompts import Prompt, Prompts, as_data
from ampere.relay.relay import name_of, no_model
from ampere.relay.shape import Shape

# Other settings that are not numbers say where and as whom to connect, and stay off the log.
_LOGGED_SETTINGS = frozenset({"reasoning_effort", "stop", "thinking", "tool_choice", "verbosity"})
_FREE_WATTS_FACTOR = 0.5

_access_to = lru_cache(ModelAccess)


@dataclass(frozen=True, slots=True)
class Brief:
    """What stays the same through one conversation with a model."""

    instructions: Callable[[], Awaitable[str]]
    tools: Mapping[str, Tool]
    output: Shape
    settings: Mapping[str, Any]
    model: str | Model | None
    route: str


class Thinker:
    def __init__(self, journal: Journal, world: World, max_steps: int) -> None:
        self.prompts = Prompts()
        self._journal = journal
        self._world = world
        self._max_steps = max_steps
        self._agent = journal.recording.started.agent or ""
        self._withheld: dict[str, tuple[str, ...]] = {}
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
                await self._go_live(prompt, brief)
        entry = journal.recording.entries[call]
        assert entry.end is not None
        if isinstance(entry.end.event, builtin.ModelFailed):
            raise ModelError(entry.end.event.error)
        called = entry.start.expect(builtin.ModelCalled)
        if called.digest == prompt.digest:  # not so once edited code words a served prompt anew
            prompt.setup_digest = called.setup_digest
            self.prompts.build_on(prompt)
        self.prompts.recorded_at(call, said := entry.messages)
        return said[0]

    async def _setup(self, call: str, brief: Brief, withheld: tuple[str, ...]) -> builtin.Setup:
        with self._journal.inside(f"{call}.instructions"):
            instructions = await brief.instructions()
        if self._last_setup and self._last_setup[0] == (brief, instructions, withheld):
            return self._last_setup[1]
        settings = {
            name: to_jsonable_python(value)
            for name, value in brief.settings.items()
            if isinstance(value, int | float) or name in _LOGGED_SETTINGS
        }
        offered = tuple(tool.schema for tool in brief.tools.values() if tool.name not in withheld)
        setup = builtin.Setup(instructions, offered, withheld, settings, brief.output.schema)
        self._last_setup = (brief, instructions, withheld), setup
        return setup

    async def _expect_same(self, prompt: Prompt, brief: Brief, called: builtin.ModelCalled) -> None:
        if called.setup:
            self._withheld[called.setup_digest] = called.setup.withheld
        setup = await self._setup(prompt.call, brief, self._withheld[called.setup_digest])
        if (prompt.digest, self.prompts.digest_setup(setup)) == (
            called.digest,
            called.setup_digest,
        ):
            return
        recorded = as_data(*self._journal.recording.prompt(prompt.call))
        today = as_data(setup, prompt.messages)
        part = next((part for part in recorded if recorded[part] != today[part]), "messages")
        difference = self._journal.codec.keys.hide(diff(recorded[part], today[part]))
        self._journal.diverge(prompt.call, f"the model's {part} changed", difference)

    async def _go_live(self, prompt: Prompt, brief: Brief) -> None:
        pen, call = self._journal.pen, prompt.call
        model, route = self._choose(call, brief)
        grants = self._world.grants.of(self._agent)
        denials = [
            d for t in brief.tools.values() if (d := gate(t.name, t.policy.requires, grants))
        ]
        setup = await self._setup(call, brief, tuple(denial.target for denial in denials))
        step = self._step_for(call)
        pen.check_running()
        base, setup_digest = self.prompts.base_of(call), self.prompts.digest_setup(setup)
        unchanged = base is not None and base.setup_digest == setup_digest
        intent = builtin.ModelCalled(
            model=name_of(model),
            route=route,
            step=step,
            base=prompt.base,
            kept=prompt.kept,
            added=self.prompts.added(prompt),
            setup=None if unchanged else setup,
            digest=prompt.digest,
            setup_digest=setup_digest,
        )
        pen.write(intent, call)
        for denial in () if unchanged else denials:
            pen.write(denial, call)
        request = ModelRequest(
            setup.instructions,
            prompt.messages,
            setup.tools,
            brief.output,
            brief.settings,
            pen.recording.id,
            self._agent,
            step,
        )
        await self._complete(pen, call, model, request)

    def _choose(self, call: str, brief: Brief) -> tuple[str | Model, str]:
        world = self._world
        for model, route in (
            (world.fork_model, "fork"),
            (brief.model, brief.route),
            (world.default_model, "default"),
        ):
            if model:
                self._gate(call, model)
                return model, route
        raise no_model(self._agent)

    def _gate(self, call: str, model: str | Model) -> None:
        required = [_access_to(name_of(model))]
        if denial := gate(self._agent, required, self._world.grants.of(self._agent)):
            self._journal.pen.write(denial, call)
            raise ModelError(explain(denial))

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
        return recording.steps + 1

    async def _complete(
        self, pen: Pen, call: str, model: str | Model, request: ModelRequest
    ) -> None:
        shown = ""

        def on_text(piece: str) -> None:
            nonlocal shown
            shown += storable(piece)
            pen.show_text(shown, call)

        def on_retry(error: str) -> None:
            nonlocal shown
            pen.write(builtin.ModelRetried(error=error, partial=shown or None), call)
            pen.flush()
            shown = ""

        try:
            await pen.commit()
            self._gate(call, model)
            listener = on_text if pen.has_readers else None
            reply = await self._world.relay.complete(model, request, listener, on_retry)
            pen.write(_replied(reply), call)
        except asyncio.CancelledError:
            cut = builtin.ModelFailed(error="interrupted", partial=shown or None, interrupted=True)
            pen.write(cut, call)
            raise
        except (ModelError, LimitError, UsageError) as error:
            pen.write(builtin.ModelFailed(error=str(error), partial=shown or None), call)


def _replied(reply: ModelReply) -> builtin.ModelReplied:
    watts = (reply.input_tokens + reply.output_tokens) / 1000
    watts *= _FREE_WATTS_FACTOR if reply.cost == 0 else 1
    usage = Usage(reply.input_tokens, reply.output_tokens, reply.cost, watts)
    return builtin.ModelReplied(message=reply.message, usage=usage, finish=reply.finish)
