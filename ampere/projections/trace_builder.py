"""Folds a run's records into its trace. It reads payloads as data, so erased ones do no harm."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.bus.events.messages import Citation, Usage
from ampere.journal.call_ids import OUTPUT, phase_of
from ampere.journal.recording import Recording
from ampere.projections.runs import ENDINGS, Status, verdict_of
from ampere.projections.trace import (
    AgentCall,
    Call,
    Denial,
    EventNote,
    HookCall,
    Lasting,
    ModelCall,
    PersonCall,
    PhaseTrace,
    Share,
    ToolUse,
    Trace,
    new_trace,
)


class TraceBuilder:
    """Feed it one run's records in order; `phases` is the trace so far."""

    def __init__(self) -> None:
        self.phases: list[PhaseTrace] = []
        self._open: dict[str, Lasting] = {}
        self._setups: dict[str, dict[str, Any]] = {}

    def feed(self, record: Record, *, inherited: bool = False) -> Call | None:
        """Returns the call that this record started or ended, if any."""
        if record.call is None or record.phase is None or record.is_a(builtin.Control):
            return None
        data = record.data or {}
        is_entry = record.is_a(builtin.PhaseEntered)
        if is_entry or not self.phases:  # an erased fork has lost the entry that it inherited
            self.phases.append(PhaseTrace(name=record.phase, time=record.time))
        if is_entry:
            return None
        phase = self.phases[-1]
        if record.is_a(builtin.PhaseExited):
            phase.seconds, phase.error = _since(phase, record), data.get("error")
            return None
        if record.is_a(builtin.CallEnded):
            return _end(self._open.pop(record.call), record, data)
        if record.is_a(builtin.ModelRetried):
            retried = self._open[record.call]
            assert isinstance(retried, ModelCall)
            retried.retries += 1
            retried.usage += _usage(data) if "usage" in data else Usage()
            return None
        if record.is_a(builtin.ToolDispatched):
            use = self._open[record.call]
            use.time = record.time  # the wait for a person is not the tool's
            if isinstance(use, ToolUse) and "arguments" in data:
                use.requested, use.arguments = use.requested or use.arguments, data["arguments"]
            return None
        if record.is_a(builtin.Branched) or record.to:
            return None
        call = self._start(record, record.call, data)
        call.inherited, call.erased = inherited, record.payload is None
        phase.calls.append(call)
        if isinstance(call, Lasting):
            self._open[record.call] = call
        return call

    def _start(self, record: Record, call: str, data: dict[str, Any]) -> Call:
        fields: dict[str, Any] = data | {"call": call, "time": record.time}
        if record.is_a(builtin.ModelCalled):
            if setup := data.get("setup"):
                offered = [tool["name"] for tool in setup["tools"]]
                self._setups[call] = {"offered": offered, "sparks": setup["sparks"]}
            else:
                self._setups[call] = self._setups.get(data.get("base", ""), {})
            return ModelCall(**fields | self._setups[call])
        if record.is_a(builtin.ToolCalled):
            return ToolUse(**fields, agent=record.agent or "", run=record.run or "")
        if record.is_a(builtin.HookCalled):
            return HookCall(**fields)
        if record.is_a(builtin.QuestionAsked):
            return PersonCall(**fields)
        if record.is_a(builtin.AgentAsked):
            return AgentCall(**fields)
        return Denial(**fields) if record.is_a(builtin.PermissionDenied) else _note(record)


def _end(call: Lasting, record: Record, data: dict[str, Any]) -> Call:
    call.seconds = _since(call, record)
    if isinstance(call, ToolUse):
        call.status, call.result = data.get("status", "ok"), data.get("result")
        call.supplied = bool(data.get("supplied"))
    elif isinstance(call, PersonCall):
        call.status = data.get("status", "answered")
        call.value, call.text = data.get("value"), data.get("text")
        call.by, call.arguments = data.get("by"), data.get("arguments")
        call.at = datetime.fromisoformat(data["at"]) if "at" in data else None
    elif isinstance(call, HookCall):
        call.status, call.text = _verdict(data)
    elif isinstance(call, AgentCall):
        call.status, call.reason = data.get("status", "completed"), data.get("reason")
        is_text = data.get("type") == builtin.TextOutput.__wire_name__
        call.output = data["data"]["text"] if is_text else data.get("data")
    elif record.is_a(builtin.ModelFailed):
        call.status = "interrupted" if data.get("interrupted") else "error"
        call.error, call.text = data.get("error"), data.get("partial", "")
        call.incomplete = bool(call.text)
        call.code = data.get("code")
        if "usage" in data or call.incomplete or call.status == "interrupted":
            call.usage += _usage(data)
    else:
        message = data.get("message", {})
        call.status, call.text = "ok", message.get("text", "")
        call.incomplete = data.get("finish") == "length"
        call.requested = [request["name"] for request in message.get("calls", ())]
        call.thinking, call.searches = data.get("thinking", ""), data.get("searches", [])
        call.citations = [Citation(**cited) for cited in data.get("citations", ())]
        call.usage += _usage(data)
    return call


def _verdict(data: dict[str, Any]) -> tuple[Any, str]:
    if "error" in data:
        kind = "abandoned" if data.get("abandoned") else data.get("kind", "")
        statuses = {"Blocked": "blocked", "TryAgain": "try_again", "abandoned": "abandoned"}
        return statuses.get(kind, "error"), data["error"]
    if "output" in data:
        return "changed", data["output"]
    if given := data.get("message") or data.get("result"):
        value = given.get("text", given.get("result"))
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return "changed" if "source" in data else "answered", text
    return "passed", ""


def _usage(data: dict[str, Any]) -> Usage:
    return Usage(**{"cost": None} | data.get("usage", {}))


def build_trace(recording: Recording, caused: Sequence[str] = ()) -> Trace:
    builder = TraceBuilder()
    for record in recording.inherited:
        builder.feed(record, inherited=True)
    for record in recording.own:
        builder.feed(record)
    first, ended = recording.started, recording.ended
    status, reason = status_of(recording)
    output = recording.entries.get(OUTPUT)
    trace = new_trace(
        recording,
        id=recording.id,
        agent=first.agent or "",
        key=first.key,
        tenant=first.tenant,
        joined=recording.joined,
        status=status,
        reason=reason,
        trigger=_note(recording.trigger),
        output=output_data(output.start) if output else None,
        origin=(first.data or {}).get("origin"),
        started=first.time,
        seconds=(ended.time - first.time).total_seconds() if ended else None,
        resumes=recording.resumes,
        retries=recording.retries,
        usage=Usage(),
        phases=builder.phases,
        caused=list(caused),
        where=((ended and ended.data) or {}).get("where"),
        **verdict_of(ended),
    )
    trace.usage = sum((usage for _, usage in _spent(trace)), Usage())
    for record in recording.records:
        if record.attachments and record.is_a(Builtin):
            _ = record.event  # fetches them now, since a trace may outlive its runtime
    return trace


def _spent(trace: Trace) -> Iterator[tuple[str, Usage]]:
    for call in (call for call in trace.calls if not call.inherited):
        if isinstance(call, ModelCall):
            yield call.call, call.usage
        elif isinstance(call, EventNote) and call.type == builtin.ModelCharged.__wire_name__:
            yield call.call, _usage(call.data or {})


def shares(team: Iterable[Recording]) -> list[Share]:
    found: dict[tuple[str, str], Share] = {}
    for trace in map(build_trace, team):
        for call, usage in _spent(trace):
            whose = trace.agent, phase_of(call)
            share = found.setdefault(whose, Share(agent=whose[0], phase=whose[1]))
            share.calls, share.usage = share.calls + 1, share.usage + usage
    return list(found.values())


def status_of(recording: Recording) -> tuple[Status, str | None]:
    last = recording.own[-1]
    data = last.data or {}
    if recording.ended:
        return ENDINGS[last.type], data.get("reason")
    if last.is_a(builtin.RunWaiting) and data.get("controls", 0) >= len(recording.controls):
        return "waiting", data.get("reason")
    return "running", None


def output_data(record: Record) -> Any:
    data = record.data
    return data["text"] if data and record.is_a(builtin.TextOutput) else data


def _note(record: Record) -> EventNote:
    return EventNote(
        call=record.call or "",
        time=record.time,
        type=record.type,
        data=record.data,
        erased=record.payload is None,
    )


def _since(started: Call | PhaseTrace, record: Record) -> float:
    return max(0.0, (record.time - started.time).total_seconds())
