"""Takes a model call through the agent's `around_model`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from pydantic_core import to_jsonable_python

from ampere.bus.events import builtin
from ampere.bus.events.builtin import HookCalled, HookReturned
from ampere.bus.events.messages import Message
from ampere.bus.events.trims import Trim
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.journal.journal import Journal
from ampere.propel.loop.hooks import Hooks
from ampere.propel.loop.options import ModelCallOptions, Prepared
from ampere.relay.model import ModelReply, ModelRequest
from ampere.relay.prompts import Prompts, scope_of
from ampere.relay.router import portable


class Models(Protocol):
    async def prepare(
        self, call: str, messages: Sequence[Message], options: ModelCallOptions
    ) -> tuple[ModelRequest, Prepared, str]:
        """The request as it would be sent, what that is made of, and the agent's part in it."""

    async def call_unhooked(
        self, messages: Sequence[Message], options: ModelCallOptions
    ) -> tuple[str, Trim | None]:
        """Returns the call's id, and how its prompt was cut for good."""


class AroundModel:
    def __init__(self, journal: Journal, hooks: Hooks, models: Models) -> None:
        self._journal = journal
        self._hooks = hooks
        self._models = models
        self._given = Prompts(journal.recording.trigger)  # only for their digests

    async def call(
        self, messages: Sequence[Message], options: ModelCallOptions
    ) -> tuple[str, Trim | None]:
        """Returns the id of the call that has the reply, and how its prompt was cut."""
        made: list[tuple[ModelRequest, Prepared]] = []

        async def start(call: str) -> HookCalled:
            request, prepared, own = await self._models.prepare(call, messages, options)
            made[:] = [(request, prepared)]
            self._given.build_on(prompt := self._given.compose(call, messages, scope_of(call)))
            return HookCalled(
                hook="around_model",
                digest=derive_id(prompt.digest, own),
                private=options.private or None,
                side=options.side or None,
            )

        call, ending = await self._hooks.call(start, lambda _: self._run(*made[0], options))
        return call if ending.message else ending.source or call, ending.trim

    async def _run(
        self, request: ModelRequest, prepared: Prepared, options: ModelCallOptions
    ) -> HookReturned:
        passed: list[tuple[Message, str, Trim | None]] = []

        async def pass_on(changed: ModelRequest) -> ModelReply:
            if not isinstance(changed, ModelRequest):
                raise UsageError("around_model must pass a ModelRequest to `call`")
            setup = replace(
                prepared.setup,
                instructions=changed.instructions,
                tools=tuple(changed.tools),
                settings=to_jsonable_python(portable(changed.settings)),
            )
            self._journal.codec.keys.borrow(self._journal.recording.id, changed.settings)
            sent, given = list(changed.messages), list(prepared.messages)
            before = _added_before(request.messages, sent)
            unhooked = sent
            if before is not None:
                own = slice(before, before + len(given))
                unhooked = [*sent[:before], *given, *sent[own.stop :]]
                rows = zip(sent[own], request.messages, given, strict=True)
                # A message that is the same is stored once.
                sent[own] = [kept if new == shown else new for new, shown, kept in rows]
            self._hooks.resume_at(
                lambda start: (
                    isinstance(start, builtin.ModelCalled) and bool(start.side) == options.side
                )
            )
            inner = replace(prepared, setup=setup, messages=unhooked)
            call, trim = await self._models.call_unhooked(
                sent, replace(options, settings=changed.settings, prepared=inner)
            )
            await self._journal.commit_results()
            reply = self._reply_at(call)
            passed.append(
                (
                    reply.message,
                    call,
                    None if before is None else trim and trim.without_first(before),
                )
            )
            return reply

        result = await self._hooks.invoke("around_model", request, pass_on)
        message = result.message if isinstance(result, ModelReply) else result
        message = Message("assistant", message) if isinstance(message, str) else message
        if not (isinstance(message, Message) and message.role == "assistant"):
            raise UsageError(f"around_model must return a ModelReply, not {type(result).__name__}")
        for said, call, trim in reversed(passed):
            if said == message:
                return HookReturned(source=call, trim=trim)
        _, source, trim = passed[-1] if passed else (None, None, None)
        return HookReturned(source=source, message=message, trim=trim)

    def _reply_at(self, call: str) -> ModelReply:
        end = self._journal.recording.entries[call].end
        assert end is not None
        replied = end.expect(builtin.ModelReplied)
        usage = replied.usage
        return ModelReply(
            replied.message,
            usage.input_tokens,
            usage.output_tokens,
            usage.cost,
            replied.finish,
            cached_tokens=usage.cached_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            thinking=replied.thinking or "",
            searches=replied.searches or (),
            citations=replied.citations or (),
        )


def _added_before(given: Sequence[Message], sent: Sequence[Message]) -> int | None:
    """How many messages a hook has put first, if it kept the others in order, reworded or not."""

    def likeness(before: int) -> int:
        return sum(old == new for old, new in zip(given, sent[before:], strict=False))

    def keeps_roles(before: int) -> bool:
        return all(old.role == new.role for old, new in zip(given, sent[before:], strict=False))

    return max(filter(keeps_roles, range(len(sent) - len(given) + 1)), key=likeness, default=None)
