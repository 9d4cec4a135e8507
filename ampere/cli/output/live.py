"""Shows runs as they happen."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.text import Text

from ampere.bus.encoding.plain import brief
from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Event
from ampere.cli.output.render import call_line, citation_line, status
from ampere.cli.output.team_progress import board_line, member_line
from ampere.cli.output.terminal import say, styled
from ampere.journal.call_ids import OUTPUT
from ampere.projections.runs import ENDINGS
from ampere.projections.trace import Call, Denial, EventNote, ModelCall
from ampere.projections.trace_builder import TraceBuilder, output_data
from ampere.runtime.runtime import Runtime, engine_of

_BUFFER = 100_000
_QUIET = {
    kind.__wire_name__
    for kind in (builtin.OutcomeRecorded, builtin.HistoryExtended, builtin.CallRefused)
}


@asynccontextmanager
async def live_output(
    runtime: Runtime,
    *,
    enabled: bool = True,
    forks: bool = False,
    after: int | None = None,
    as_team: bool = False,
) -> AsyncIterator[None]:
    """With `after`, begin with what has happened since that position.

    A team is shown `as_team`: its tasks and tool calls, since several may be writing at once.
    """
    if not enabled:
        yield
        return
    view, bus = (_TeamView if as_team else _View)(runtime), engine_of(runtime).bus
    now = bus.position

    async def show_all() -> None:
        async for record in bus.read(now if after is None else after, now):
            await view.show(record)
        async for record in live:
            await view.show(record)

    wanted = (Event,) if as_team else (Event, builtin.TextStreamed)
    with runtime.subscribe(*wanted, forks=forks, buffer=_BUFFER) as live:
        showing = asyncio.create_task(show_all())
        try:
            yield
        finally:
            live.close()
            await showing
            view.end_line()


class _View:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._runs: dict[str, tuple[TraceBuilder, int]] = {}
        self._streamed: dict[tuple[str, str | None], str] = {}
        self._last_run: dict[str | None, str] = {}
        self._writing: tuple[str, str | None] | None = None

    async def show(self, record: Record) -> None:
        if not (record.stream.startswith(RUN) and (run := record.run)):
            return
        if record.is_a(builtin.TextStreamed):
            self._stream(record, (run, record.call))
            return
        builder, seq = self._runs.get(run, (None, 0))
        if builder is None or record.seq != seq + 1:
            builder = await self._trace_up_to(record, run)
        self._runs[run] = builder, record.seq
        call = builder.feed(record)
        if record.fork and record.phase == "learn":  # nothing of it is kept
            return
        self._print(record, run, call)
        if record.is_a((builtin.RunEnded, builtin.RunWaiting)):
            del self._runs[run]

    def _print(self, record: Record, run: str, call: Call | None) -> None:
        if record.payload and record.is_a(builtin.RunCompleted):
            for passage in record.expect(builtin.RunCompleted).citations or ():
                say(_margin(record), citation_line(passage))
        if line := self._call_line(run, call) if call else _life_line(record):
            self.end_line()
            is_news = record.is_a((builtin.RunStarted, builtin.RunResumed))
            switched = is_news or self._last_run.get(record.agent) != run
            self._last_run[record.agent] = run
            say(_margin(record), line, (f"  run {run}" * switched, "dim"))

    async def _trace_up_to(self, record: Record, run: str) -> TraceBuilder:
        builder = TraceBuilder()
        if record.seq > 1 or record.fork:
            recording = await engine_of(self._runtime).recording(run)
            for earlier in [*recording.inherited, *recording.own[: record.seq - 1]]:
                builder.feed(earlier)
        return builder

    def _call_line(self, run: str, call: Call) -> Text | None:
        if isinstance(call, EventNote):
            return None if call.type in _QUIET else call_line(call)
        if isinstance(call, Denial):
            return call_line(call)
        if call.status in ("unfinished", "passed"):  # a hook that changed nothing is no news
            return None
        streamed = isinstance(call, ModelCall) and self._streamed.pop((run, call.call), "")
        line = call_line(call, with_text=not streamed)
        if isinstance(call, ModelCall) and call.route != "default":
            return styled(line, (f" · {call.model} by {call.route}", "dim"))
        return line

    def _stream(self, record: Record, call: tuple[str, str | None]) -> None:
        text, shown = record.expect(builtin.TextStreamed).text, self._streamed.get(call, "")
        if text == shown:  # only its reasoning has grown
            return
        if not text.startswith(shown):
            shown, self._writing = "", self._writing and ("", None)
        if self._writing != call:
            self.end_line()
            say(_margin(record), end="")
        self._writing, self._streamed[call] = call, text
        say((text[len(shown) :], "italic"), end="")

    def end_line(self) -> None:
        if self._writing:
            say()
            self._writing = None


class _TeamView(_View):
    async def show(self, record: Record) -> None:
        if line := board_line(record):
            say(line)
        await super().show(record)

    def _print(self, record: Record, run: str, call: Call | None) -> None:
        if line := call and member_line(record.agent or "", call):
            say(line)


def _margin(record: Record) -> Text:
    return styled((f"{record.agent:<8} ", "bold"), (f"{record.phase or '':<9}", "dim"))


def _life_line(record: Record) -> Text | None:
    data = record.data or {}
    if record.is_a(builtin.RunStarted):
        return styled(f"woken by {data['trigger']}")
    if record.is_a(builtin.RunResumed):
        return styled("resumed")
    if record.is_a(builtin.RunRetried):
        return styled("retried" + f" from {data.get('at')}" * ("at" in data))
    if record.call == OUTPUT:
        name = "" if record.is_a(builtin.TextOutput) else f"{record.type} "
        return styled(("output ", "green"), name, brief(output_data(record), 2000))
    if record.is_a((builtin.RunEnded, builtin.RunWaiting)):
        reason = f": {data['reason']}" if "reason" in data else ""
        reason = reason or f": it joined run {data.get('joined')}" * ("joined" in data)
        return styled(status(ENDINGS.get(record.type, "waiting")), reason)
    return None
