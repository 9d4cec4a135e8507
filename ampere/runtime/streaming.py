"""One run as it happens: its text, tool calls and questions."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ampere.bus import builtin
from ampere.bus.record import RUN, Record
from ampere.bus.subscription import Subscription
from ampere.journal.recording import Recording
from ampere.projections.questions import question_id
from ampere.projections.trace import ModelCall, PersonCall, ToolUse
from ampere.projections.tracing import Tracer
from ampere.propel.surfaces import SURFACES
from ampere.runtime.engine import Engine
from ampere.runtime.results import Question, Run


@dataclass(frozen=True)
class Text:
    """The next piece of a model's reply. After a retry, `restart` voids the earlier pieces."""

    text: str
    call: str
    restart: bool = False


StreamItem = Run[Any] | Text | ToolUse | Question


async def follow(
    engine: Engine,
    run_id: str,
    live: Subscription,
    wait: Callable[[], Awaitable[Run]],
    *,
    new: bool,
) -> AsyncIterator[StreamItem]:
    """The log fills in whatever `live` came too late for, or dropped."""
    narrator = _Narrator()
    if not new and (run := await engine.find(run_id)):
        recording = await asyncio.to_thread(Recording.load, engine.bus.log, run.id)
        for item in narrator.catch_up(recording):
            yield item
    resting = asyncio.ensure_future(wait())
    try:
        while True:
            at_rest = resting.done()
            records = await live._take_all(unless=resting)
            for record in records:
                missed = []
                if record.stream.startswith(RUN) and record.seq > narrator.seq + 1:
                    missed = await engine.bus.stream(RUN + run_id, narrator.seq + 1)
                for item in narrator.items([*missed, record]):
                    yield item
            if at_rest and not records:
                run = resting.result()
                for item in narrator.items(await engine.bus.stream(RUN + run_id, narrator.seq + 1)):
                    yield item
                # The reader may have answered a question meanwhile.
                if await engine.find(run_id) == run:
                    yield run
                    return
                resting = asyncio.ensure_future(wait())
    finally:
        resting.cancel()


class _Narrator:
    """Turns a run's records into stream items, each once."""

    def __init__(self) -> None:
        self.seq = 0
        self._tracer = Tracer()
        self._shown: dict[str, str] = {}
        self._closed: set[str] = set()

    def catch_up(self, recording: Recording) -> Iterator[StreamItem]:
        for record in recording.inherited:
            self._tracer.feed(record, inherited=True)
        self._closed = {c for c, e in recording.entries.items() if e.end or recording.verdict_on(c)}
        return self.items(recording.own)

    def items(self, records: Iterable[Record]) -> Iterator[StreamItem]:
        for record in records:
            if record.is_a(builtin.TextStreamed):
                if record.call not in self._closed:
                    yield from self._text(
                        record.call or "", record.expect(builtin.TextStreamed).text
                    )
            elif record.stream.startswith(RUN) and record.seq > self.seq:
                self.seq = record.seq
                yield from self._stored(record, record.run or "", record.agent or "")

    def _stored(self, record: Record, run: str, agent: str) -> Iterator[StreamItem]:
        match self._tracer.feed(record):
            case ModelCall(call=call, status="unfinished"):
                self._closed.discard(call)
            case ModelCall(call=call, text=text):
                self._closed.add(call)
                yield from self._text(call, text)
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

    def _text(self, call: str, so_far: str) -> Iterator[Text]:
        shown = self._shown.get(call, "")
        if so_far != shown:
            self._shown[call] = so_far
            continues = so_far.startswith(shown)
            yield Text(so_far[len(shown) :] if continues else so_far, call, not continues)
