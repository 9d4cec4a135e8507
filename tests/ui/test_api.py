"""The JSON API, over real sockets."""

import asyncio
import json
import signal

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from ampere import Agent, Attachment, Event, Limits, Runtime, UsageError, tool
from ampere.config import Config, ModelInfo
from ampere.testing import ScriptedModel, ToolCall
from ampere.ui import Page, create_app, serve
from tests.support.browser import api, client_of, served, ui_process
from tests.support.shop import A17, LOOK_UP, ROOT, YES, Clerk, Echo, Said, ampere, planning

pytestmark = pytest.mark.contract

TOKEN = "a-token-of-some-length"
NOBODYS_FILE = '{"subject": "A", "permission": "file_read:~nobody9/x", "granted": true}'


async def sent(lines, count):
    """The next so many events of a stream."""
    found = []
    async for line in lines:
        if line.startswith("data: ") and len(found := [*found, json.loads(line[6:])]) == count:
            return found
    return found


async def ids(client, **filters):
    return [run["id"] for run in (await client.get("runs", params=filters)).json()["runs"]]


async def test_runs_are_listed_with_their_cost_and_found_by_their_words():
    config = Config(models={"scripted": ModelInfo(input_price=1e6, output_price=0)})
    model = ScriptedModel([LOOK_UP, YES], tokens=(2, 1))
    async with api(Clerk(), Echo(), model=model, config=config) as (runtime, client):
        clerk = await runtime.run(A17)
        texts = "ÄPFEL 100% sure", "a_b\0 and after", "plain"
        apples, under, plain = [(await runtime.run(Said(text=text))).id for text in texts]
        (listed,) = (await client.get("runs?agent=Clerk")).json()["runs"]
        assert (listed["calls"], listed["input_tokens"], listed["dollars"]) == (2, 4, 4)
        assert (listed["given"], listed["result"]) == (
            "order: A17",
            "approved: true, reason: broken",
        )
        for words, found in {
            "äpfel SURE": [apples],
            "%": [apples],
            "_": [under],
            "after": [under],
            "broken": [clerk.id],
            clerk.id[:7]: [clerk.id],
            "'; DROP TABLE ampere_runs; --": [],
        }.items():
            assert await ids(client, q=words) == found
        first = (await client.get("runs?limit=2")).json()
        older = await ids(client, before=first["runs"][-1]["position"])
        assert [run["id"] for run in first["runs"]] + older == [plain, under, apples, clerk.id]
        assert first["more"] and await ids(client, status="failed") == []


async def test_a_trace_and_a_prompt_are_those_of_the_library():
    async with api(Clerk(), model=ScriptedModel([LOOK_UP, YES])) as (runtime, client):
        run = await runtime.run(A17)
        trace = await runtime.trace(run.id)
        assert (await client.get(f"runs/{run.id[:6]}")).json() == trace.model_dump(mode="json")
        events = (await client.get(f"runs/{run.id}/events")).json()["events"]
        last = [event for event in events if event["type"] == "ampere.ModelCalled"][-1]
        prompt = (await client.get(f"events/{last['position']}/prompt")).json()
    setup, messages = trace.prompt(last["call"])
    assert (prompt["instructions"], prompt["withheld"]) == (setup.instructions, ["refund"])
    assert [m.get("text", "") for m in prompt["messages"]] == [m.text for m in messages]


async def test_a_stream_resumes_from_a_position_with_nothing_lost_or_repeated(db):
    async with api(db=db) as (_, client), Runtime(db) as other:
        for number in range(450):
            await other.publish(Said(text=str(number)))
        async with client.stream("GET", "stream?after=0&type=Said") as response:
            seen = await sent(response.aiter_lines(), 250)
        resumed = {"Last-Event-ID": str(seen[-1]["position"])}
        async with client.stream("GET", "stream?after=0&type=Said", headers=resumed) as response:
            await other.publish(Said(text="450"))
            seen += await sent(response.aiter_lines(), 201)
    assert [event["data"]["text"] for event in seen] == [str(number) for number in range(451)]


@pytest.mark.slow
async def test_a_stream_of_one_run_catches_up_from_far_behind():
    async with api(Echo()) as (runtime, client):
        run = await runtime.run(Said(text="first"))
        await asyncio.gather(*(runtime.run(Said(text="more")) for _ in range(150)))
        own = [record.position async for record in runtime.events(run=run.id)]
        async with client.stream(
            "GET", f"stream?run={run.id}&after={own[2]}&seconds=0"
        ) as response:
            assert [event["position"] for event in await sent(response.aiter_lines(), 0)] == own[3:]


@pytest.mark.slow
@pytest.mark.sqlite
async def test_a_reader_that_stops_reading_holds_up_no_run_and_loses_nothing():
    big = "x" * 400_000
    async with api(Echo()) as (runtime, client):
        async with client.stream("GET", "stream?type=Said&text=true") as response:
            runs = [await runtime.run(Said(text=f"{n} {big}")) for n in range(60)]
            assert {run.status for run in runs} == {"completed"}
            seen = await sent(response.aiter_lines(), 60)
        (clipped,) = (await client.get("events?type=Said&limit=1&clip=true")).json()["events"]
    assert [event["data"]["text"] for event in seen] == [f"{n} {big}" for n in range(60)]
    assert clipped["clipped"] and len(clipped["data"]["text"]) == 2000


async def test_a_stream_can_be_told_to_end_and_ends_with_its_server():
    async with Runtime(":memory:") as runtime:
        await runtime.publish(Said(text="hello"))
        async with serve(runtime, port=0) as url:
            client = client_of(url)
            assert (await client.get("api/stream?after=0&seconds=0")).text.count("data: ") == 2
            response = await client.send(client.build_request("GET", "api/stream"), stream=True)
        assert (await response.aread()).startswith(b"retry: ")
        await client.aclose()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "path", "body", "status", "why"),
    [
        ("GET", "runs/zzz", None, 404, "there is no run 'zzz'"),
        ("GET", "stream?run=zzz", None, 404, "there is no run"),
        ("GET", "runs?status=asleep", None, 400, "status: "),
        ("GET", "runs?limit=0", None, 400, "limit: "),
        ("GET", "runs?agnet=Echo", None, 400, "agnet: "),
        ("GET", f"events?after={10**30}", None, 400, "after: "),
        ("GET", "events/99999", None, 404, "no event at position"),
        ("GET", "events/1/prompt", None, 400, "no model call"),
        ("GET", "attachments/abc", None, 404, "no such attachment"),
        ("GET", "memory/zzz", None, 404, "there is no memory"),
        ("GET", "spend?since=yesterday", None, 400, "since: "),
        ("GET", "nowhere", None, 404, "Not Found"),
        ("POST", "inbox/zzz/answer", '{"value": true}', 404, "there is no question"),
        ("POST", "inbox/zzz/answer", "{}", 400, "value: Field required"),
        ("POST", "events", '{"type": ', 400, "Invalid JSON"),
        ("POST", "events", "[]", 400, "object"),
        ("POST", "events", "[" * 5000, 400, "Invalid JSON"),
        ("POST", "events", '{"type": "Said", "data": {"text": "\\ud800"}}', 400, "Invalid JSON"),
        ("POST", "events", '{"type": "Said", "data": {"text": 5}}', 400, "not a valid Said: text"),
        ("POST", "events", '{"type": "ampere.RunFailed", "data": {}}', 400, "wakes no agent"),
        ("POST", "grants", '{"subject": "A", "permission": "x", "granted": true}', 400, "x"),
        ("POST", "grants", NOBODYS_FILE, 400, "cannot take that path"),
    ],
)
async def test_bad_input_is_refused_by_name(method, path, body, status, why):
    async with api(Echo()) as (runtime, client):
        headers = {"Content-Type": "application/json"}
        response = await client.request(method, path, content=body, headers=headers)
        assert response.status_code == status and why in response.json()["error"]
        assert await runtime.runs() == []


async def test_a_body_past_the_limit_is_refused():
    async with api(Echo(), limits=Limits(event_bytes=2000)) as (_, client):
        said = {"type": "Said", "data": {"text": "x" * 3000}}
        assert (await client.post("events", json=said)).status_code == 413


async def test_an_attachment_is_only_ever_a_download_and_a_visitor_cannot_name_a_file(tmp_path):
    class Shown(Event):
        picture: Attachment

    class Viewer(Agent[Shown, str]): ...

    picture = Attachment(b"<svg onload='alert(1)'/>", "image/svg+xml")
    (tmp_path / "private.png").write_bytes(b"private")
    async with api(Viewer(), model=ScriptedModel(["ok"])) as (runtime, client):
        await runtime.run(Shown(picture=picture))
        response = await client.get(f"attachments/{picture.sha256}")
        by_path = {"type": "Shown", "data": {"picture": {"path": str(tmp_path / "private.png")}}}
        assert (await client.post("events", json=by_path)).status_code == 400
    assert response.content == picture.data
    assert response.headers["content-type"] == "application/octet-stream"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Host": "127.0.0.1@evil.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Forwarded": "for=192.0.2.7"}, 403),
        ({"X-Forwarded-For": "unknown"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "Ops.Example", "Origin": "https://ops.example"}, 200),
    ],
)
async def test_a_foreign_host_or_origin_is_refused(headers, status):
    grant = {"subject": "Clerk", "permission": "native_action:refund", "granted": True}
    async with api(ui={"hosts": ["ops.example"]}) as (_, client):
        assert (await client.post("grants", json=grant, headers=headers)).status_code == status
        assert len((await client.get("grants")).json()["grants"]) == (status == 200)


async def test_other_machines_need_the_token_even_where_it_is_mounted():
    async def status(app, path="api/runs", **headers):
        outer = Starlette(routes=[Mount("/ampere", app)])
        transport = httpx.ASGITransport(outer, client=("192.0.2.7", 5000))
        async with client_of("http://localhost/ampere/", transport=transport) as client:
            return (await client.get(path, headers=headers)).status_code

    own = [Route("/own", lambda _: PlainTextResponse("mine"))]
    async with Runtime(":memory:") as runtime:
        locked = create_app(runtime, token=TOKEN, routes=own)
        assert await status(create_app(runtime)) == 403
        for path in ("", "api/runs", "api/stream", "static/shell.js", "own"):
            assert await status(locked, path, Authorization="Bearer wrong") == 401
        assert await status(locked, "own", Authorization=f"Bearer {TOKEN}") == 200
        with pytest.raises(UsageError, match="needs a token"):
            await serve(runtime, host="192.0.2.7").__aenter__()
        with pytest.raises(UsageError, match="at least 12"):
            create_app(runtime, token="")


async def test_a_forgotten_key_is_gone_from_every_route(db):
    class Keyed(Agent[Said, str]):
        def key(self, trigger):
            return "ada"

        @tool(read_only=True)
        def look(self) -> str:
            return "marmalade"

    model = ScriptedModel([ToolCall("look"), "marmalade"])
    async with api(Keyed(), db=db, model=model) as (runtime, client):
        run = await runtime.run(Said(text="marmalade"))
        paths = ["runs", f"runs/{run.id}", f"runs/{run.id}/events", "memory", "events"]
        assert all(["marmalade" in (await client.get(path)).text for path in paths])
        fork = await runtime.fork(run.id, "execute.1")
        await runtime.forget("ada")
        for path in (*paths, "graph", "spend", f"diff?first={run.id}&second={fork.id}"):
            response = await client.get(path)
            assert response.status_code == 200 and "marmalade" not in response.text


def test_a_page_needs_a_free_name_and_a_script(tmp_path):
    with pytest.raises(UsageError, match=r"needs .*page\.js"):
        Page("mine", "Mine", tmp_path)
    with pytest.raises(UsageError, match="none of"):
        Page("runs", "Mine", tmp_path)


async def test_a_run_is_cancelled_through_the_api():
    async with api(planning(lambda ctx: asyncio.Future())) as (runtime, client):
        said = {"type": "Said", "data": {"text": "hello"}}
        (run,) = (await client.post("events", json=said)).json()["runs"]
        async with client.stream("GET", "stream?after=0&type=RunStarted") as response:
            await sent(response.aiter_lines(), 1)
        await client.post(f"runs/{run}/cancel", json={"reason": "enough"})
        assert (await runtime.get(run)).reason == "enough"


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_the_command_serves_an_app_with_no_model_and_stops_cleanly(tmp_path, stop):
    with ui_process(ROOT / "examples/refunds.py", cwd=tmp_path) as (process, url):
        async with client_of(url) as client, client.stream("GET", "api/stream"):
            assert (await client.get("api/info")).json()["loaded"] == ["Clerk"]
            process.send_signal(stop)
            assert process.wait(60) == 0
        assert "only forks are executed here" in process.stderr.read()


@pytest.mark.slow
@pytest.mark.sqlite
async def test_the_command_names_what_keeps_it_from_serving(db):
    assert "there is no log" in ampere("ui", cwd=db.parent).stderr
    async with served(db=db) as (_, url):
        busy = await asyncio.to_thread(ampere, "ui", "--port", httpx.URL(url).port, cwd=db.parent)
    assert busy.returncode == 2 and "Address already in use" in busy.stderr
