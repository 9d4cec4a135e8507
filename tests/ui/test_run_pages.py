"""Runs, a run, Compare, Graph, Thoughts and Spend agree with the log."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from ampere import Agent, Event, Plan, Runtime, tool
from ampere.config import Budget, Config, ModelInfo
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel, ToolCall
from ampere.ui import serve
from tests.support.browser import PHONE, button, faults_of_access, port_of, served
from tests.support.shop import A17, LOOK_UP, YES, Clerk, Echo, Said, ampere, planning, using

pytestmark = pytest.mark.slow


def long_ago():
    return datetime.now(UTC) - timedelta(days=500)


async def test_an_open_page_follows_a_restart_with_an_app_and_on_a_fresh_log(page, db):
    async with Runtime(db, agents=[Echo()]) as runtime:
        run = [await runtime.run(Said(text="old")) for _ in range(5)][-1]
    async with served(db=db) as (_, url):
        await page.goto(f"{url}#/runs/{run.id}")
        await button(page, "Fork").click()
        await expect(page.get_by_role("dialog")).to_contain_text("needs the agent's code")
    same_port = {"port": port_of(url)}
    async with Runtime(db, agents=[Echo()]) as runtime, serve(runtime, **same_port):
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await button(page, "Fork").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Model (optional)")
        await page.goto(f"{url}#/runs")
        await expect(button(page, "New run")).to_be_visible()
    async with Runtime(":memory:", agents=[Echo()]) as runtime, serve(runtime, **same_port):
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await runtime.run(Said(text="fresh"))
        await expect(page.locator("tbody tr")).to_have_text([re.compile("fresh")])


async def test_an_answered_run_with_no_process_says_so_everywhere(page, db):
    async with Runtime(db, agents=[planning(lambda c: c.ask_person(Confirmation("Go?")))]) as it:
        run = await it.run(Said(text="hello"))
    async with served(db=db) as (_, url):
        await page.goto(f"{url}#/runs/{run.id}")
        await button(page, "Yes").click()
        notice = "It is answered, but no process is executing this run. To carry it on: ampere"
        await expect(page.get_by_text(notice)).to_be_visible()
        await page.reload()
        await expect(page.get_by_text(notice)).to_be_visible()
        await expect(page.locator("header .badge")).to_have_text("running")
        await page.get_by_role("link", name="Runs").click()
        await expect(page.locator("tbody tr")).to_contain_text("runningno process")
        listed = await asyncio.to_thread(ampere, "runs", cwd=db.parent)
        assert "running, no process" in listed.stdout


async def test_the_list_and_thoughts_notice_that_a_process_has_gone(page, db):
    async with served(db=db) as (_, url):
        for place, alive, gone in (
            ("runs?q=first", "running", "no process"),
            ("thoughts", "woken by Said", "No process is executing these runs"),
        ):
            async with Runtime(db, agents=[planning(lambda _: asyncio.Future())]) as runtime:
                await anext(runtime.stream(Said(text="first"), id="once"))
                await page.goto(f"{url}#/{place}")
                await expect(page.locator("main .card.flush")).to_contain_text(alive)
                await expect(page.locator("main")).not_to_contain_text(gone)
            await expect(page.locator("main")).to_contain_text(gone)


async def test_new_run_fills_in_nested_fields_keeps_them_and_says_who_declined(page):
    class Address(BaseModel):
        street: str
        nearby: "Address | None" = None

    class Parcel(Event):
        to: Address

    class Picky(Agent[Parcel, str]):
        def accepts(self, trigger):
            return False

    async with served(Picky(), model=ScriptedModel(["ok"])) as (_, url):
        await page.goto(url)
        await button(page, "New run").click()
        fields = page.get_by_label("Its fields")
        await expect(fields).to_have_value(re.compile(r'"to": {\s+"street": ""'))
        await fields.fill('{"to": {"street": "Elm"}}')
        await page.keyboard.press("Escape")
        await expect(button(page, "New run")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(fields).to_have_value('{"to": {"street": "Elm"}}')
        await button(page, "Publish").click()
        await expect(page.get_by_role("alert")).to_contain_text("Picky declined it")
        assert await faults_of_access(page) == []


async def test_new_run_describes_an_optional_part_and_keeps_what_is_typed_for_each_event(page):
    class Address(BaseModel):
        street: str
        nearby: "list[Address]"

    class Parcel(Event):
        to: Address | None = None

    class Post(Agent[Parcel, str]): ...

    async with served(Post(), Echo(), model=ScriptedModel(["ok"])) as (_, url):
        await page.goto(url)
        await button(page, "New run").click()
        kind, fields = page.get_by_label("Event", exact=True), page.get_by_label("Its fields")
        await kind.select_option("Parcel")
        hint = "to: {street: string, nearby: [Address]} or null"
        await expect(page.get_by_role("dialog")).to_contain_text(hint)
        await fields.fill("half a thought")
        for name in "Said", "Parcel":
            await kind.select_option(name)
        await expect(fields).to_have_value("half a thought")
        await page.keyboard.press("Escape")
        for name in "Inbox", "Runs":
            await page.get_by_role("link", name=name).click()
            await expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        await button(page, "New run").click()
        await expect(fields).to_have_value("half a thought")


async def test_a_failure_shows_where_it_was_raised_and_compares_as_a_difference(page):
    async def look_up(ctx):
        if ctx.trigger.text == "lines":
            raise ValueError("the first line\nthe second line")
        return {"known": 1}[ctx.trigger.text]

    async with served(planning(look_up)) as (runtime, url):
        good, bad, lines = [await runtime.run(Said(text=t)) for t in ("known", "other", "lines")]
        await page.goto(f"{url}#/runs/{bad.id}")
        place = f"test_run_pages.py, line {look_up.__code__.co_firstlineno + 3}, in look_up"
        await expect(page.locator(".detail")).to_contain_text(place)
        await page.goto(f"{url}#/runs/{lines.id}")
        reason = page.locator(".detail .error").filter(has_text="second")
        assert await reason.inner_text() == "ValueError: the first line\nthe second line"
        await page.goto(f"{url}#/compare/{good.id}/{bad.id}")
        await expect(page.locator("main .badge.warn")).to_contain_text("trigger, status, reason")
        await expect(page.get_by_role("row", name="Reason")).to_contain_text("KeyError: 'other'")
        await expect(page.locator("main .badge.good")).to_have_count(0)


async def test_compare_marks_the_one_word_that_changed_and_brings_it_into_view(page):
    words = iter(["red", "blue"])

    class Reader(Agent[Said, str]):
        @tool(read_only=True)
        def read(self) -> str:
            word = next(words)
            return "\n".join(f"line {n} is {word if n == 50 else 'plain'}" for n in range(60))

    async with served(Reader(), model=ScriptedModel([ToolCall("read"), "ok"])) as (runtime, url):
        first, second = [await runtime.run(Said(text="hello")) for _ in range(2)]
        await page.goto(f"{url}#/compare/{first.id}/{second.id}")
        await expect(page.locator("del, ins")).to_have_text(["red", "blue"])
        await expect(page.locator("ins")).to_be_in_viewport()
        await expect(page.get_by_text("read {} → ok").first).to_be_visible()
        around = await page.locator(".prose:has(ins)").inner_text()
        assert "line 49 is plain\nline 50 is blue\n" in around
        assert await faults_of_access(page) == []


async def test_compare_breaks_the_lines_inside_json_and_leaves_them_unfolded(page):
    class Letter(Event):
        body: str

    class Writer(Agent[Said, Letter]):
        async def plan(self, ctx, observation):
            lines = (f"line {n} is {ctx.trigger.text if n == 50 else 'plain'}" for n in range(60))
            return Plan(Letter(body="\n".join(lines)))

    async with served(Writer()) as (runtime, url):
        first, second = [await runtime.run(Said(text=text)) for text in ("red", "blue")]
        await page.goto(f"{url}#/compare/{first.id}/{second.id}")
        cell = page.get_by_role("row", name="Output").get_by_role("cell").last
        await expect(cell.locator("ins")).to_have_text("blue")
        assert "\nline 50 is blue\\n\n" in await cell.locator(".prose:has(ins)").inner_text()
        await cell.get_by_text("48 equal lines").click()
        for _ in range(2):  # the page has drawn one reply before it asks for the next
            async with page.expect_response(re.compile("api/diff")):
                await runtime.run(Said(text="another"))
        await expect(cell.get_by_text("line 7 is")).to_be_visible()


async def test_a_long_name_stays_on_a_phones_screen(page):
    name = "An_agent_whose_name_is_very_long_and_has_no_space_at_which_to_break_it"
    agent = type(name, (type(planning(lambda c: c.ask_person(Confirmation(name)))),), {})()
    other = type(f"{name}_2", (type(using()),), {})()
    async with served(agent, other, model=ScriptedModel(["ok"], tokens=(7, 1))) as (runtime, url):
        await runtime.publish(Said(text="hello"))
        await runtime.idle()
        first, second = await runtime.runs()
        places = ["runs", "inbox", "thoughts", "spend", f"compare/{first.id}/{second.id}"]
        for place in places:
            await page.goto(f"{url}#/{place}")
            await page.reload()
            await expect(page.locator("main .card:visible").first).to_be_visible()
            assert (place, await faults_of_access(page)) == (place, [])
            await page.set_viewport_size(PHONE)
            assert await page.locator("main").evaluate("it => it.scrollWidth <= it.clientWidth")


async def test_a_cost_that_is_unknown_is_nowhere_shown_as_nothing(page, provider):
    provider.replies += [{"content": "ok"}] * 2
    options = {"model": "openai/unheard-of", "config": Config(budgets=[Budget(calls=9, per="day")])}
    async with served(using(), **options) as (runtime, url):
        first, second = [await runtime.run(Said(text="hello")) for _ in range(2)]
        for place in "runs", "spend", f"runs/{first.id}?call=plan.1":
            await page.goto(f"{url}#/{place}")
            await page.reload()
            await expect(page.locator("main")).to_contain_text("unknown")
            await expect(page.locator("main")).not_to_contain_text("$")
        await page.goto(f"{url}#/compare/{first.id}/{second.id}")
        await expect(page.get_by_role("row", name="Cost")).to_contain_text("unknown")
        await page.goto(f"{url}#/spend?measure=dollars")
        await expect(page.locator(".chart h2")).to_contain_text("without 2 calls of unknown cost")


async def test_a_fork_takes_the_tools_own_type_and_is_shown_to_store_nothing(page):
    class Till(Agent[Said, str]):
        memory_mode = "shared"

        @tool(read_only=True)
        def price(self) -> str:
            return "1.00"

        @tool(read_only=True)
        def weight(self) -> float:
            return 1

    model = ScriptedModel([ToolCall("price"), ToolCall("weight"), "ok"])
    async with served(Till(), model=model) as (runtime, url):
        run = await runtime.run(Said(text="hello"))
        for index, (call, wanted) in enumerate({"execute.1": "2.50", "execute.3": 2.5}.items()):
            await page.goto(f"{url}#/runs/{run.id}?call={call}")
            await button(page, "Fork from here").click()
            await page.get_by_label("Replace this step").fill("2.50")
            await button(page.get_by_role("dialog"), "Fork").click()
            await expect(page.locator("header")).to_contain_text("completedfork")
            fork = await runtime.trace(page.url.rpartition("/")[2])
            assert fork.tool_calls[index].result == wanted
        await expect(page.get_by_role("listbox")).to_contain_text("(a fork stores nothing)")
        await page.get_by_role("link", name="Thoughts").click()
        await expect(page.get_by_text("would learn")).to_have_count(2)
        await expect(page.get_by_text("learns", exact=True)).to_have_count(1)


async def test_a_count_in_the_graph_leads_to_those_very_runs(page):
    class Noted(Event):
        pass

    class First(Agent[Said, Noted]):
        name = "a very long name that goes on and on, number one"

        async def plan(self, ctx, observation):
            return Plan(Noted())

    class Second(Agent[Noted, str]):
        name = "a very long name that goes on and on, number two"

        async def plan(self, ctx, observation):
            return Plan("noted")

    async with served(First(), Second()) as (runtime, url):
        await runtime.run(Said(text="hello"))
        outsider, _ = await runtime.run(Noted()), await runtime.run(Noted())
        await runtime.fork(outsider.id)
        for source, count in ("outside", 2), ("number one", 1):
            await page.goto(f"{url}#/graph")
            row = page.get_by_role("row").filter(has_text=source).filter(has_text="number two")
            await expect(row.get_by_role("cell").nth(3)).to_have_text(str(count))
            await expect(page.locator(".agent .name")).to_contain_text(["one", "two"])
            await row.get_by_role("link").click()
            await expect(button(page, "without forks ✕")).to_be_visible()
            await expect(page.locator("tbody tr")).to_have_count(count)
        assert await faults_of_access(page) == []


async def test_thoughts_and_spend_reach_back_to_the_beginning_with_dates(page, db):
    model = ScriptedModel([YES], tokens=(7, 1))
    config = Config(models={"scripted": ModelInfo(input_price=1e6, output_price=0)})
    async with Runtime(db, agents=[Clerk()], model=model, config=config, clock=long_ago) as runtime:
        await runtime.run(A17)
    async with served(Echo(), db=db) as (runtime, url):
        for number in range(90):
            await runtime.publish(Said(text=f"number {number}"))
        await runtime.idle()
        await page.goto(f"{url}#/thoughts?agent=Clerk")
        await expect(page.locator(".thought").last).to_contain_text(f"{long_ago().year}")
        await page.get_by_label("Agent").press("Home")
        await expect(page.locator(".thought").first).to_contain_text("Echo")
        await expect(page.get_by_label("Agent")).to_be_focused()
        while await button(page, "Older").is_visible():
            count = await page.locator(".thought").count()
            await button(page, "Older").click()
            await expect(page.locator(".thought")).not_to_have_count(count)
        await expect(page.locator(".thought").last).to_contain_text("woken by RefundRequested")
        await expect(page.get_by_text("by Said")).to_have_count(90)
        await expect(page.locator(".thought:focus")).to_have_count(1)
        await page.goto(f"{url}#/spend?range=year")
        await expect(page.get_by_text("Nothing was spent")).to_be_visible()
        await page.get_by_label("Time").press("End")
        await expect(page.locator(".figures")).to_contain_text("7 → 1")
        await expect(page.locator(".chart h2")).to_have_text("Cost, in UTC")
        await expect(page.get_by_label("Measure")).to_have_value("dollars")
        await expect(page.locator("rect title")).to_contain_text(f"{long_ago():%Y-%m}, Clerk")


async def test_a_call_that_was_chosen_while_the_server_was_away_loads_when_it_is_back(page):
    async with served(Clerk(), model=ScriptedModel([LOOK_UP, YES])) as (runtime, url):
        await page.goto(f"{url}#/runs/{(await runtime.run(A17)).id}")
        await expect(page.locator("header")).to_contain_text("completed")
        await page.route("**/api/**", lambda route: route.abort())
        await page.locator(".row.model").first.click()
        await expect(page.locator(".detail")).to_contain_text("does not answer")
        await page.unroute("**/api/**")
        await expect(page.locator(".detail")).to_contain_text("Decide refunds")


async def test_a_ticked_run_that_a_filter_hides_can_still_be_unticked(page):
    async with served(Echo()) as (runtime, url):
        runs = [await runtime.run(Said(text=text)) for text in ("pear", "apple", "apple")]
        await page.goto(url)
        for run in runs:
            await page.get_by_label(f"Compare {run.id}").check()
        await page.get_by_label("Search runs").fill("apple")
        await expect(page.locator("tbody tr")).to_have_count(2)
        await button(page, f"ticked: {runs[0].id[:8]} ✕").click()
        await button(page, "Compare").click()
        await expect(page.get_by_text("neither made a call")).to_be_visible()
