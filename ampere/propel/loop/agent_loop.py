"""The model and tool loop of one execution, and the parts that it is made of."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ampere.bus.events.messages import CORRECTION, Message, ToolRequest
from ampere.errors import ModelError, TryAgain, describe
from ampere.journal.journal import Journal
from ampere.propel.child_runs import ChildRunCaller
from ampere.propel.editions import output_in
from ampere.propel.joins import Joins
from ampere.propel.loop.around_tool import AroundTool
from ampere.propel.loop.checks import check_output
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.history import RunHistory
from ampere.propel.loop.hooks import Hooks
from ampere.propel.loop.memory import RunMemory
from ampere.propel.loop.model_calls import ModelCaller
from ampere.propel.loop.options import ModelCallOptions
from ampere.propel.loop.tool_calls import ToolExecutor, ToolInvocation
from ampere.propel.loop.toolset import Toolset
from ampere.propel.people.approvals import Approvals
from ampere.propel.people.questions import QuestionAsker
from ampere.propel.repeats import RepeatGuard
from ampere.propel.running_tools import RunningTools
from ampere.propel.services import RunServices
from ampere.relay.output_schema import OutputSchema


class AgentLoop:
    """`make_context` wraps it in the `ctx` that phases, tools and `instructions` are given."""

    def __init__(
        self,
        config: LoopConfig,
        journal: Journal,
        services: RunServices,
        make_context: Callable[["AgentLoop"], Any],
    ) -> None:
        self.config = config
        self.journal = journal
        self.services = services
        self.running_tools = running = RunningTools(journal)
        self.toolset = Toolset(config, journal, services)
        self.questions = QuestionAsker(journal, services.vault, running)
        self.repeats = RepeatGuard(journal, self.questions, running)
        self.child_runs = ChildRunCaller(journal, services.child_runs, running, self.repeats)
        self.hooks = Hooks(config, journal)
        self.joins = Joins(journal, services.queues, is_on=config.overlap == "join")
        self.models = ModelCaller(config, journal, services, self.toolset, self.hooks)
        self.memory = RunMemory(config, journal, services, self.toolset)
        self.history = RunHistory(config, journal, services, self.memory, self.models)
        self.toolset.reread = self.history.reread
        self.context = self.hooks.context = make_context(self)
        approvals = Approvals(journal, self.questions, running, self.joins)
        executor = ToolExecutor(
            journal,
            services,
            approvals,
            self.questions,
            self.toolset,
            running,
            self.repeats,
            self.context,
        )
        self.tools = AroundTool(journal, self.hooks, executor, self.repeats)
        self.checked: list[Any] = []  # the output that `check_output` has passed, if any
        self._is_narrowed = False
        self.tool_messages: list[Message] = []  # for the conversation's history
        self.options = ModelCallOptions(
            self._instructions,
            True,
            output_in(journal, config.output),
            dict(config.settings),
            config.tags,
            config.needs,
            private="check_output" in config.hooks,
        )

    def narrow(self, output: OutputSchema, *, tools: bool) -> None:
        """Have Plan and Execute ask for this output, in place of the one the agent declares."""
        output = output_in(self.journal, output)
        self.options = replace(self.options, output=output, tools=tools)
        self._is_narrowed = True

    def own_options(self) -> ModelCallOptions:
        return (
            replace(self.options, private=True, side=True) if self.hooks.is_inside else self.options
        )

    async def reply_to(self, messages: Sequence[Message], options: ModelCallOptions) -> Message:
        """One call of the agent's main loop, with any message that has joined the run."""
        if options.side or self.journal.scope_id not in ("plan", "execute"):
            return await self.models.call(messages, options)
        joined = await self.joins.take()
        self.tool_messages += joined
        reply = await self.models.call([*self.joins.restore(messages), *joined], options)
        self.joins.note(joined, reply)
        return reply

    async def ask(self, messages: Sequence[Message], options: ModelCallOptions) -> Any:
        reply = await self.reply_to(messages, options)
        return await self.run_to_output([*messages, reply], options)

    async def run_to_output(self, messages: Sequence[Message], options: ModelCallOptions) -> Any:
        """Carry on from the model's last reply, through its tool calls, to a valid output."""
        messages = list(messages)
        reasks = 0
        while True:
            reply, next_options = messages[-1], options
            if reply.calls:
                messages += await self._run_tools(reply, options)
            elif reply.role == "assistant" and options.output.is_picture:
                if not reply.attachments:
                    raise ModelError("the model gave no picture", code="empty")
                return reply.attachments[0]
            elif reply.role == "assistant":
                try:
                    output = options.output.parse(reply.text)
                except ValueError as error:
                    fault = describe(error)
                    advice = f"{fault}. {options.output.reminder}"
                    next_options = replace(options, enforce_output=True)
                else:
                    try:
                        return await self._checked(output, options)
                    except TryAgain as again:
                        fault = advice = str(again)
                reasks += 1
                if reasks > self.services.limits.reasks:
                    raise ModelError(
                        f"no valid output in {reasks} replies (Limits.reasks): {fault}",
                        code="invalid_output",
                    )
                messages.append(Message("user", CORRECTION + advice))
            messages.append(await self.reply_to(messages, next_options))

    async def _checked(self, output: Any, options: ModelCallOptions) -> Any:
        """Any other output is checked when Execute returns it, too late to be asked for again."""
        is_own = options is self.options and not self._is_narrowed
        if is_own and self.journal.scope_id in ("plan", "execute"):
            self.checked = [output := await check_output(self.hooks, options.output, output)]
        return output

    async def turn(self, messages: Sequence[Message], options: ModelCallOptions) -> list[Message]:
        reply = await self.reply_to(messages, options)
        return [reply, *(await self._run_tools(reply, options) if reply.calls else ())]

    async def _run_tools(self, reply: Message, options: ModelCallOptions) -> list[Message]:
        # Past the limit, no step would be left to read the results.
        skip = self.models.step_limit_reached if options.tools else "no tool was offered"

        async def run(request: ToolRequest) -> Message:
            invocation = ToolInvocation(
                request.name, request.arguments, None, request.id, skip=skip
            )
            call, entry = await self.tools.call(invocation)
            result = entry.messages
            self.models.prompts.recorded_at(call, result)
            return result[0]

        if len(reply.calls) == 1:
            results = [await run(reply.calls[0])]
        else:
            results = await self.journal.parallel([run(request) for request in reply.calls])
        self.tool_messages += (
            [reply, *results] if options.tools and not self.hooks.is_inside else []
        )
        return results

    async def _instructions(self) -> str:
        if "instructions" not in self.config.overridden:
            return self.config.docstring
        await self.journal.commit_results()
        more = self.config.instructions(self.context)
        more = await more if inspect.isawaitable(more) else more
        return "\n\n".join(filter(None, [self.config.docstring, more]))
