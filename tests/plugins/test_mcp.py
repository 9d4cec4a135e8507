"""Both ends of MCP, against the official SDK."""

import asyncio
import json
import os
import socket
import subprocess
import sys

import httpx
import pytest

from ampere import Runtime
from ampere.plugins import Mcp
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.loopback import QuietHandler, Server
from tests.support.shop import PYTHONPATH, ROOT, Said, results_of, run_once, start, using

mcp = pytest.importorskip("mcp", reason='needs the extra "mcp"')

PEER = [sys.executable, str(ROOT / "tests/support/mcp_peer.py")]
MAY_USE = {"peer": ["mcp_server:stdio:peer"]}
ADD, WHO = ToolCall("peer_add", {"a": 2, "b": 3}), ToolCall("peer_who_am_i")


@pytest.fixture
def url():
    with subprocess.Popen([*PEER, "http"], stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}/mcp"
        server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_calls_are_validated_recorded_and_replay_with_no_server(transport, request, tmp_path):
    server = Mcp("peer", PEER if transport == "stdio" else request.getfixturevalue("url"))
    wrong = ToolCall("peer_add", {"a": "two"})
    model = ScriptedModel([ADD, wrong, ToolCall("peer_refuse"), ToolCall("peer_picture"), "ok"])
    grants = {"peer": server.manifest.requires}
    async with Runtime(":memory:", agents=[using(server)], model=model, grants=grants) as runtime:
        run = await runtime.run(Said(text="hi"))
        added, invalid, refused, _ = (await runtime.trace(run.id)).tool_calls
        await runtime.export(run.id, tmp_path / "run.jsonl")
    assert model.requests[0].tools[0].description == "Add two numbers."
    assert added.result == "5" and "bad arguments" in invalid.result
    assert refused.status == "error" and "not today" in refused.result
    assert model.requests[-1].messages[-1].attachments[0].data == b"png"
    assert replay(tmp_path / "run.jsonl", using(Mcp("peer", ["no-such-program"]))).whole


@pytest.mark.slow
async def test_a_server_that_is_not_granted_is_never_started(tmp_path):
    server = Mcp("peer", PEER, env={"MARKER": str(tmp_path / "started")})
    _, trace, requests = await run_once(using(server), [ADD, "ok"])
    assert (requests[0].tools, trace.tool_calls[0].status) == ((), "denied")
    assert not (tmp_path / "started").exists()
    await run_once(using(server), ["ok"], grants=MAY_USE)
    assert (tmp_path / "started").exists()


@pytest.mark.slow
async def test_a_shared_server_outlives_the_run_that_opened_it_but_not_the_runtime():
    first_is_done = asyncio.Event()

    async def reply(request):
        if request.step == 1 and request.messages[0].text.endswith("second"):
            await first_is_done.wait()
        return WHO if request.step == 1 else request.messages[-1].text

    agent, model = using(Mcp("peer", PEER), max_memories=0), ScriptedModel(reply)
    async with Runtime(":memory:", agents=[agent], model=model, grants=MAY_USE) as runtime:
        runs = [asyncio.create_task(runtime.run(Said(text=t))) for t in ("first", "second")]
        first = await runs[0]
        first_is_done.set()
        assert (await runs[1]).output == first.output
    with pytest.raises(ProcessLookupError):
        os.kill(int(first.output), 0)


@pytest.mark.slow
async def test_a_server_that_dies_is_an_error_for_the_model_and_is_started_again():
    died, added = await results_of(Mcp("peer", PEER), MAY_USE["peer"], ToolCall("peer_die"), ADD)
    assert died[0] == "error" and "may have taken effect" in died[1]
    assert added == ("ok", "5")


class Forgetful(QuietHandler):
    """Speaks the protocol of 2025, which has sessions, and ends one with each call."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session, method = str(self.server.session), asked["method"]
        if method != "initialize" and (given := self.headers["Mcp-Session-Id"]) != session:
            self.send_error(404 if given else 400)
            return
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "peer", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **about},
            "tools/list": {"tools": [{"name": "talk", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": session * 2_000_000}]},
        }.get(method)
        self.server.session += method == "tools/call"
        self.send_response(200 if result else 202)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        if result:
            answer = json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result})
            self.wfile.write(f"event: message\ndata: {answer}\n\n".encode())


async def test_a_long_result_arrives_and_a_lost_session_is_begun_again():
    with Server(Forgetful) as peer:
        peer.session, server, talk = 1, Mcp("peer", f"{peer.url}/mcp"), ToolCall("peer_talk")
        results = await results_of(server, server.manifest.requires, talk, talk)
    assert [(status, text[:3]) for status, text in results] == [("ok", "111"), ("ok", "222")]


@pytest.mark.parametrize("fault", ["missing", "crashes", "silent", "refused"])
async def test_a_dead_server_is_reported_and_takes_down_nothing_else(fault, caplog):
    def ping() -> str:
        return "pong"

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address, reason = {
            "missing": (["no-such-program"], "no-such-program"),
            "crashes": ([sys.executable, "-c", "raise SystemExit('no licence')"], "no licence"),
            "silent": (["sleep", "600"], "no answer in"),
            "refused": (f"http://127.0.0.1:{closed.getsockname()[1]}/mcp", "onnect"),
        }[fault]
        server = Mcp("peer", address, connect_seconds=0.3 if fault == "silent" else 60)
        run, trace, _ = await run_once(
            using(server, tools=[ping]),
            [ToolCall("ping"), "ok"],
            grants={"peer": server.manifest.requires},
        )
    assert (run.status, trace.tool_calls[0].result) == ("completed", "pong")
    assert reason in trace.denials[0].detail and "MCP server peer" in caplog.text


@pytest.mark.slow
async def test_an_approved_call_is_made_after_a_restart_and_hints_count_only_if_trusted(db):
    def opened(**options):
        agent = using(Mcp("peer", PEER, **options))
        return Runtime(db, agents=[agent], model=ScriptedModel([ADD, "ok"]), grants=MAY_USE)

    async with opened(approval=True) as runtime:
        run = await runtime.run(Said(text="hi"))
    async with opened() as runtime:
        await runtime.answer(run.questions[0].id, True)
        await runtime.wait(run.id)
        assert (await runtime.trace(run.id)).tool_calls[0].result == "5"
        assert (await runtime.fork(run.id)).status == "waiting"
    async with opened(trust_hints=True) as runtime:
        assert (await runtime.fork(run.id)).status == "completed"


APP = '''
from ampere import Agent, Event, Plan
from ampere.surfaces import Confirmation

print("loading")

class Asked(Event):
    name: str

class Greeter(Agent[Asked, str]):
    """Greet people."""

    async def plan(self, ctx, observation):
        print("planning", flush=True)
        if ctx.trigger.name == "stranger":
            await ctx.ask_person(Confirmation("Greet a stranger?"))
        return Plan(f"Hello, {ctx.trigger.name}.")
'''


async def use_the_greeter(client, folder):
    greeter, _ = (await client.list_tools()).tools
    assert "Greet people." in greeter.description and greeter.input_schema["required"] == ["name"]
    greeted = await client.call_tool("Greeter", {"name": "Ada"})
    assert json.loads(greeted.content[0].text)["output"] == "Hello, Ada."
    wrong = await client.call_tool("Greeter", {"nom": 1})
    assert wrong.is_error and "name: Field required" in wrong.content[0].text

    waiting = (await client.call_tool("Greeter", {"name": "stranger"})).structured_content
    assert (waiting["status"], waiting["reason"]) == ("waiting", "Greet a stranger?")
    async with Runtime(folder / "ampere.db") as person:
        await person.answer((await person.inbox())[0].id, True)
        await person.wait(waiting["id"])
    later = await client.call_tool("run_status", {"id": waiting["id"]})
    assert later.structured_content["output"] == "Hello, stranger."


@pytest.mark.slow
async def test_agents_are_served_over_stdio(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    arguments, env = ["-m", "ampere", "mcp", "app.py"], {"PYTHONPATH": PYTHONPATH}
    server = mcp.StdioServerParameters(
        command=sys.executable, args=arguments, cwd=tmp_path, env=env
    )
    async with mcp.Client(server) as client:
        await use_the_greeter(client, tmp_path)


@pytest.mark.slow
async def test_agents_are_served_over_http_to_loopback_callers_only(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with start("mcp", "app.py", "--port", 0, cwd=tmp_path) as server:
        try:
            url = next(line for line in server.stderr if "serving" in line).split()[-1]
            async with mcp.Client(url) as client:
                await use_the_greeter(client, tmp_path)
            for header, status in (("Host", 421), ("Origin", 403)):
                foreign = {header: "http://" * (header == "Origin") + "elsewhere.test"}
                assert httpx.post(url, headers=foreign, json={}).status_code == status
        finally:
            server.terminate()


@pytest.mark.slow
async def test_patterns_long_names_structured_results_changes_and_instructions(tmp_path):
    async def reply(request):
        offered = [tool.name for tool in request.tools]
        if "wide_fresh" not in offered and request.step > 1:
            await asyncio.sleep(0.05)  # the news travels beside the result, not in it
            return ToolCall("wide_rows")
        long_names = [ToolCall(name) for name in offered if len(name) == 64]
        greetings = [ToolCall("wide_greet", {"name": name}) for name in ("Øyvind", "R2")]
        calls = [*long_names, *greetings, ToolCall("wide_rows"), ToolCall("wide_fresh")]
        if request.step == 1:
            return ToolCall("wide_unlock")
        return "ok" if request.messages[-1].text == "new" else calls

    server, model = (
        Mcp("wide", [*PEER[:1], str(ROOT / "tests/support/mcp_wide_peer.py")]),
        ScriptedModel(reply),
    )
    grants = {"wide": server.manifest.requires}
    async with Runtime(":memory:", agents=[using(server)], model=model, grants=grants) as runtime:
        run = await runtime.run(Said(text="hi"))
        calls = sorted((await runtime.trace(run.id)).tool_calls[-6:], key=lambda call: call.call)
        await runtime.export(run.id, tmp_path / "run.jsonl")
    read, deleted, greeted, refused, rows, fresh = (call.result for call in calls)
    assert (read, deleted, greeted, fresh) == ("read", "deleted", "Hello, Øyvind.", "new")
    assert "does not match" in refused and rows == 'One row.\n{"rows":[4711]}'
    assert model.requests[0].instructions.endswith("wide_ says:\nUnlock first.")
    assert replay(tmp_path / "run.jsonl", using(Mcp("wide", ["no-such-program"]))).whole
