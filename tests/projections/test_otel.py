"""OpenTelemetry, with the real SDK and an OTLP receiver on loopback."""

import sqlite3
from contextlib import closing

import pytest
from opentelemetry import metrics, trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ampere import Agent, ModelError, Runtime, tool
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.browser import api
from tests.support.loopback import QuietHandler, Server
from tests.support.provider import calls
from tests.support.shop import (
    A17,
    LOOK_UP,
    REFUND,
    ROOT,
    YES,
    Clerk,
    Echo,
    RefundDecided,
    Said,
    ampere,
    run_once,
)

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
TRACE_ID, SPAN_ID = 0x4BF92F3577B34DA6A3CE929D0E0E4736, 0x00F067AA0BA902B7
TRACEPARENT = f"00-{TRACE_ID:032x}-{SPAN_ID:016x}-01"


class Mailer(Agent[RefundDecided, str]):
    model = ScriptedModel(["sent"])


class Careful(Agent[Said, str]):
    @tool(approval=True)
    def pay(self) -> str:
        with trace.get_tracer_provider().get_tracer("shop").start_as_current_span("bank"):
            return "paid"


class Sdk:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self._reader])
        self.tracers.add_span_processor(SimpleSpanProcessor(self._exporter))

    def spans(self, name=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(name)]

    def parent(self, span):
        return next(s.name for s in self.spans() if s.context.span_id == span.parent.span_id)

    def points(self, name):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


@pytest.fixture
def sdk(monkeypatch):
    """The API lets a process set its providers only once."""
    made = Sdk()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: made.tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: made.meters)
    return made


@pytest.fixture
def receiver():
    class Handler(QuietHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            self.send_response(server.status if self.path == "/v1/traces" else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with Server(Handler) as server:
        server.spans, server.status = [], 200
        yield server


async def test_spans_and_metrics_follow_the_genai_conventions_and_hold_no_content(sdk, provider):
    provider.replies += [
        calls(("look_up", '{"order": "A17"}')),
        calls(("final_answer", YES.model_dump_json())),
    ]
    clerk = type("Clerk", (Clerk,), {"settings": {"temperature": 1}})()
    async with Runtime(":memory:", agents=[clerk], model="openai/gpt-6-luna") as runtime:
        await runtime.run(A17)
    (run,), (use,), chats = sdk.spans("invoke_agent"), sdk.spans("execute_tool"), sdk.spans("chat")
    phases = [span.name.split()[0] for span in sdk.spans() if span.parent == run.context]
    assert phases == ["perceive", "recall", "observe", "plan", "execute", "learn"]
    assert [*map(sdk.parent, [*chats, use])] == ["plan Clerk", "execute Clerk", "execute Clerk"]
    assert (run.name, run.parent, use.name) == ("invoke_agent Clerk", None, "execute_tool look_up")
    assert use.attributes["gen_ai.tool.call.id"] == "call_0"
    for chat in chats:
        assert (chat.name, chat.kind) == ("chat gpt-6-luna", trace.SpanKind.CLIENT)
        assert chat.attributes.items() >= {
            ("gen_ai.operation.name", "chat"),
            ("gen_ai.provider.name", "openai"),
            ("gen_ai.request.model", "gpt-6-luna"),
            ("gen_ai.request.temperature", 1.0),
            ("gen_ai.output.type", "json"),
            ("gen_ai.usage.input_tokens", 100),
            ("gen_ai.usage.output_tokens", 20),
        }
    assert chats[0].events[0].attributes["ampere.denial.permission"] == "native_action"
    everything = "".join(span.to_json() for span in sdk.spans())
    assert not any(text in everything for text in ("A17", "kettle", "broken", provider.key))
    assert sdk.points("gen_ai.client.inference.usage.input_tokens")[0].value == 200
    assert sdk.points("gen_ai.client.inference.operation.output_tokens")[0].sum == 40
    for name, count in {"client.inference": 2, "execute_tool": 1, "invoke_agent": 1}.items():
        assert sdk.points(f"gen_ai.{name}.duration")[0].count == count


async def test_content_is_structured_when_asked_for(sdk, monkeypatch):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    await run_once(Clerk(), [LOOK_UP, YES])
    last, (use,) = sdk.spans("chat")[-1].attributes, sdk.spans("execute_tool")
    _, asked, result = last["gen_ai.input.messages"]
    assert asked["parts"][0]["arguments"] == use.attributes["gen_ai.tool.call.arguments"]
    assert result["parts"][0]["response"] == use.attributes["gen_ai.tool.call.result"]
    assert last["gen_ai.system_instructions"][0]["content"] == Clerk.__doc__
    assert "broken" in last["gen_ai.output.messages"][0]["parts"][0]["content"]


async def test_failures_are_marked_without_their_text(sdk):
    await run_once(Clerk(), [REFUND, ToolCall("marmalade"), ModelError("marmalade")])
    failed = [span for span in sdk.spans() if not span.status.is_ok]
    assert {span.name: span.attributes["error.type"] for span in failed} == {
        "execute_tool refund": "denied",
        "execute_tool unknown": "tool_error",
        "chat scripted": "model_error",
        "execute Clerk": "failed",
        "invoke_agent Clerk": "failed",
    }
    assert not any("marmalade" in span.to_json() for span in failed)


async def test_a_resumed_run_stays_one_trace_and_a_tools_own_spans_lie_inside_it(sdk, db):
    clock, model = ManualClock(), ScriptedModel([ToolCall("pay"), "done"])
    async with Runtime(db, agents=[Careful()], model=model, clock=clock) as runtime:
        run = await runtime.run(Said(text="hello"))
    clock.advance(3600)
    async with Runtime(db, agents=[Careful()], model=model, clock=clock) as runtime:
        await runtime.answer(run.questions[0].id, True)
        await runtime.wait(run.id)
    before, after = sdk.spans("invoke_agent")
    assert len({span.context.trace_id for span in sdk.spans()}) == 1
    assert after.parent.span_id == before.context.span_id
    assert [s.attributes["ampere.run.status"] for s in (before, after)] == ["waiting", "completed"]
    assert [len(sdk.spans(name)) for name in ("chat", "plan", "execute_tool")] == [2, 1, 1]
    assert sdk.parent(*sdk.spans("bank")) == "execute_tool pay"
    (wait,) = sdk.spans("ask_person")
    assert wait.end_time - wait.start_time == 3600e9
    assert sdk.points("gen_ai.invoke_agent.duration")[0].sum == 3600


async def test_an_incoming_traceparent_reaches_every_run_that_follows(sdk):
    async with api(Clerk(), Mailer(), model=ScriptedModel([YES])) as (runtime, client):
        asked = {"type": "RefundRequested", "data": {"order": "A17" * 200_000}}
        await client.post("events", json=asked, headers={"traceparent": TRACEPARENT})
        await runtime.idle()
        clerk, mailer = sdk.spans("invoke_agent")
        assert {span.context.trace_id for span in sdk.spans()} == {TRACE_ID}
        assert (clerk.parent.span_id, mailer.parent.span_id) == (SPAN_ID, clerk.context.span_id)

        await client.post("events", json=asked, headers={"traceparent": "nonsense"})
        await runtime.idle()
        assert sdk.spans("invoke_agent Clerk")[-1].parent is None
        with sdk.tracers.get_tracer("shop").start_as_current_span("request"):
            await runtime.run(A17)
        assert sdk.parent(sdk.spans("invoke_agent Clerk")[-1]) == "request"


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_broken_span_processor_fails_no_run(sdk, hook):
    def fail(*_, **__):
        raise RuntimeError

    sdk.tracers.add_span_processor(type("Broken", (SpanProcessor,), {hook: fail})())
    run, _, _ = await run_once(Clerk(), [LOOK_UP, YES])
    assert run.output == YES


async def test_a_run_that_fails_at_its_start_has_a_span(sdk):
    await run_once(type("Echo", (Echo,), {"key": lambda *_: 1 / 0})())
    assert [span.attributes["error.type"] for span in sdk.spans()] == ["failed"]


async def test_with_no_sdk_nothing_is_added_to_the_log():
    async with Runtime(":memory:", agents=[Echo()]) as runtime:
        await runtime.run(Said(text="hello"))
        assert {record.traceparent async for record in runtime.events()} == {None}


@pytest.mark.slow
async def test_past_runs_are_sent_with_their_true_times_and_the_same_ids(db, receiver):
    clock = ManualClock()
    began = int(clock().timestamp()) * 10**9

    def slowly(request):
        clock.advance(2)
        return [LOOK_UP, YES][request.step - 1]

    agents, model = [Clerk(), Mailer()], ScriptedModel(slowly)
    async with Runtime(db, agents=agents, model=model, clock=clock) as runtime:
        run = await runtime.run(A17)
        await runtime.idle()
        await runtime.fork(run.id, "execute.1", result="a lamp")
    export = "export", "--otlp", "--endpoint", receiver.url
    assert "Sent 2 runs as 18 spans." in ampere(*export, run.id, cwd=db.parent).stdout
    family, receiver.spans = {span.name: span for span in receiver.spans}, []
    clerk, execute = family["invoke_agent Clerk"], family["execute Clerk"]
    assert (clerk.start_time_unix_nano, clerk.end_time_unix_nano) == (began, began + 4 * 10**9)
    assert execute.start_time_unix_nano == began + 2 * 10**9
    assert family["invoke_agent Mailer"].parent_span_id == clerk.span_id
    assert {span.trace_id for span in family.values()} == {clerk.trace_id}

    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, CAPTURE: "true"}
    assert "Sent 3 runs" in ampere(*export[:2], cwd=db.parent, env=settings).stdout
    assert clerk.span_id in [span.span_id for span in receiver.spans]
    assert len({span.trace_id for span in receiver.spans}) == 2
    assert "a lamp" in str(receiver.spans) and "kettle" not in str(family)

    receiver.status = 401
    refused = ampere(*export, cwd=db.parent)
    assert refused.returncode == 2 and "401" in refused.stderr and "took 0 spans" in refused.stderr


@pytest.mark.slow
async def test_an_export_leaves_out_waits_and_downtime_even_once_erased(db, tmp_path, receiver):
    class Keyed(Careful):
        def key(self, trigger):
            return "ada"

    def reply(request):
        if request.step == 1 and not killed.exists():
            with closing(sqlite3.connect(db)) as log, closing(sqlite3.connect(killed)) as copy:
                log.backup(copy)
        return [ToolCall("pay"), ToolCall("pay", '{"n": 1' + "0" * 30 + ', "s": "\\ud83d"}'), "ok"][
            request.step - 1
        ]

    clock, killed = ManualClock(), tmp_path / "killed.db"
    options = {"agents": [Keyed()], "model": ScriptedModel(reply), "clock": clock}
    async with Runtime(db, **options) as runtime:
        await runtime.run(Said(text="hello"))
    clock.advance(3600)
    async with Runtime(killed, **options) as runtime:
        await runtime.idle()
        clock.advance(3600)
        await runtime.answer((await runtime.inbox())[0].id, True)
        await runtime.idle()
        for _ in ("whole", "erased"):
            export = "export", "--otlp", "--endpoint", receiver.url, "--db", killed
            assert ampere(*export, cwd=tmp_path, env={CAPTURE: "true"}).stderr == ""
            calls_made = [s for s in receiver.spans if s.name.startswith(("chat", "execute_tool"))]
            assert [s.end_time_unix_nano - s.start_time_unix_nano for s in calls_made] == [0] * 6
            receiver.spans = []
            await runtime.forget("ada")


@pytest.mark.slow
def test_the_commands_traceparent_is_kept_for_a_later_export(tmp_path, receiver):
    hire = "run", ROOT / "examples/onboarding.py", "LaptopChosen", '{"name": "A", "laptop": "b"}'
    ampere(*hire, cwd=tmp_path, env={"TRACEPARENT": TRACEPARENT})
    ampere("export", "--otlp", "--endpoint", receiver.url, cwd=tmp_path)
    assert {int.from_bytes(span.trace_id) for span in receiver.spans} == {TRACE_ID}
    assert int.from_bytes(receiver.spans[-1].parent_span_id) == SPAN_ID
