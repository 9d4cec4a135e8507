"""Follows a run for someone who may see its answer and its model's tools, and nothing private."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.subscription import Subscription
from ampere.memory.rereading import REREAD
from ampere.projections.trace import ToolUse
from ampere.relay.output_schema import partial_value
from ampere.runtime.engine import Engine
from ampere.runtime.following import Follower
from ampere.runtime.results import Run
from ampere.runtime.scheduling.consumer import AgentConsumer
from ampere.runtime.streaming import Partial, StreamBuilder, StreamItem, Text, Thinking


class AnswerFollower(Follower):
    """It goes on only through hand-offs to these agents. Each text is whole so far."""

    def __init__(self, engine: Engine, live: Subscription, agents: Iterable[AgentConsumer]) -> None:
        super().__init__(engine, live, others_too=False)
        self._consumers = list(agents)

    def _builder(self, *, is_asked: bool = False, after: int = 0) -> StreamBuilder:
        return _AnswerBuilder(lambda record: self._discover(record, False), after)

    async def _take(self, unless: Sequence["asyncio.Future[Run]"]) -> list[Record]:
        """A reader that is behind needs only the latest of each text."""
        records = await super()._take(unless)
        latest = {(r.stream, r.call): r for r in records if not r.seq}
        return [r for r in records if r.seq or latest[r.stream, r.call] is r]


class _AnswerBuilder(StreamBuilder):
    def __init__(self, on_record: Callable[[Record], None], after: int) -> None:
        super().__init__(on_record, False, after)
        self._requests: set[str] = set()  # that the model of the main loop made
        self._tools: set[str] = set()

    def _stored(self, record: Record) -> Iterator[StreamItem]:
        for item in super()._stored(record):
            is_hidden = isinstance(item, ToolUse) and item.call not in self._tools
            if not (is_hidden or isinstance(item, Partial)):
                yield item

    def _note_start(self, record: Record) -> None:
        super()._note_start(record)
        call = record.call or ""
        if record.is_a((builtin.ModelReplied, builtin.HookReturned)) and call not in self._side:
            calls = (record.data or {}).get("message", {}).get("calls", ())
            # The rereader repeats earlier results, errors included.
            self._requests.update(each["id"] for each in calls if each["name"] != REREAD.name)
        elif record.is_a((builtin.ToolCalled, builtin.HookCalled)):
            self._tools.update([call] * ((record.data or {}).get("request") in self._requests))

    def _reply(
        self, call: str, text: str, thinking: str, *, is_whole: bool
    ) -> Iterator[StreamItem]:
        has_failed = call in self._closed and not is_whole
        if has_failed or call in self._side:
            return
        call = self._shown_as.get(call, call)
        if schema := self._schemas.get(call):  # of a typed output, only a union's text is shown
            value = "text" in schema.get("properties", ()) and partial_value(text, schema)
            text = value if isinstance(value, str) else ""
        if thinking or is_whole:  # none at all voids what an earlier try has shown
            yield Thinking(thinking, call, True, **self._whose)
        if text or is_whole:
            yield Text(text, call, True, **self._whose)
