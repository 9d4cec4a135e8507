"""One run as it happens: its text, reasoning, tool calls and questions."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.subscription import Subscription
from ampere.journal.recording import Recording
from ampere.projections.questions import question_id
from ampere.projections.trace import ModelCall, PersonCall, ToolUse
from ampere.projections.trace_builder import TraceBuilder
from ampere.propel.people.surfaces import SURFACES
from ampere.relay.output_schema import partial_value
from ampere.runtime.engine import Engine
from ampere.runtime.results import Question, Run

_PARTIAL_GROWTH = 1.01


@dataclass(frozen=True)
class Text:
    """The next piece of a model's reply. After a retry, `restart` voids the earlier pieces."""

    text: str
    call: str
    restart: bool = False


@dataclass(frozen=True)
class Thinking:
    """The next piece of a model's reasoning, where its provider shows any."""

    text: str
    call: str
    restart: bool = False


@dataclass(frozen=True)
class Partial(Text):
    """A piece of a typed output that adds to its `value`: the JSON so far, not yet validated."""

    value: Any = None


StreamItem = Run[Any] | Text | Thinking | ToolUse | Question


async def follow(
    engine: Engine,
    run_id: str,
    live: Subscription,
    wait: Callable[[], Awaitable[Run]],
    *,
    new: bool,
) -> AsyncIterator[StreamItem]:
    """The log fills in whatever `live` came too late for, or dropped."""
    builder = _StreamBuilder()
    if not new and (run := await engine.waiter.find(run_id)):
        recording = await asyncio.to_thread(Recording.load, engine.bus.log, run.id)
        for item in builder.catch_up(recording):
            yield item
    stopping = asyncio.ensure_future(wait())
    try:
        while True:
            has_stopped = stopping.done()
            records = await live.take_all(unless=stopping)
            for record in records:
                missed = []
                if record.stream.startswith(RUN) and record.seq > builder.seq + 1:
                    missed = await engine.bus.stream(RUN + run_id, builder.seq + 1)
                for item in builder.items([*missed, record]):
                    yield item
            if has_stopped and not records:
                run = stopping.result()
                for item in builder.items(await engine.bus.stream(RUN + run_id, builder.seq + 1)):
                    yield item
                # The reader may have answered a question meanwhile.
                if await engine.waiter.find(run_id) == run:
                    yield run
                    return
                stopping = asyncio.ensure_future(wait())
    finally:
        stopping.cancel()


class _StreamBuilder:
    """Turns a run's records into stream items, each once."""

    def __init__(self) -> None:
        self.seq = 0
        self._trace = TraceBuilder()
        self._shown: dict[tuple[type, str], str] = {}
        self._schemas: dict[str, dict[str, Any] | None] = {}
        self._partials: dict[str, tuple[int, Any]] = {}  # the length read, and its value
        self._closed: set[str] = set()

    def catch_up(self, recording: Recording) -> Iterator[StreamItem]:
        for record in recording.inherited:
            self._trace.feed(record, inherited=True)
            self._note_schema(record)
        self._closed = {c for c, e in recording.entries.items() if e.end or recording.verdict_on(c)}
        return self.items(recording.own)

    def items(self, records: Iterable[Record]) -> Iterator[StreamItem]:
        for record in records:
            if record.type == builtin.TextStreamed.__wire_name__:
                if (call := record.call or "") not in self._closed:
                    so_far = record.expect(builtin.TextStreamed)
                    yield from self._reply(call, so_far.text, so_far.thinking or "", is_whole=False)
            elif record.stream.startswith(RUN) and record.seq > self.seq:
                self.seq = record.seq
                yield from self._stored(record, record.run or "", record.agent or "")

    def _stored(self, record: Record, run: str, agent: str) -> Iterator[StreamItem]:
        match self._trace.feed(record):
            case ModelCall(private=True):
                pass
            case ModelCall(call=call, status="unfinished"):
                self._closed.discard(call)
                self._note_schema(record)
            case ModelCall(call=call, text=text, thinking=thinking, status=status):
                self._closed.add(call)
                if status != "ok":  # its reasoning is not stored, and the next try will void it
                    thinking = self._shown.get((Thinking, call), "")
                yield from self._reply(call, text, thinking, is_whole=status == "ok")
            case ToolUse() as use:
                yield use.model_copy()
            case PersonCall(call=call, status="unfinished") if call not in self._closed:
                asked = record.expect(builtin.QuestionAsked)
                surface = SURFACES.validate_python(asked.surface)
                yield Question(question_id(record), run, agent, surface, asked.deadline, record.key)
            case None if record.seq == 1 and isinstance(first := record.event, builtin.RunStarted):
                parent = first.origin.run if first.origin else None
                yield Run(
                    run, agent, "running", None, first.trigger, record.key, record.time, parent
                )

    def _note_schema(self, record: Record) -> None:
        if record.is_a(builtin.ModelCalled) and (data := record.data):
            base = self._schemas.get(data.get("base", ""))
            self._schemas[record.call or ""] = data.get("setup", {"output": base}).get("output")

    def _reply(
        self, call: str, text: str, thinking: str, *, is_whole: bool
    ) -> Iterator[StreamItem]:
        if thought := self._unseen(Thinking, call, thinking):
            yield Thinking(thought[0], call, thought[1])
        piece, restart = self._unseen(Text, call, text) or ("", False)
        if (value := self._new_value(call, text, is_whole=is_whole)) is not None:
            yield Partial(piece, call, restart, value)
        elif piece or restart:
            yield Text(piece, call, restart)

    def _unseen(self, kind: type, call: str, so_far: str) -> tuple[str, bool] | None:
        """What has not been shown yet, and whether it voids what has."""
        shown = self._shown.get((kind, call), "")
        if so_far == shown:
            return None
        self._shown[kind, call] = so_far
        return (so_far[len(shown) :], False) if so_far.startswith(shown) else (so_far, True)

    def _new_value(self, call: str, text: str, *, is_whole: bool) -> Any:
        if not (schema := self._schemas.get(call)):
            return None
        read, last = self._partials.get(call, (0, None))
        # Each reading starts from the top, so a long text is read at longer intervals.
        if not is_whole and read <= len(text) <= read * _PARTIAL_GROWTH:
            return None
        value = partial_value(text, schema) or None
        self._partials[call] = len(text), value or last
        return None if value == last else value
