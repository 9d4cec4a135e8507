"""One caller's threads with one agent, whichever protocol they speak."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import sqlalchemy as sa

from ampere.bus.encoding.record import PUBLISHED, RUN, Record, is_chat
from ampere.bus.events import builtin
from ampere.bus.events.attachment import Attachment, AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.messages import Message, ToolSchema
from ampere.bus.events.user_message import UserMessage
from ampere.bus.subscription import Subscription
from ampere.errors import ConflictError, NotFoundError, UsageError, describe
from ampere.journal.call_ids import derive_id, run_id_for
from ampere.plugins.tools.tool import checked_name
from ampere.projections.otel.live import current_traceparent
from ampere.projections.questions import Questions, is_open, questions
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.propel.people.surfaces import check_answer
from ampere.relay.model import FINAL_ANSWER
from ampere.runtime.following import woken_by
from ampere.runtime.results import Run
from ampere.runtime.runtime import Runtime, engine_of, options_of
from ampere.runtime.scheduling.owners import tenant_of
from ampere.serving.callers import OWNER, Caller, key_prefix, require
from ampere.serving.questions import OpenQuestion, Response, for_caller

logger = logging.getLogger("ampere")

Triggers = Mapping[str, Callable[[UserMessage, Caller], Event]]

_LONGEST_ID = 200
_MOST_TOOLS = 128
_END = 2**62


@dataclass(frozen=True)
class Incoming:
    """A message. With the same `thread`, `id` and content it is the same one, sent again."""

    thread: str
    id: str
    text: str
    attachments: Sequence[Attachment] = ()
    context: str = ""  # goes before the text, and may change when the message is sent again
    tools: Sequence[ToolSchema] = ()
    history: Sequence[Message] = ()

    def __post_init__(self) -> None:
        check_id("a thread's", self.thread)
        check_id("a message's", self.id)
        if not (self.text.strip() or self.attachments):
            raise UsageError("the user's message is empty")


def check_id(whose: str, text: str) -> str:
    if not (0 < len(text) <= _LONGEST_ID and text.isprintable()):
        raise UsageError(f"{whose} id is 1 to {_LONGEST_ID} printable characters")
    return text


class Chats:
    """The agents of a runtime that can be talked to."""

    def __init__(self, runtime: Runtime[Any], triggers: Triggers | None) -> None:
        self.runtime = runtime
        self.triggers = dict(triggers or {})
        specs = {spec.name: spec for spec in options_of(runtime).specs}
        for name, function in self.triggers.items():
            if name not in specs or not callable(function):
                known = ", ".join(specs)
                raise UsageError(f"`triggers` maps names of agents to functions; they are {known}")
        self.names = [
            name
            for name, spec in specs.items()
            if name in self.triggers or UserMessage in spec.triggers
        ]

    def check_served(self, agent: str) -> str:
        if agent not in self.names:
            raise NotFoundError(f"no agent named {agent[:_LONGEST_ID]} is served here")
        return agent


class Chat:
    """It lasts for one request. Leaving it ends the subscriptions that it has made."""

    def __init__(
        self, chats: Chats, caller: Caller, agent: str, is_revoked: Callable[[], bool] = bool
    ) -> None:
        require(caller, "chat")
        self.caller = caller
        self.is_revoked = is_revoked
        self.agent = chats.check_served(agent)
        self.runtime = chats.runtime
        self.engine = engine = engine_of(chats.runtime)
        self.consumer = engine.consumers[agent]
        shared = self.consumer.spec.conversation
        self.partners = [
            each
            for each in engine.consumers.values()
            if shared and each.spec.conversation == shared
        ]
        self.published: Record | None = None  # by this request
        self._as_trigger = chats.triggers.get(agent)
        self._live: dict[str, Subscription] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for live in self._live.values():
            live.close()

    def live(self, run: str) -> Subscription:
        if run not in self._live:
            self._live[run] = self.engine.bus.subscribe((Event, builtin.TextStreamed), run)
        return self._live[run]

    def key_of(self, thread: str) -> str:
        return key_prefix(self.caller) + check_id("a thread's", thread)

    def thread_of(self, key: str | None) -> str:
        return (key or "").removeprefix(key_prefix(self.caller))

    def run_of(self, message: Record) -> str:
        return run_id_for(self.agent, message.id)

    # Messages

    def id_of(self, message: Incoming) -> str:
        """The caller's own id is kept at the end, for protocols that give it back."""
        files = (file.sha256 for file in message.attachments)
        thread = self._digest_of(self.key_of(message.thread))
        return f"{thread}{derive_id(thread, message.text, *files)[:8]}.{message.id}"

    def _digest_of(self, key: str) -> str:
        return derive_id(self.caller.tenant or "", self.agent, key)

    async def send(self, message: Incoming) -> Record:
        """Store the message, unless it is stored already."""
        bus, event_id, files = self.engine.bus, self.id_of(message), AttachmentMap()
        record = bus.codec.to_record(
            self._trigger(message),
            PUBLISHED + event_id,
            1,
            bus.now(),
            files,
            to=self.agent,
            served=True,
            key=self.key_of(message.thread),
            tenant=self.caller.tenant,
            tools=self._checked_tools(message.tools),
            traceparent=current_traceparent(),
        )
        with suppress(Exception):  # which fails the run, where it can be seen
            record.tenant = tenant_of(self.consumer.spec, record)
        history = [self._history(message.history, record, files)] if message.history else []
        self.live(self.run_of(record))
        try:
            await bus.commit([*history, record], files)
            self.published = record
        except ConflictError:
            record = await self.message(event_id)
        await self.dismiss_passed_over(record, before=record.position)
        return record

    def _trigger(self, message: Incoming) -> Event:
        text, files = message.context + message.text, tuple(message.attachments)
        event: Event = UserMessage(thread=self.key_of(message.thread), text=text, attachments=files)
        if self._as_trigger:
            try:
                event = self._as_trigger(event, self.caller)  # type: ignore[arg-type]
            except UsageError:
                raise
            except ValueError as error:
                logger.warning("the trigger of %s failed: %s", self.agent, describe(error))
                raise UsageError(f"{self.agent} cannot take that message") from None
        spec = self.consumer.spec
        if not isinstance(event, spec.triggers):
            raise TypeError(
                f"`triggers` gave {type(event).__name__}, which {spec.name} never takes"
            )
        if spec.declines(lambda: event):
            raise UsageError(f"{self.agent} does not accept that message")
        return event

    def _checked_tools(self, tools: Sequence[ToolSchema]) -> list[dict[str, Any]] | None:
        if len(tools) > _MOST_TOOLS:
            raise UsageError(f"a front end may offer up to {_MOST_TOOLS} tools")
        spec, taken = self.consumer.spec, {FINAL_ANSWER}
        for tool in tools:
            name = checked_name(tool.name[:_LONGEST_ID])
            if name in taken or name in spec.tools or any(it.owns(name) for it in spec.servers):
                raise UsageError(f"the tool name {name} is taken")
            if not isinstance(tool.parameters, dict):
                raise UsageError(f"the parameters of {name} must be a JSON schema")
            taken.add(name)
        described = [asdict(tool) for tool in tools]
        # They travel in the envelope, where the codec would not see them.
        self.engine.bus.codec.encode(builtin.ValueRead(source="", value=described), AttachmentMap())
        return described or None

    def _history(
        self, messages: Sequence[Message], message: Record, files: AttachmentMap
    ) -> Record:
        spec = self.consumer.spec
        return self.engine.bus.codec.to_record(
            builtin.HistoryExtended(messages=tuple(messages), conversation=spec.conversation),
            f"history:{derive_id(message.id)}",
            1,
            message.time,
            files,
            agent=self.agent,
            key=message.key,
            tenant=message.tenant,
        )

    async def message(self, event_id: str) -> Record:
        """One of this caller's. Another's is as unknown as one that never was."""
        found = await self.engine.bus.stream(PUBLISHED + event_id) if event_id.isprintable() else ()
        if not (found and self._owns(found[0])):
            raise NotFoundError("this server has no such message, or has erased it")
        return found[0]

    def _owns(self, message: Record) -> bool:
        is_theirs = (message.key or "").startswith(key_prefix(self.caller))
        is_theirs &= self.caller is OWNER or message.id.startswith(
            self._digest_of(message.key or "")
        )
        return is_theirs and is_chat(message) and message.to == self.agent and bool(message.payload)

    async def messages(self, thread: str | None, most: int, before: int = _END) -> list[Record]:
        """The latest of a thread, or of all this caller's, the last first."""
        log, key = self.engine.bus.log, thread and self.key_of(thread)
        query = sa.select(*runs.c["id", "position"]).filter_by(
            agent=self.agent, fork_of=None, caused_by=None
        )
        if key:
            query = query.filter_by(key=key)
        else:
            prefix = key_prefix(self.caller)
            query = query.where(sa.func.substr(runs.c.key, 1, len(prefix)) == prefix)
        if self.caller.tenant:
            query = query.filter_by(tenant=self.caller.tenant)
        query = query.order_by(runs.c.position.desc()).limit(most)
        unstarted = [it async for it in self.consumer.unstarted() if key in (None, it.key)]
        found = {it.position: it for it in unstarted if self._owns(it) and it.position < before}

        def read(db: sa.Connection) -> None:
            """Page by page, since the app may have started runs of its own with these keys."""
            last, enough = self._begun_by(before), len(found) + most
            while len(found) < enough and (
                rows := db.execute(query.where(runs.c.position < last)).all()
            ):
                last = rows[-1].position
                triggers = (
                    log.get(it.cause or "") for it in log.at([row.position for row in rows])
                )
                found.update(
                    (it.position, it)
                    for it in triggers
                    if it and self._owns(it) and it.position < before
                )

        await self.engine.projector.read(read, Runs)
        return [found[position] for position in sorted(found, reverse=True)[:most]]

    def _begun_by(self, position: int) -> int:
        """Where the run of the message at this position starts. Earlier ones' runs come before."""
        log = self.engine.bus.log
        starts = (log.first(RUN + self.run_of(message)) for message in log.at([position]))
        return next((first.position for first in starts if first), _END)

    # Runs and their questions

    async def runs_of(self, message: Record) -> list[Run]:
        """Its run, or the one that it joined, and those handed to. Empty while one is to begin."""
        engine, found, wanted = self.engine, dict[str, Run](), [self.run_of(message)]
        while wanted:
            if (run := await engine.waiter.find(wanted.pop(0))) is None:
                return []
            if run.joined:
                wanted.append(run.joined)
                continue
            found[run.id] = run
            for record in await engine.bus.stream(RUN + run.id) if self.partners else ():
                wanted += [other for other, _ in woken_by(engine, record, self.partners)]
        return list(found.values())

    async def questions_of(self, stopped: Sequence[Run]) -> list[OpenQuestion]:
        asked = (question for run in stopped for question in run.questions)
        return await for_caller(self.engine, self.caller, asked)

    async def open_questions(self, message: Record) -> list[OpenQuestion]:
        return await self.questions_of(await self.runs_of(message))

    async def check_closed(self, question: str) -> None:
        """An answer that is sent again is no error, but one to any other question is."""
        with suppress(UsageError):
            row = await self.engine.controls.question(check_id("a question's", question))
            if row.id == question and not row.open:
                return
        raise NotFoundError("this thread has no such question for you")

    def check(self, responses: Sequence[Response]) -> None:
        for it in responses:
            if it.value is not None:
                check_answer(it.to.question.surface, it.value, it.text)
            if it.arguments:  # or a caller could run a tool as no model would
                require(self.caller, "answer")

    async def answer(self, responses: Sequence[Response]) -> None:
        self.check(responses)
        by = self.caller.name
        for it in responses:
            try:
                if it.value is None:
                    await self.runtime.dismiss(it.to.id, it.text, by=by)
                else:
                    await self.runtime.answer(
                        it.to.id, it.value, it.text, by=by, arguments=it.arguments
                    )
            except UsageError:
                if (await self.engine.controls.question(it.to.id)).open:
                    raise

    async def has_open_question(self, message: Record) -> bool:
        """Whether any run in this message's thread waits for a person, whoever that is."""
        whose = {"key": message.key, "tenant": message.tenant}
        asked = sa.select(questions.c.id).filter_by(**whose).where(is_open).limit(1)
        return await self.engine.projector.read(lambda db: db.scalar(asked), Questions) is not None

    async def dismiss_passed_over(self, message: Record, before: int = _END) -> None:
        """A new message would wait for ever behind a question that its sender has left open."""
        consumers, own = {self.consumer, *self.partners}, self.run_of(message)
        if all(it.serving and it.scheduler.is_known_alone(own, message) for it in consumers):
            return  # as is usual, so that the first word waits for no projection
        if not await self.has_open_question(message):
            return
        read, whose = self.engine.projector.read, {"key": message.key, "tenant": message.tenant}
        theirs = sa.select(runs.c.id).filter_by(**whose, fork_of=None)
        agents = [each.name for each in consumers]
        theirs = theirs.where(runs.c.agent.in_(agents), runs.c.status.in_(UNFINISHED))
        ids = await read(lambda db: db.scalars(theirs).all(), Runs)
        waiting = [run for each in ids if (run := await self.engine.waiter.find(each))]
        passed = [it for it in await self.questions_of(waiting) if it.position < before]
        await self.answer([Response(it, None, "The user sent a new message.") for it in passed])

    async def unblock(self, message: Record, run: Run) -> None:
        """The run in front of this one may have asked something more since the message came."""
        if run.waits_for == "turn" and not await self.open_questions(message):
            await self.dismiss_passed_over(message)

    async def cancel(self, message: Record) -> None:
        reason = f"cancelled by {self.caller.name}"
        for run in reversed(await self.runs_of(message)):
            if run.status in UNFINISHED:
                await self.engine.cancel(run, reason)
