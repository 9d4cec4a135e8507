"""Turns one run's records into the items of a stream: text, reasoning, tool calls and questions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import OUTPUT, enclosing
from ampere.journal.recording import Recording
from ampere.projections.questions import question_id
from ampere.projections.trace import HookCall, ModelCall, PersonCall, ToolUse
from ampere.projections.trace_builder import TraceBuilder
from ampere.relay.output_schema import partial_value
from ampere.runtime.results import Question, Run, question_of

_PARTIAL_GROWTH = 1.01


@dataclass(frozen=True)
class _Piece:
    text: str
    call: str
    restart: bool = False
    _: KW_ONLY
    agent: str = field(default="", compare=False)
    run: str = field(default="", compare=False)


@dataclass(frozen=True)
class Text(_Piece):
    """The next piece of a model's reply. After a retry, `restart` voids the call's earlier pieces.

    It belongs to the `answer` unless it is a side call's, or that of a run which was asked.
    """

    _: KW_ONLY
    answer: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class Thinking(_Piece):
    """The next piece of a model's reasoning, where its provider shows any."""


@dataclass(frozen=True)
class Partial(Text):
    """A piece of a typed output that adds to its `value`: the JSON so far, not yet validated."""

    value: Any = None


StreamItem = Run[Any] | Text | Thinking | ToolUse | Question


class StreamBuilder:
    """It gives each item once, and none of the records up to the sequence number `after`."""

    def __init__(self, on_record: Callable[[Record], None], is_asked: bool, after: int) -> None:
        self.seq = 0
        self.is_asked = is_asked
        self.private_runs: set[str] = set()  # those that its hooks asked
        self._on_record = on_record
        self._after = after
        self._whose: dict[str, Any] = {}
        self._trace = TraceBuilder()
        self._shown: dict[tuple[type, str], str] = {}
        self._schemas: dict[str, dict[str, Any] | None] = {}
        self._partials: dict[str, tuple[int, Any]] = {}  # the length read, and its value
        self._closed: set[str] = set()
        self._shown_as: dict[str, str] = {}  # a call that `around_model` passed on, as the hook's
        self._wrappers: set[str] = set()
        self._hooks: set[str] = set()
        self._inner: dict[str, ToolUse] = {}
        self._requested: dict[str, str] = {}  # the arguments of each call that a model asked for
        self._side: set[str] = set()
        self._is_checked = False

    def catch_up(self, recording: Recording) -> Iterator[StreamItem]:
        for record in recording.inherited:
            list(self._stored(record))
        self._closed = {c for c, e in recording.entries.items() if e.end or recording.verdict_on(c)}
        return self.items(recording.own)

    def items(self, records: Iterable[Record]) -> Iterator[StreamItem]:
        for record in records:
            self._whose = {"agent": record.agent or "", "run": record.run or ""}
            if record.type == builtin.TextStreamed.__wire_name__:
                if (call := record.call or "") not in self._closed:
                    so_far = record.expect(builtin.TextStreamed)
                    yield from self._reply(call, so_far.text, so_far.thinking or "", is_whole=False)
            elif record.stream.startswith(RUN) and record.seq > self.seq:
                self.seq = record.seq
                items = list(self._stored(record))
                if record.seq > self._after:
                    if enclosing(record.call or "") not in self._hooks:
                        self._on_record(record)
                    elif record.is_a(builtin.AgentAsked) and record.data:
                        self.private_runs.add(record.data["run"])
                    yield from items

    def _stored(self, record: Record) -> Iterator[StreamItem]:
        self._note_start(record)
        match self._trace.feed(record):
            case HookCall(hook="check_output"):
                self._is_checked = True
            case ModelCall(private=True) | HookCall(private=True):
                pass
            case ModelCall(call=call, status="unfinished"):
                self._closed.discard(call)
            case ModelCall(call=call, text=text, thinking=thinking, status=status):
                self._closed.add(call)
                if status != "ok":  # its reasoning is not stored, and the next try will void it
                    thinking = self._shown.get((Thinking, self._shown_as.get(call, call)), "")
                yield from self._reply(call, text, thinking, is_whole=status == "ok")
            case HookCall(hook="around_model", call=call, status="changed" | "answered", text=text):
                thinking = self._shown.get((Thinking, call), "")
                yield from self._reply(call, text, thinking, is_whole=True)
            case HookCall(hook="around_tool") as hook:
                yield self._as_wrapped(hook, record.data or {})
            case ToolUse() as use if enclosing(use.call) in self._hooks:
                self._inner[use.call] = use  # a hook's own, or one whose result it has yet to pass
            case ToolUse() as use:
                yield use.model_copy(update=self._whose)
            case PersonCall(call=call, status="unfinished") if call not in self._closed:
                yield question_of(question_id(record), record, record.data or {})
            case None if record.seq == 1 and isinstance(first := record.event, builtin.RunStarted):
                parent = first.origin.run if first.origin else None
                about = first.trigger, record.key, record.time, parent
                run, agent = self._whose["run"], self._whose["agent"]
                yield Run(run, agent, "running", None, *about, tenant=record.tenant)
            case None if record.call == OUTPUT and self._is_checked and record.payload:
                yield self._checked_output(record)

    def _as_wrapped(self, hook: HookCall, data: dict[str, Any]) -> ToolUse:
        """A call that goes through `around_tool`, as the model sees it."""
        if hook.status == "unfinished":
            arguments = self._requested.get(data.get("request", ""), "{}")
            self._inner[hook.call] = ToolUse(
                call=hook.call, time=hook.time, name=hook.name, arguments=arguments
            )
            return self._inner[hook.call].model_copy(update=self._whose)
        source = self._inner.get(data.get("source", ""))
        passed = {"status": source.status, "result": source.result} if source else {}
        failed = {"status": "error", "result": data["error"]} if "error" in data else {}
        given = (
            {name: data["result"].get(name) for name in ("status", "result")}
            if "result" in data
            else {}
        )
        ending = passed | failed | given | {"seconds": hook.seconds}
        return self._inner[hook.call].model_copy(update=self._whose | ending)

    def _checked_output(self, record: Record) -> Text:
        """No text of a run that has `check_output` is shown until this."""
        about: dict[str, Any] = self._whose | {"answer": not self.is_asked}
        if record.is_a(builtin.TextOutput):
            return Text(record.expect(builtin.TextOutput).text, OUTPUT, **about)
        return Partial((record.payload or b"").decode(), OUTPUT, False, record.data, **about)

    def _note_start(self, record: Record) -> None:
        call = record.call or ""
        if record.is_a((builtin.ModelReplied, builtin.HookReturned)):
            calls = (record.data or {}).get("message", {}).get("calls", ())
            self._requested |= {each["id"]: each["arguments"] for each in calls}
        self._hooks.update([call] * record.is_a(builtin.HookCalled))
        if record.is_a((builtin.ModelCalled, builtin.HookCalled)) and (data := record.data):
            self._side.update([call] * bool(data.get("side")))
            if data.get("hook") == "around_model":
                self._wrappers.add(call)
            elif record.is_a(builtin.ModelCalled):
                base = self._schemas.get(data.get("base", ""))
                self._schemas[call] = data.get("setup", {"output": base}).get("output")
                if (outer := enclosing(call)) in self._wrappers and not data.get("private"):
                    self._shown_as[call], self._schemas[outer] = outer, self._schemas[call]

    def _reply(
        self, call: str, text: str, thinking: str, *, is_whole: bool
    ) -> Iterator[StreamItem]:
        about: dict[str, Any] = self._whose | {"answer": not (self.is_asked or call in self._side)}
        call = self._shown_as.get(call, call)
        if thought := self._unseen(Thinking, call, thinking):
            yield Thinking(thought[0], call, thought[1], **self._whose)
        piece, restart = self._unseen(Text, call, text) or ("", False)
        if (value := self._new_value(call, text, is_whole=is_whole)) is not None:
            yield Partial(piece, call, restart, value, **about)
        elif piece or restart:
            yield Text(piece, call, restart, **about)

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
