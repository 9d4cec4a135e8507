"""The reply to one message, as parts that each protocol writes in its own way.

It is read from its start every time, and what the client has already is left out. So a dropped
connection, an answered question and a restarted server are all the same case.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from ampere.bus.encoding.record import Record
from ampere.bus.events.messages import ToolRequest
from ampere.bus.subscription import Subscription
from ampere.errors import Blocked
from ampere.journal.call_ids import OUTPUT, derive_id, enclosing
from ampere.projections.runs import UNFINISHED
from ampere.projections.trace import ToolUse
from ampere.propel.phases import as_text
from ampere.runtime.results import Run
from ampere.runtime.scheduling.waiter import Trigger
from ampere.runtime.streaming import Text, Thinking
from ampere.serving.answer_stream import AnswerFollower
from ampere.serving.chats import Chat
from ampere.serving.questions import OpenQuestion

_RECHECK_SECONDS = 1
_TOOL_ERRORS = {"denied": "It was not allowed.", "skipped": "It was not run."}


class Delta(NamedTuple):
    id: str
    text: str
    is_reasoning: bool = False


class Void(NamedTuple):
    """The client should drop the text with this id. It may come again."""

    id: str


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str


class ToolResult(NamedTuple):
    id: str
    status: str
    value: Any


class Waiting(NamedTuple):
    """For something that the caller cannot give. The reply goes on afterwards."""

    text: str


class Failure(NamedTuple):
    """All that a caller learns of why a run did not complete."""

    code: str
    message: str
    status: int


@dataclass(frozen=True)
class End:
    """`run` is the one that failed or waits, or else the last. Each question has its tool call."""

    run: Run
    questions: Sequence[tuple[OpenQuestion, str | None]] = ()


Part = Delta | Void | ToolCall | ToolResult | Waiting | End


def failure_of(run: Run) -> Failure | None:
    if run.status == "cancelled":
        return Failure("cancelled", "The reply was cancelled.", 409)
    if run.status != "failed":
        return None
    if run.code == Blocked.code:
        return Failure(Blocked.code, "That request was refused.", 400)
    if run.code == "over_budget":
        return Failure("over_budget", "The budget is used up. Try again later.", 429)
    return Failure("failed", f"The agent could not answer (run {run.id}).", 500)


def waiting_text(run: Run) -> str:
    if run.questions:
        return "This is waiting for a person's decision."
    return "This is waiting its turn." if run.waits_for == "turn" else "This is delayed."


def outcome_of(runs: Sequence[Run]) -> Run:
    """A reply waits while any of its runs does, and has failed if any has."""
    ranks = {"running": 0, "waiting": 1, "failed": 2, "cancelled": 2, "completed": 3}
    return min(runs[::-1], key=lambda run: ranks[run.status])


def answer_in(run: Run) -> str:
    return "" if run.output is None else as_text(run.output)


def call_id(run: str, call: str) -> str:
    return f"call_{derive_id(run, call)}"


def call_ids_around(asked: OpenQuestion) -> list[str]:
    """Those that the client may know a question's tool by: its own, or that of its wrapper."""
    tool = enclosing(asked.call)
    return [call_id(asked.question.run, call) for call in (tool, enclosing(tool))]


class Reply:
    """`held` gives what the client has of a text. `calls` and `results` are ids that it has.

    Unless it is `patient`, it also ends at a question that is someone else's to answer.
    Unless it `shows_notices`, it ends when it is queued behind a run that waits for such a one.
    """

    def __init__(
        self,
        chat: Chat,
        message: Record,
        *,
        held: Callable[[Delta], str] = lambda _: "",
        calls: Collection[str] = (),
        results: Collection[str] = (),
        patient: bool = True,
        shows_notices: bool = True,
    ) -> None:
        self.run = chat.run_of(message)
        self._chat = chat
        self._message = message
        self._held = held
        self._calls, self._results = set(calls), set(results)
        self._patient, self._shows_notices = patient, shows_notices
        self._sent: dict[str, str] = {}
        self._tools: dict[str, ToolUse] = {}
        self._drafts: dict[str, tuple[str, str]] = {}  # each run's last text, if no tool came after
        self._reviewed = {
            name
            for name, consumer in chat.engine.consumers.items()
            if consumer.spec.agent.escalate_below is not None
        }

    async def parts(self) -> AsyncGenerator[Part, None]:
        chat, live, notice = self._chat, self._chat.live(self.run), None
        trigger, is_new = Trigger(chat.consumer, self._message), chat.published is self._message
        while True:
            stopped: list[Run] = []
            follower = AnswerFollower(chat.engine, live, chat.partners)
            async with aclosing(follower.follow(self.run, trigger, new=is_new)) as items:
                async for item in items:
                    self._check_caller()
                    for part in self._parts_of(item, stopped):
                        yield part
            run, questions = outcome_of(stopped), await chat.questions_of(stopped)
            if questions or run.status not in UNFINISHED or (run.questions and not self._patient):
                break
            if notice != (notice := Waiting(waiting_text(run))):
                yield notice
            if not await self._until_change(live, run):
                break
            is_new = False
        if run.status == "completed" and not isinstance(run.output, str | None):
            for part in self._text(f"{run.id}-{OUTPUT}", answer_in(run)):
                yield part
        yield End(run, [(question, self._tool_of(question)) for question in questions])

    async def _until_change(self, live: Subscription, run: Run) -> bool:
        """False if it has given up waiting."""
        may_end = run.waits_for == "turn" and not self._shows_notices
        while True:
            self._check_caller()
            await self._chat.unblock(self._message, run)
            if may_end and await self._chat.has_open_question(self._message):
                return False
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await anext(live, None)
                return True

    def _check_caller(self) -> None:
        if self._chat.is_revoked():
            raise HTTPException(401, "the token has been revoked")

    def _parts_of(self, item: object, stopped: list[Run]) -> Iterator[Part]:
        if isinstance(item, Text | Thinking):
            if item.agent in self._reviewed:  # a person may yet reject what it says
                return
            name = f"{item.run}-{item.call}"
            if isinstance(item, Text):
                self._drafts[item.run] = name, item.text
                yield from self._text(name, item.text)
            else:
                yield from self._text(f"{name}-reasoning", item.text, is_reasoning=True)
        elif isinstance(item, ToolUse):
            self._drafts.pop(item.run, None)
            yield from self._tool(item)
        elif isinstance(item, Run) and item.status != "running":
            stopped.append(item)
            name, draft = self._drafts.get(item.id, (f"{item.id}-{OUTPUT}", ""))
            if isinstance(item.output, str) and item.output.strip() != draft.strip():
                yield from self._text(name, item.output)  # the agent's own code has had a say

    def _text(self, name: str, whole: str, *, is_reasoning: bool = False) -> Iterator[Part]:
        had = (
            self._sent[name] if name in self._sent else self._held(Delta(name, whole, is_reasoning))
        )
        self._sent[name] = whole
        if not whole.startswith(had):
            yield Void(name)
            had = ""
        if whole != had:
            yield Delta(name, whole[len(had) :], is_reasoning)

    def _tool(self, use: ToolUse) -> Iterator[Part]:
        self._tools[name := call_id(use.run, use.call)] = use
        if name not in self._calls:
            self._calls.add(name)
            yield ToolCall(name, use.name, use.arguments.strip() or "{}")
        if use.status != "unfinished" and name not in self._results:
            self._results.add(name)
            value = use.result if use.status == "ok" else _TOOL_ERRORS.get(use.status, "It failed.")
            yield ToolResult(name, use.status, value)

    def _tool_of(self, asked: OpenQuestion) -> str | None:
        """The call that the client has been shown for an approval, or for its own tool."""
        question = asked.question
        for call in (call for call in call_ids_around(asked) if call in self._tools):
            use = self._tools[call]
            shown = ToolRequest(call, use.name, use.arguments).values.items()
            # A wrapper may have changed it, and a person must approve what will really run.
            is_same = use.name == question.tool and shown <= (question.arguments or {}).items()
            if is_same or asked.is_client_tool:
                return call
        return None
