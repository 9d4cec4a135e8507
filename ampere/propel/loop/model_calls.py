"""Journalled model calls: serve the recorded reply, or else build a request for the relay."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ampere.bus.events import builtin
from ampere.bus.events.messages import Message, ToolSchema, with_text_files
from ampere.bus.events.trims import Trim
from ampere.errors import LimitError, ModelError, UsageError
from ampere.journal.call_ids import SUMMARY, phase_of
from ampere.journal.compare import diff
from ampere.journal.journal import Journal
from ampere.memory.rereading import REREAD
from ampere.propel.loop.around_model import AroundModel
from ampere.propel.loop.call_log import RunCallLog
from ampere.propel.loop.compaction import Compactor
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.fitting import CompactingFitter
from ampere.propel.loop.hooks import Hooks
from ampere.propel.loop.options import ModelCallOptions, Prepared
from ampere.propel.loop.toolset import Toolset
from ampere.propel.loop.turns import Exchange
from ampere.propel.services import RunServices
from ampere.propel.sparks.spark import prompt_of
from ampere.relay.calls.dispatch import FALLBACK
from ampere.relay.model import REPLY_LIMITS, ModelRequest, caller_of, checked_chain
from ampere.relay.output_schema import output_schema_of
from ampere.relay.prompts import Prompt, Prompts, as_data, scope_of
from ampere.relay.router import RouteQuery, portable
from ampere.relay.trimming import Fitter

_SETTINGS = ".settings"
_OF_THE_ANSWER = (*REPLY_LIMITS, "response_format", "stop", "tool_choice", "tools")


class ModelCaller:
    def __init__(
        self,
        config: LoopConfig,
        journal: Journal,
        services: RunServices,
        toolset: Toolset,
        hooks: Hooks,
    ) -> None:
        self.prompts = Prompts(journal.recording.trigger, sparse=journal.recording.is_sparse)
        self.compactor = Compactor(journal, config.compaction, self)
        self.exchange: Exchange | None = None
        self._config = config
        self._journal = journal
        self._services = services
        self._toolset = toolset
        self._hooks = hooks
        self._around = AroundModel(journal, hooks, self)
        self._max_steps = config.max_steps or services.limits.steps
        self._recorded: dict[str, builtin.Setup] = {}
        self._last_setup: tuple[object, builtin.Setup] | None = None
        self._with_rereader: tuple[builtin.Setup, builtin.Setup] | None = None

    @property
    def step_limit_reached(self) -> str | None:
        """Why no further model call can be made, if none can."""
        if self._journal.recording.steps < self._max_steps:
            return None
        return f"the run reached its limit of {self._max_steps} steps (max_steps)"

    async def call(self, messages: Sequence[Message], options: ModelCallOptions) -> Message:
        journal, messages = self._journal, list(messages)
        make = self._around.call if self._hooks.applies("around_model") else self.call_unhooked
        call, trim = await make(messages, options)
        self.prompts.recorded_at(call, said := journal.recording.entries[call].messages)
        if options.tools:
            self.compactor.prompts[scope_of(journal.last_call)] = messages
        if journal.scope_id in ("plan", "execute") and (options.tools or self._is_turn(messages)):
            self.exchange = Exchange(messages, said[0], trim, options.output)
        return said[0]

    async def call_unhooked(
        self, messages: Sequence[Message], options: ModelCallOptions
    ) -> tuple[str, Trim | None]:
        journal = self._journal
        with journal.call() as call:
            entry = journal.find(call, builtin.ModelCalled)
            scope = options.prepared.scope if options.prepared else scope_of(call)
            prompt = self.prompts.compose(call, messages, scope)
            if entry and journal.exact and not options.prepared:
                await self._expect_same(prompt, options, entry.start.expect(builtin.ModelCalled))
            if not (entry and entry.finished):
                try:
                    await self._call_relay(prompt, options)
                finally:
                    journal.recording.release_step(call)
        entry = journal.recording.entries[call]
        assert entry.end is not None
        if isinstance(entry.end.event, builtin.ModelFailed):
            raise ModelError(entry.end.event.error, code=entry.end.event.code or "model")
        called = entry.start.expect(builtin.ModelCalled)
        if called.digest != prompt.digest:  # edited code has reworded the prompt
            return call, None
        prompt.setup_digest = called.setup_digest
        self.prompts.build_on(prompt)
        if called.trim is None or called.trim.opening is None:
            return call, None
        self.compactor.note(prompt, called.model, called.trim)
        return call, None if FALLBACK in called.route else called.trim

    async def prepare(
        self, call: str, messages: Sequence[Message], options: ModelCallOptions
    ) -> tuple[ModelRequest, Prepared, str]:
        journal, is_new = self._journal, call not in self._journal.recording.entries
        if is_new and SUMMARY not in call and (reason := self.step_limit_reached):
            raise LimitError(reason)
        setup, denials = await self._offer(call, options, reaches_out=not journal.replaying)
        request = self._request(setup, messages, options, journal.recording.steps + 1)
        own = setup.instructions.removesuffix(self._toolset.instructions_again(setup)).rstrip()
        tools = [tool.schema for tool in self._config.tools.values()] if options.tools else []
        fixed = to_json([own, tools, setup.output, setup.settings]).decode()
        return request, Prepared(setup, denials, scope_of(call), messages), fixed

    def _is_turn(self, messages: Sequence[Message]) -> bool:
        """A call with no tools is the run's turn if it has the conversation, and no other is."""
        return not self.compactor.prompts and bool(self.compactor.layout(messages).history)

    async def ask_for_summary(self, instructions: str, text: str) -> str:
        return (await self.call([Message("user", text)], self._for_summary(instructions))).text

    async def summary_context(self) -> int | None:
        options, run = self._for_summary(""), self._journal.recording.id
        request = ModelRequest(
            "", (), (), options.output, options.settings, run, self._config.name, 0
        )
        query = self._route_query(self._journal.scope_id, options)
        return await self._services.relay.context_tokens(query, request)

    def _for_summary(self, instructions: str) -> ModelCallOptions:
        async def given() -> str:
            return instructions

        config = self._config
        model = checked_chain(config.compaction.model) if config.compaction else ()
        # What is meant for the answer, such as its length or its tools, is not for a summary.
        settings = {k: v for k, v in config.settings.items() if k not in _OF_THE_ANSWER}
        own = ({}, None) if model else (settings, config.needs)
        tags, text = [*config.tags, "summary"], output_schema_of(str)
        return ModelCallOptions(
            given, False, text, own[0], tags, own[1], model, private=True, side=True
        )

    async def _setup(
        self,
        call: str,
        options: ModelCallOptions,
        tools: tuple[ToolSchema, ...],
        withheld: tuple[str, ...],
        from_servers: str,
    ) -> builtin.Setup:
        with self._journal.inside(f"{call}.instructions"):
            instructions = await options.instructions()
        sparks = () if SUMMARY in call else self._toolset.sparks
        if sparks or from_servers:
            parts = [instructions, *prompt_of(sparks, phase_of(call)), from_servers]
            instructions = "\n\n".join(filter(None, parts))
        made_of = options, instructions, tools, withheld, sparks
        if self._last_setup is None or self._last_setup[0] != made_of:
            settings = to_jsonable_python(portable(options.settings))
            names = tuple(spark.name for spark in sparks)
            setup = builtin.Setup(
                instructions, tools, withheld, settings, options.output.schema, names
            )
            self._last_setup = made_of, setup
        return self._last_setup[1]

    async def _expect_same(
        self, prompt: Prompt, options: ModelCallOptions, called: builtin.ModelCalled
    ) -> None:
        if called.setup_digest not in self._recorded:
            self._recorded[called.setup_digest] = self._journal.recording.prompt(prompt.call)[0]
        before = self._recorded[called.setup_digest]
        tools = self._toolset.offer_again(before) if options.tools else ()
        from_servers = self._toolset.instructions_again(before)
        setup = await self._setup(prompt.call, options, tools, before.withheld, from_servers)
        digests = prompt.digest, self.prompts.digest_setup(setup)
        if digests == (called.digest, called.setup_digest):
            return
        recorded = as_data(*self._journal.recording.prompt(prompt.call, trimmed=False))
        today = as_data(setup, prompt.messages)
        part = next((part for part in recorded if recorded[part] != today[part]), "messages")
        difference = diff(recorded[part], today[part])
        self._journal.diverge(prompt.call, f"the model's {part} changed", difference)

    async def _offer(
        self, call: str, options: ModelCallOptions, *, reaches_out: bool = True
    ) -> tuple[builtin.Setup, Sequence[builtin.PermissionDenied]]:
        tools, denials = await self._toolset.offer() if options.tools and reaches_out else ((), [])
        # Which tools a spark names is decided by code, so a replay works that out afresh.
        withheld = tuple(d.target for d in denials if d.permission or d.reason != "spark")
        from_servers = self._toolset.instructions(tools) if tools else ""
        return await self._setup(call, options, tools, withheld, from_servers), denials

    def _request(
        self,
        setup: builtin.Setup,
        messages: Sequence[Message],
        options: ModelCallOptions,
        step: int,
    ) -> ModelRequest:
        return ModelRequest(
            setup.instructions,
            [with_text_files(m) if m.attachments else m for m in messages],
            setup.tools,
            options.output,
            options.settings,
            self._journal.recording.id,
            self._config.name,
            step,
            options.enforce_output,
            bool(setup.tools) or (options.tools and self.compactor.has_whole_conversation),
        )

    async def _unlogged_settings(self, call: str, options: ModelCallOptions) -> Mapping[str, Any]:
        """What `model_settings` gives. Its key must not go to another provider than the agent's."""
        hook, relay = self._config.model_settings, self._services.relay
        if hook is None or f"{_SETTINGS}." in call:
            return {}
        if options.model and not relay.shares_provider(options.model, self._config.models):
            return {}
        with self._journal.inside(call + _SETTINGS):
            settings = hook(self._hooks.context)
            settings = await settings if inspect.isawaitable(settings) else settings
        if not isinstance(settings, Mapping):
            raise UsageError(f"model_settings must return a dict, not {type(settings).__name__}")
        self._journal.codec.keys.borrow(self._journal.recording.id, settings)
        return settings

    async def _call_relay(self, prompt: Prompt, options: ModelCallOptions) -> None:
        writer, call, prepared = self._journal.writer, prompt.call, options.prepared
        setup, denials = (
            (prepared.setup, prepared.denials) if prepared else await self._offer(call, options)
        )
        unlogged = await self._unlogged_settings(call, options)
        request = self._request(setup, prompt.messages, options, self._step_for(call))
        if unlogged:
            request = replace(request, settings={**options.settings, **unlogged})
        fitter = self._fitter(request, prompt, setup, options)
        base = self.prompts.base_of(prompt.scope)

        def start() -> dict[str, Any]:
            sent = getattr(fitter, "setup", None) or setup
            digest = self.prompts.digest_setup(sent)
            return {
                "step": request.step,
                "base": prompt.base,
                "kept": prompt.kept,
                "added": self.prompts.added(prompt),
                **({} if base and base.setup_digest == digest else self.prompts.stored_setup(sent)),
                "digest": prompt.digest,
                "setup_digest": digest,
                "side": options.side or None,
            }

        caller = caller_of(writer.recording, self._config.priority)
        log = RunCallLog(
            writer,
            call,
            start,
            denials,
            0 if SUMMARY in call else self._config.outage_seconds,
            private=options.private,
        )
        await self._services.relay.complete(fitter, self._route_query(call, options), caller, log)

    def _fitter(
        self, request: ModelRequest, prompt: Prompt, setup: builtin.Setup, options: ModelCallOptions
    ) -> Fitter:
        def with_rereader() -> builtin.Setup:
            if self._with_rereader is None or self._with_rereader[0] is not setup:
                self._with_rereader = setup, replace(setup, tools=(*setup.tools, REREAD))
            return self._with_rereader[1]

        if not self._journal.patched("ampere.context"):
            return Fitter(request)
        may_offer = options.tools and REREAD.name not in self._config.tools
        return CompactingFitter(
            request,
            prompt,
            self.compactor,
            with_rereader if may_offer else None,
            options.prepared.messages if options.prepared else prompt.messages,
        )

    def _route_query(self, call: str, options: ModelCallOptions) -> RouteQuery:
        sparks, fork = self._toolset.sparks, self._services.fork_model
        return RouteQuery(
            phase_of(call),
            [spark.role for spark in sparks if spark.role],
            [*options.tags, *(tag for spark in sparks for tag in spark.tags)],
            options.needs,
            fork or options.model,
            "fork" if fork else "call",
            options.model or self._config.models,
        )

    def _step_for(self, call: str) -> int:
        """A call that was interrupted is closed, and made again as the same step."""
        recording = self._journal.recording
        if entry := recording.entries.get(call):
            called = entry.start.expect(builtin.ModelCalled)
            if entry.end is None:
                self._journal.writer.append(called.abandoned("the process stopped"), call)
            return called.step
        if SUMMARY in call:  # it is part of a step
            return max(1, recording.steps)
        if reason := self.step_limit_reached:
            raise LimitError(reason)
        return recording.reserve_step(call)
