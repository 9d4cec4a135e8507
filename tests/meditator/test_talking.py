"""The WebSocket protocol, the Studio, and a whole life on the embedded model."""

import asyncio
import json
import re
import signal
import socket
from contextlib import contextmanager

import pytest
from playwright.async_api import expect
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from ampere import UsageError
from tests.meditator.helpers import awake, git, journal, lived, mind, thinking, written
from tests.support.browser import client_of
from tests.support.provider import Pieces
from tests.support.shop import needs_embedded, start

EMBEDDED = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
HOSTILE = "<img src=x onerror=alert(1)>"


def client(url, **options):
    return connect(url, proxy=None, **options)


def saying(message):
    return json.dumps({"type": "input", "data": {"message": message}})


async def next_with(socket, **wanted):
    async with asyncio.timeout(200):
        async for text in socket:
            frame = json.loads(text)
            if wanted.items() <= (frame["data"] | {"type": frame["type"]}).items():
                return frame["data"]
    raise AssertionError(f"the socket closed before {wanted}")


@contextmanager
def running(*arguments, cwd):
    """The command, and the address that its first line gives."""
    with start("meditator", *arguments, cwd=cwd) as process:
        try:
            line = process.stdout.readline()
            assert "://" in line, process.stderr.read()
            yield process, re.search(r"\w+://[\d.:]+/", line)[0]
        finally:
            process.kill()


async def test_a_client_is_greeted_and_then_follows_the_stream():
    async with awake(mind("<m-ws/><m-economy/>"), thinking(), pace=60) as watch:
        await watch.seen("mind/pace")
        async with client(watch.meditator.addresses["ada"] + "any/path") as ws:
            greeting = [json.loads(await ws.recv())]
            while greeting[-1]["type"] != "layout":
                greeting.append(json.loads(await ws.recv()))
            await ws.send(saying("Hello"))
            later = [json.loads(await ws.recv())]
            while later[-1]["data"].get("kind") != "boundary":
                later.append(json.loads(await ws.recv()))
    status, structure, *events, layout = greeting
    assert status["data"].keys() == {"status", "message", "clientId"}
    assert structure["data"]["tree"].keys() == {"tag", "name", "attrs", "text", "children"}
    assert {f"{e['data']['process']}/{e['data']['kind']}" for e in events} == {
        *("economy/energy", "mind/frame", "stream/boundary", "memory/state", "mind/pace")
    }
    assert layout["data"]["positions"][0].keys() == {"member", "name", "tag", "pos"}
    statuses = [
        f["data"].get("status") or f["data"]["state"] for f in later if f["type"] == "status"
    ]
    assert sorted(statuses) == ["idle", "input_received", "streaming"]
    fragments = [frame["data"] for frame in later if frame["type"] == "thought_fragment"]
    assert fragments[0]["complete"] is False
    assert re.search(
        'says: "Hello".*number 2 is here', "".join(f["content"] for f in fragments), re.S
    )


async def test_plain_lines_are_input_and_a_bad_frame_gets_an_error():
    async with (
        awake(mind("<m-ws/>"), thinking(), pace=60) as watch,
        client(watch.meditator.addresses["ada"]) as ws,
    ):
        for bad in (saying(7), saying(" "), saying("x" * 8001), "x" * 8001, b"\xff", '{"type": 1}'):
            await ws.send(bad)
            assert (await next_with(ws, status="error"))["message"]
        await ws.send(json.dumps({"type": "control", "action": "sleep"}))
        for piece in ("One, ", "two.\r\n42\n", '{"type": "input", "data": {"message": "\\ud800"}}'):
            await ws.send(piece)
        for _ in range(3):
            await next_with(ws, status="input_received")
    assert re.findall('says: "(.*)"', journal()) == ["One, two.", "42", "?"]


async def test_a_page_from_elsewhere_needs_its_origin_allowed():
    async with awake(
        mind("<m-ws/>"), thinking(), pace=60, allow_origins=["http://app.test/"]
    ) as watch:
        url = watch.meditator.addresses["ada"]
        with pytest.raises(InvalidStatus, match="403"):
            await client(url, origin="http://other.test")
        async with client(url, origin="http://app.test") as ws:
            await next_with(ws, status="connected")
        async with client_of(url.replace("ws", "http")) as http:
            assert (await http.get("api/runs")).status_code == 404


async def test_a_client_sees_its_peers_events_and_may_be_allowed_to_put_all_to_sleep():
    file = written('<m-society><m-mind name="a"><m-ws/></m-mind><m-mind name="b"/></m-society>')
    async with (
        awake(file, thinking(), pace=0.05, ws_control=True) as watch,
        client(watch.meditator.addresses["a"]) as ws,
    ):
        assert (await next_with(ws, member="b", kind="boundary"))["public"] is False
        await ws.send(json.dumps({"type": "control", "action": "sleep"}))
        async for _ in ws:
            pass
    assert "going to sleep" in journal("mind/b")


async def test_a_port_that_is_taken_is_refused_before_the_mind_wakes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        file = mind(f'<m-ws port="{taken.getsockname()[1]}"/>')
        with pytest.raises(UsageError, match=r"<m-ws>: cannot serve .* --ws-port 0"):
            await lived(file, thinking(), ws_port=None)
    assert not (tmp_path / "memory/ada").exists()


@pytest.mark.slow
@needs_embedded
async def test_a_mind_on_the_embedded_model_is_interrupted_sleeps_and_wakes_remembering(tmp_path):
    file = mind(
        '<m-origin>Tell a long tale of rivers.</m-origin><m-stream burstTokens="40"/><m-ws/>'
    )
    arguments = ["-a", file, "--model", EMBEDDED, "--ws-port", "0", "--ws-control"]
    with running(*arguments, cwd=tmp_path) as (process, url):
        async with client(url) as ws:
            while "⟂" in (await next_with(ws, type="thought_fragment"))["content"]:
                pass
            await ws.send(saying("My heron is called Quill."))
            assert "Quill" in (await next_with(ws, kind="frame"))["prefix"]
            ended = await next_with(ws, kind="boundary")
            assert ended["reason"] == "completed" and ended["burstChars"]
            await ws.send(json.dumps({"type": "control", "action": "sleep"}))
            assert await asyncio.to_thread(process.wait, 120) == 0
    assert git("log", "-1", "--format=%s") == "ada: sleep\n"
    async with awake(file, EMBEDDED, pace=60) as watch:
        frame = await watch.seen("mind/frame")
        watch.meditator.stop()
    assert re.search("called Quill.*going to sleep.*I am waking, about", frame["frame"], re.S)
    assert "crashed" not in frame["frame"]


@pytest.mark.slow
async def test_the_studio_wakes_shows_speaks_and_puts_to_sleep(page, tmp_path):
    written(f'<m-mind name="ada" pace="1s">I am {HOSTILE}.<m-economy/></m-mind>', "ada.archml")
    written("<m-mind><m-straem/></m-mind>", "broken.archml")
    with running("studio", "--port", "0", "--dry-run", cwd=tmp_path) as (process, url):
        await page.goto(url)
        await expect(page.get_by_text("No one is awake")).to_be_visible()
        await expect(page.get_by_role("row", name="broken.archml")).to_contain_text("did you mean")
        shelf = page.get_by_role("row", name="ada.archml")
        await expect(shelf).to_contain_text(HOSTILE)

        async def wake():
            await shelf.get_by_role("button").click()
            await page.get_by_label("Origin").fill("Think of herons.")
            async with page.expect_response("**/studio/wake") as answered:
                await page.get_by_role("button", name="Wake", exact=True).press("Enter")
            return await (await answered.value).json()

        assert await wake() == {"minds": ["dry-ada"]}
        roster, stream = page.get_by_role("row", name="dry-ada"), page.get_by_role("log")
        await expect(roster).to_contain_text("awake100%")
        await expect(stream).to_contain_text("Think of herons.")
        await expect(stream.locator(".typing:visible")).not_to_be_empty()
        await page.get_by_label("Message").fill(HOSTILE)
        await page.keyboard.press("Enter")
        await expect(stream).to_contain_text(f'Someone says: "{HOSTILE}"')
        await wake()
        await expect(page.get_by_role("dialog")).to_contain_text("awake already")
        await page.get_by_role("button", name="Close").click()
        await roster.get_by_role("button", name="Sleep").click()
        await expect(roster.get_by_text("asleep", exact=True)).to_be_visible()
        await page.reload()
        await expect(stream).to_contain_text("I am going to sleep now")
        assert await wake() == {"minds": ["dry-ada"]}
        await expect(stream).to_contain_text("I am waking, about")
        assert await page.locator("img").count() == await page.locator("img[src$='.svg']").count()
        process.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(process.wait, 60) == 0
    assert journal("dry-ada").count("going to sleep now") == 2


@pytest.mark.slow
async def test_the_studio_wakes_only_what_it_offers_and_can_force_a_mind_to_stop(
    tmp_path, provider
):
    (tmp_path / "shelf").mkdir()
    written('<m-mind name="ada"/>', "shelf/ada.archml")
    provider.replies += [Pieces(["Thinking."]), Pieces(["Closing."])]
    arguments = [
        "studio",
        "--port",
        "0",
        "--architectures",
        "shelf",
        "--model",
        "openai/gpt-6-luna",
    ]
    with running(*arguments, cwd=tmp_path) as (_, url):
        async with client_of(f"{url}api/studio/") as http:

            async def until_it_is(state):
                async with asyncio.timeout(60):
                    while (await http.get("roster")).json()["minds"][0]["state"] != state:
                        await asyncio.sleep(0.05)

            for body in ({"architecture": f"../{mind()}"}, {"architecture": 7}, []):
                assert (await http.post("wake", json=body)).status_code == 400
            foreign = {"Origin": "http://other.test"}
            waking = {"architecture": "ada.archml"}
            assert (await http.post("wake", json=waking, headers=foreign)).status_code == 403
            assert (await http.post("wake", json=waking)).json() == {"minds": ["ada"]}
            await http.post("sleep", json={"mind": "ada"})
            await until_it_is("sleeping")
            await http.post("sleep", json={"mind": "ada", "force": True})
            await until_it_is("crashed")
