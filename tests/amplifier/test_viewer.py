import asyncio
import json
import re
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from tests.amplifier.helpers import LOOPBACK, NONSENSE, PROSE, directing, opened, saying, thoughts
from tests.support.browser import PHONE, button, client_of, faults_of_access
from tests.support.shop import ampere, start

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.mark.slow
async def test_the_viewer_follows_thoughts_and_charts_scores_trust_and_directives(tmp_path, page):
    model = saying([MARKUP, *[NONSENSE] * 2, *PROSE])
    async with opened(tmp_path, model) as amplifier, amplifier.viewer(port=0) as url:
        await page.goto(url)
        await expect(page.get_by_text("Start with --supervise")).to_be_visible()

        await thoughts(amplifier, 3, "tides", supervise=True)
        await expect(page.get_by_role("log")).to_contain_text(MARKUP)
        await thoughts(amplifier, 4, "tides", supervise=True)
        await expect(page.get_by_role("log")).to_contain_text("trust 0.55")
        await expect(page.get_by_role("log").get_by_text("directive", exact=True)).to_have_count(2)
        for chart, lines in {"Scores": 5, "Trust": 1}.items():
            await expect(page.get_by_label(chart).locator("polyline")).to_have_count(lines)
            await expect(page.get_by_label(chart).locator(".mark")).to_have_count(2)
        await expect(page.locator("main img")).to_have_count(0)

        await page.get_by_role("link", name="Runs").click()
        await expect(page.get_by_role("cell", name="Supervisor").first).to_be_visible()


@pytest.mark.slow
async def test_the_command_serves_it_behind_the_uis_guard(tmp_path, provider):
    provider.replies += PROSE
    with start("amplifier", "--model", LOOPBACK, "--viewer", "-p", 0, cwd=tmp_path) as process:
        try:
            url = next(line.split()[1] for line in process.stdout if line.startswith("Viewer"))
            next(line for line in process.stdout if line.startswith("thought 1"))
            async with client_of(url) as client:
                shown = (await client.get("api/amplifier")).json()
                foreign = await client.get("api/amplifier", headers={"Host": "evil.example"})
        finally:
            process.kill()
    assert PROSE[0] in [entry["content"] for entry in shown["entries"]]
    assert foreign.status_code == 403


@pytest.mark.slow
async def test_every_thought_is_scored_dated_and_in_reach_and_the_list_stays_still(tmp_path, page):
    model = saying([*[NONSENSE] * 3, *PROSE])
    async with opened(tmp_path, model) as amplifier, amplifier.viewer(port=0) as url:
        await thoughts(amplifier, 3, "tides")
        await amplifier.review(seed=0)
        await thoughts(amplifier, 70, "tides")
        await page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=2))
        await page.goto(url)
        log = page.get_by_role("log")
        await expect(log.locator(".thought")).to_have_count(60)
        assert await faults_of_access(page) == []
        await button(page, "Older").click()
        rows = log.locator(".thought").filter(has=page.get_by_text(re.compile(r"^thought \d+$")))
        await expect(rows).to_have_count(73)
        await expect(rows.locator(".badge")).to_have_count(73)
        await expect(rows.last.locator("time")).to_contain_text(re.compile(r", 20\d\d"))

        reading = log.get_by_text("thought 30", exact=True)
        await reading.scroll_into_view_if_needed()
        before = await reading.bounding_box()
        await thoughts(amplifier, 3, "tides")
        await expect(rows).to_have_count(76)
        assert abs((await reading.bounding_box())["y"] - before["y"]) < 2

        await page.set_viewport_size(PHONE)
        assert (await rows.first.locator(".prose").bounding_box())["width"] > 280
        await page.locator("main").evaluate("it => { it.scrollTop = 100; }")  # to the charts
        await thoughts(amplifier, 1, "tides")
        await expect(rows).to_have_count(77)
        assert await page.locator("main").evaluate("it => it.scrollTop") == 100


@pytest.mark.slow
async def test_the_page_says_that_the_supervisor_is_on_and_shows_a_directives_leads(tmp_path, page):
    said = {"reason": "It repeats.", "action": "context", "leads": ["Why two a day?"]}
    async with opened(tmp_path, directing(said)) as amplifier, amplifier.viewer(port=0) as url:
        async with aclosing(amplifier.think("tides", interval=60, supervise=True)) as entries:
            await anext(entries)
            await page.goto(url)
            await expect(page.get_by_text("The supervisor looks every")).to_be_visible()
        await thoughts(amplifier, 3, "tides")
        await amplifier.review(by_model=True)
        await page.get_by_label("Entries").focus()
        for shown in 4, 1:  # the thoughts, and then the directives
            await page.keyboard.press("ArrowDown")
            await expect(page.get_by_role("log").locator(".thought")).to_have_count(shown)
        await page.get_by_text("Its leads").click()
        await expect(page.get_by_role("listitem")).to_have_text(["Why two a day?"])
        assert await faults_of_access(page) == []


async def test_an_original_client_gets_the_past_then_what_is_new_and_its_routes(tmp_path):
    async with opened(tmp_path, saying(PROSE)) as amplifier, amplifier.viewer(port=0) as url:
        await thoughts(amplifier, 22, "tides")
        address = f"{url.replace('http', 'ws')}stream"
        async with connect(address, proxy=None) as socket, asyncio.timeout(60):
            numbers = []

            async def read_through(last):
                while last not in numbers:
                    frame = json.loads(await socket.recv())
                    if frame["type"] == "thought":
                        numbers.append(frame["data"]["metadata"]["thought_number"])

            await read_through(22)
            await thoughts(amplifier, 1, "tides")
            await read_through(23)
            assert numbers == [*range(3, 24)]
            await socket.send("not JSON")
            await socket.send('{"type": "ping"}')
            while json.loads(await socket.recv()) != {"type": "pong"}:
                pass
        with pytest.raises(InvalidStatus):
            await connect(address, proxy=None, origin="http://other.test")
        async with client_of(f"{url}api/") as client:
            names = "thoughts", "directives", "system", "state"
            found, directives, system, state = [(await client.get(it)).json() for it in names]
    assert [it["content"] for it in found[::-1][:3]] == PROSE[:3]
    assert (directives, {it["type"] for it in system}) == ([], {"system"})
    assert {*found[0]} == {"id", "timestamp", "type", "content", "metadata", "session"}
    assert {*state} == {"latest_thought", "thought_count", "timestamp"}
    assert (state["thought_count"], state["latest_thought"]) == (23, found[0])


@pytest.mark.slow
async def test_revoking_a_token_closes_its_socket(tmp_path):
    token = ampere("token", "create", "ada", "--scope", "admin", cwd=tmp_path).stdout.strip()
    async with opened(tmp_path, saying(PROSE)) as amplifier, amplifier.viewer(port=0) as url:
        address, bearer = f"{url.replace('http', 'ws')}stream", {"Authorization": f"Bearer {token}"}
        async with connect(address, proxy=None, additional_headers=bearer) as socket:
            await asyncio.to_thread(ampere, "token", "revoke", "ada", cwd=tmp_path)
            await thoughts(amplifier, 1, "tides")
            with pytest.raises(ConnectionClosedError, match="policy violation"):
                while PROSE[0][:20] not in await socket.recv():
                    pass
