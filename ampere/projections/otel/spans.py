"""Folds a run's records into spans. It serves both a live run and one read from the log."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import enclosing
from ampere.journal.recording import Recording
from ampere.projections.otel import conventions
from ampere.projections.otel.conventions import Attributes
from ampere.projections.otel.meters import Meters
from ampere.projections.runs import ENDINGS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RUN = ""  # stands for the run among the call ids, since it encloses them all


@dataclass(slots=True)
class _Open:
    span: Span
    since: datetime
    attributes: Attributes


class Spans:
    def __init__(
        self,
        tracer: Tracer,
        meters: Meters | None,
        recording: Recording,
        parent: Context,
        since: datetime,
    ) -> None:
        self._tracer = tracer
        self._meters = meters
        self._recording = recording
        self._with_content = conventions.captures_content()
        self._open: dict[str, _Open] = {}
        self._starts: dict[str, Record] = {}
        self._setups: dict[str, Attributes] = {}
        first = self._last = recording.started
        self._shared = {
            "gen_ai.agent.name": first.agent,
            "gen_ai.conversation.id": first.key,
            "ampere.tenant": first.tenant,
            "ampere.run.id": recording.id,
        }
        about = {
            "gen_ai.operation.name": "invoke_agent",
            "ampere.trigger": recording.trigger.type,
            "ampere.fork_of": (first.data or {}).get("origin", {}).get("run"),
        }
        self._begin(_RUN, f"invoke_agent {first.agent}", since, about, parent=parent)

    def span_of(self, call: str | None) -> Span:
        """The innermost open span at or around a call."""
        call = call or _RUN
        while call not in self._open:
            call = enclosing(call)
        return self._open[call].span

    def reopen(self, start: Record, since: datetime) -> None:
        """Learn of a call that began before these spans did, and may yet end."""
        self._starts[start.call or ""] = start
        if start.is_a(builtin.PhaseEntered):
            self._begin_phase(start.call or "", since)

    def feed(self, record: Record) -> None:
        call = record.call or _RUN
        if record.is_a(builtin.CallStarted):
            self._starts[call] = record
            self._on_start(call, record, record.data or {})
        elif record.is_a(builtin.CallEnded):
            if start := self._starts.pop(call, None):
                self._on_end(call, start, record, record.data or {})
        elif record.is_a(builtin.ToolDispatched):
            self._begin_tool(call, self._starts[call], record.time)
        elif record.is_a(builtin.PermissionDenied):
            self._mark(record, self._of_denial(record.data or {}))
        elif record.is_a(builtin.RunResumed):
            self._cut_off()
            self._mark(record, {})
        elif record.is_a((builtin.ModelRetried, builtin.RunWaiting)):
            self._mark(record, {})
        self._last = record

    def _of_denial(self, denial: dict[str, Any]) -> Attributes:
        if not self._with_content:  # a permission's value may be one of the call's arguments
            denial |= {"permission": denial.get("permission", "").partition(":")[0], "detail": None}
        return _known({f"ampere.denial.{name}": value for name, value in denial.items()})

    def _cut_off(self) -> None:
        """Calls that were under way ended with the run's last execution, however long ago."""
        error = None if self._last.is_a(builtin.RunWaiting) else "interrupted"
        for call in [call for call in reversed(self._open) if "." in call]:
            self._finish(call, self._last.time, {}, error)

    def close(self, time: datetime) -> None:
        """End whatever is open, since the run has ended or is leaving memory."""
        for call in [*self._open][:0:-1]:
            self._open.pop(call).span.end(_nanoseconds(time))
        run, last = self._open[_RUN], self._recording.own[-1]
        waits = last.is_a(builtin.RunWaiting)
        status = ENDINGS.get(last.type) or ("waiting" if waits else "running")
        run.span.set_attribute("ampere.run.status", status)
        if self._recording.ended:
            run.since = self._recording.started.time  # its metric covers every execution
            error = None if status == "completed" else status
            self._finish(_RUN, time, {}, error, (last.data or {}).get("reason"))
        else:
            run.span.end(_nanoseconds(time))

    # Calls

    def _on_start(self, call: str, record: Record, data: dict[str, Any]) -> None:
        if record.is_a(builtin.PhaseEntered):
            self._begin_phase(call, record.time)
        elif record.is_a(builtin.ModelCalled) and data.get("model") != builtin.SUPPLIED:
            self._begin_model(call, record, data)
        elif record.is_a(builtin.ToolCalled) and data and not data.get("held"):
            self._begin_tool(call, record, record.time)
        elif record.is_a(builtin.HookCalled):
            self._begin(call, data.get("hook", "hook"), record.time, {})

    def _on_end(self, call: str, start: Record, end: Record, data: dict[str, Any]) -> None:
        if end.is_a(builtin.PhaseExited):
            error = "abandoned" if data.get("abandoned") else "failed" * ("error" in data)
            self._finish(call, end.time, {}, error, data.get("error"))
        elif end.is_a(builtin.ModelFailed):
            error = "interrupted" if data.get("interrupted") else "model_error"
            billed = conventions.of_usage(data["usage"]) if "usage" in data else {}
            self._finish(call, end.time, billed, error, data.get("error"))
        elif end.is_a(builtin.ModelReplied):
            facts = conventions.of_usage(data.get("usage", {}))
            if data:
                facts["gen_ai.response.finish_reasons"] = [data["finish"]]
            if data and self._with_content:
                reply = end.expect(builtin.ModelReplied).message
                facts["gen_ai.output.messages"] = [conventions.of_message(reply)]
            self._finish(call, end.time, facts)
        elif end.is_a(builtin.ToolFinished):
            if call not in self._open:  # it was not dispatched, or that has been erased
                self._begin_tool(call, start, end.time if data else start.time, refused=True)
            status, result = data.get("status", "ok"), data.get("result")
            if status != "ok":
                self._finish(call, end.time, {}, status.replace("error", "tool_error"), result)
            else:
                facts = {"gen_ai.tool.call.result": result} if self._with_content else {}
                self._finish(call, end.time, facts)
        elif end.is_a(builtin.HookReturned):
            self._finish(call, end.time, {}, data.get("code"), data.get("error"))
        elif end.is_a(builtin.AgentAnswered):
            asked = {"ampere.asked": (start.data or {}).get("agent")}
            self._begin(
                call, "ask_agent", start.time, asked | {"ampere.answer": data.get("status")}
            )
            self._finish(call, end.time, {})
        else:  # a question, whose wait may have outlasted any process
            self._begin(call, "ask_person", start.time, {"ampere.answer": data.get("status")})
            self._finish(call, end.time, {})

    def _begin_phase(self, phase: str, time: datetime) -> None:
        facts = {"ampere.phase": phase, "gen_ai.operation.name": "plan" * (phase == "plan") or None}
        self._begin(phase, f"{phase} {self._recording.started.agent}", time, facts)

    def _begin_model(self, call: str, record: Record, data: dict[str, Any]) -> None:
        facts = conventions.of_model(data.get("model", "erased"))
        facts |= {"ampere.route": data.get("route")} | self._setup_of(data)
        if data and self._with_content:
            facts |= conventions.of_prompt(*self._recording.prompt(call))
        kind = SpanKind.INTERNAL if facts["gen_ai.provider.name"] == "local" else SpanKind.CLIENT
        self._begin(call, f"chat {facts['gen_ai.request.model']}", record.time, facts, kind)

    def _setup_of(self, data: dict[str, Any]) -> Attributes:
        """A call records its setup only if that differs from the one it builds on."""
        digest = data.get("setup_digest", "")
        if digest not in self._setups:
            while "setup" not in data and "base" in data:
                data = self._recording.entries[data["base"]].start.data or {}
            self._setups[digest] = conventions.of_setup(data["setup"]) if "setup" in data else {}
        return self._setups[digest]

    def _begin_tool(self, call: str, start: Record, time: datetime, refused: bool = False) -> None:
        data = start.data or {}
        name = data.get("name", "erased")
        if refused and "request" in data and not self._was_named(name):
            name = "unknown"  # the model made it up, so it is content, and of no bounded set
        facts = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": data.get("request"),
        }
        if data and self._with_content:
            facts["gen_ai.tool.call.arguments"] = conventions.parsed(data["arguments"])
        self._begin(call, f"execute_tool {name}", time, facts)

    def _was_named(self, tool: str) -> bool:
        starts = (entry.start for entry in self._recording.entries.values())
        setups = ((r.data or {}).get("setup") for r in starts if r.is_a(builtin.ModelCalled))
        return any(
            tool in [*setup["withheld"], *(offered["name"] for offered in setup["tools"])]
            for setup in filter(None, setups)
        )

    # Spans

    def _begin(
        self,
        call: str,
        name: str,
        time: datetime,
        facts: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
        parent: Context | None = None,
    ) -> None:
        if parent is None:
            parent = set_span_in_context(self.span_of(call))
        attributes = _known(self._shared | facts | {"ampere.call": call or None})
        span = self._tracer.start_span(name, parent, kind, attributes, (), _nanoseconds(time))
        self._open[call] = _Open(span, time, attributes)

    def _finish(
        self,
        call: str,
        time: datetime,
        facts: Attributes,
        error: str | None = None,
        why: object = None,
    ) -> None:
        if (opened := self._open.pop(call, None)) is None:
            return
        facts, time = _known(facts | {"error.type": error or None}), max(time, opened.since)
        opened.span.set_attributes(facts)
        if error:  # its text may quote a message
            opened.span.set_status(StatusCode.ERROR, str(why) if why and self._with_content else "")
        opened.span.end(_nanoseconds(time))
        if self._meters:
            self._meters.measure(opened.attributes | facts, (time - opened.since).total_seconds())

    def _mark(self, record: Record, facts: Attributes) -> None:
        self.span_of(record.call).add_event(record.type, facts, _nanoseconds(record.time))


def _known(attributes: Attributes) -> Attributes:
    return {name: conventions.sendable(v) for name, v in attributes.items() if v is not None}


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000
