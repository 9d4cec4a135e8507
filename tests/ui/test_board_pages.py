"""Board, Memory and Grants in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from ampere import Agent, Lesson, Runtime
from ampere.arcs import Arc, Board, BoardTools, Role
from ampere.config import Config, ModelInfo
from ampere.testing import ScriptedModel, ToolCall
from tests.support.browser import button, faults_of_access, served
from tests.support.shop import Said, using

pytestmark = pytest.mark.slow

PRICED = Config(models={"scripted": ModelInfo(input_price=20_000, output_price=0)})


async def test_a_ticket_and_its_leads_page_follow_each_call_with_the_teams_total(page):
    calls, is_asked = asyncio.Semaphore(0), asyncio.Event()

    async def reply(request):
        is_asked.set()
        await calls.acquire()
        return ToolCall("list_tickets") if request.step < 7 else "done"

    arc, model = Arc("a", [Role("code", plugins=["board"])]), ScriptedModel(reply, tokens=(1, 0))
    options = {"model": model, "config": PRICED, "grants": arc.grants("board")}
    async with served(*arc.agents, **options) as (runtime, url):
        run = await anext(runtime.stream(arc.goal("Count")))
        await is_asked.wait()  # by when the thread has stopped growing
        await page.goto(f"{url}#/board")
        await page.get_by_role("link", name="T1").click()
        await expect(page.get_by_role("row", name="Total")).to_be_visible()
        await page.get_by_text("opened it").select_text()
        for spent in "$0.02", "$0.04", "$0.06":
            calls.release()
            await expect(page.get_by_role("row", name="Total")).to_contain_text(spent)
        assert await page.evaluate("String(getSelection())") == "opened it"
        assert await faults_of_access(page) == []
        await page.goto(f"{url}#/runs/{run.id}")
        await expect(page.locator(".figures")).to_contain_text("Cost, with its team$0.06")


async def test_a_ticket_says_when_no_process_executes_its_team(page, db):
    is_called = asyncio.Event()

    async def reply(_):
        is_called.set()
        await asyncio.Future()

    arc = Arc("a", [Role("code")])
    async with served(db=db) as (_, url):
        async with Runtime(db, agents=arc.agents, model=ScriptedModel(reply)) as runtime:
            await runtime.publish(arc.goal("Count"))
            await is_called.wait()
            await page.goto(f"{url}#/board")
            await page.get_by_role("link", name="T1").click()
            await expect(page.get_by_role("row", name="Total")).to_be_visible()
            await expect(page.locator("main")).not_to_contain_text("No process")
        await expect(page.locator("main")).to_contain_text("No process is executing these runs")


async def test_a_person_opens_moves_and_posts_and_a_cancelled_run_stops_waiting(page):
    block = ToolCall("block_ticket", {"id": "T1", "reason": "Which?", "kind": "scope"})
    agent = using(BoardTools(), model=ScriptedModel([block, "ok"]))
    async with served(agent, grants={"User": ["native_action:board"]}) as (runtime, url):
        await page.goto(f"{url}#/board")
        await button(page, "New ticket").click()
        await page.get_by_label("Title").fill("Store it")
        await button(page, "Open").click()
        for status in "ready", "in progress":
            await button(page, f"Move to {status}…").click()
            await button(page, "Move").click()
            await expect(page.get_by_role("dialog")).to_have_count(0)
        await expect(page.get_by_role("log")).to_contain_text("in_progress")
        await page.get_by_label("Message").fill("Please hurry.")
        await button(page, "Post").hover()
        await page.mouse.down()  # a post that arrives now must not move the button away
        async with page.expect_response(re.compile("api/board/T1$")) as fetched:
            await Board(runtime).post("T1", "One\nmore\nthing.")
        await (await fetched.value).finished()
        await page.evaluate("new Promise(requestAnimationFrame)")
        await page.mouse.up()
        await expect(page.get_by_role("log")).to_contain_text("a personPlease hurry.")
        await Board(runtime).assign("T1", "User")
        run = await runtime.run(Said(text="go"))
        await page.get_by_role("link", name="Board").click()
        await expect(page.get_by_text("waits for you")).to_be_visible()
        assert await faults_of_access(page) == []
        await runtime.cancel(run.id)
        await expect(page.get_by_text("waits for you")).to_have_count(0)
        await runtime.rebuild()
        assert (await Board(runtime).get("T1")).thread == "open"


async def test_all_of_a_long_thread_and_a_long_description_can_be_read(page):
    async with served() as (runtime, url):
        board = Board(runtime)
        await board.open("Long", "word " * 2000 + "the very end")
        for number in range(205):
            await board.post("T1", f"post {number}.")
        await page.goto(f"{url}#/board/T1")
        await expect(page.locator("main")).to_contain_text("the very end")
        await button(page, "Show 6 more of 206").click()
        await expect(page.get_by_text("post 0.")).to_be_visible()


async def test_a_grant_that_has_no_effect_says_so_and_a_default_can_be_revoked(page):
    agent = using(BoardTools(), model=ScriptedModel(["ok"]))
    async with served(agent, grants={"User": ["native_action:board"]}) as (runtime, url):
        await page.goto(f"{url}#/grants")

        async def change(opening, verb, subject, permission):
            await button(page, opening).click()
            await page.get_by_label("Agent or plugin").fill(subject)
            await page.get_by_role("dialog").get_by_label("Permission").fill(permission)
            await button(page.get_by_role("dialog"), verb).click()
            return page.get_by_role("row", name=f"{subject} {permission}")

        slip = await change("New grant", "Grant", "user", "native_action:pay")
        await expect(slip).to_contain_text("did you mean User?")
        await change("New revocation", "Revoke", "board", "native_action:board")
        own = page.get_by_role("row", name=re.compile("^User native_action:board"))
        await expect(own).to_contain_text("revoked from board, and that wins")
        await expect(page.locator("main .badge.good")).to_have_count(0)
        assert await faults_of_access(page) == []

        await button(own, "Revoke").press("Enter")
        await button(page.get_by_role("dialog"), "Revoke").press("Enter")
        await expect(button(own, "Grant")).to_be_focused()
        default = await change("New revocation", "Revoke", "User", "model:scripted")
        await expect(default).to_contain_text("revoked")
        assert "model:scripted" in (await runtime.run(Said(text="hello"))).reason


async def test_retracting_names_a_twin_and_retracted_entries_are_listed(page):
    async with served() as (runtime, url):
        entry, twin = [
            await runtime.memory.add("Clerk", Lesson(when, "refund it")) for when in ("a", "b")
        ]
        await page.goto(f"{url}#/memory/{entry}")
        await button(page, "Correct").focus()
        async with page.expect_response(re.compile(f"api/memory/{entry}")):
            await runtime.memory.add("Clerk", Lesson("a", "refund it"))
        await expect(page.locator("main")).to_contain_text("Times learned2")
        await expect(button(page, "Correct")).to_be_focused()
        await button(page, "Retract").click()
        dialog = page.get_by_role("dialog")
        await expect(dialog).to_contain_text(f"will still be recalled from {twin[:8]}")
        assert await faults_of_access(page) == []
        await button(dialog, "Retract").click()
        await expect(page.locator("main")).to_contain_text(f"with this lesson{twin[:8]}")
        await page.get_by_role("link", name="Memory").click()
        await page.get_by_label("Status").select_option("Retracted")
        await expect(page.locator("tbody a.whole")).to_have_attribute("data-key", entry)


async def test_an_entry_leads_back_to_its_first_source_and_its_first_reader(page):
    class Reader(Agent[Said, str]):
        memory_mode = "shared"

        async def learn(self, ctx, outcome):
            return []

    async with served(Reader(), model=ScriptedModel(["ok"])) as (runtime, url):
        for _ in range(12):
            entry = await runtime.memory.add("Reader", Lesson("a kettle", "refund it"))
        first, *_ = [await runtime.run(Said(text="a kettle")) for _ in range(101)]
        await page.goto(f"{url}#/memory/{entry}")
        await expect(page.locator("tbody tr")).to_have_count(10 + 100)
        await button(page, "Show 2 more of 12").click()
        await expect(page.locator("tbody tr")).to_have_count(12 + 100)
        await button(page, "Show 1 more of 101").click()
        await expect(page.locator(f"a[data-key={first.id!r}]")).to_be_visible()
        await expect(page.locator("main")).not_to_contain_text("Show")


async def test_memory_pages_back_and_escape_leaves_the_search_and_its_list_alike(page):
    async with served() as (runtime, url):
        for number in range(103):
            await runtime.memory.add("Clerk", Lesson(f"case{number}", f"lesson {number}"))
        await page.goto(f"{url}#/memory")
        await button(page, "Older").click()
        await expect(page.locator("a.whole")).to_have_text(["lesson 2", "lesson 1", "lesson 0"])
        search = page.get_by_role("searchbox")
        await search.press_sequentially("case57")
        await expect(page.locator("a.whole")).to_have_text(["lesson 57"])
        await search.press("Escape")
        await expect(search).to_have_value("case57")
        await expect(page.locator("main")).to_be_focused()
