"""The UI in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect
from starlette.routing import Mount

from ampere import Agent, Context, Event, Lesson, Runtime, tool
from ampere.config import Budget, Config, ModelInfo
from ampere.surfaces import (
    Card,
    Choice,
    Confirmation,
    DateTimeField,
    Form,
    NumberField,
    Option,
    SecretField,
    SelectionField,
    Slot,
    TextField,
    ToggleField,
)
from ampere.testing import ScriptedModel, ToolCall
from ampere.ui import Page, create_app, serve
from tests.support.browser import served, ui_process
from tests.support.provider import Pieces
from tests.support.shop import A17, LOOK_UP, ROOT, YES, Clerk, Echo, Said, planning, stored_bytes

NASTY = '<img src=x onerror="window.broken=1"><script>window.broken=1</script>\x1b[2J\u202e'
AS_SHOWN = NASTY.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


def row(page, text):
    return page.get_by_role("option").filter(has_text=text).first


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@pytest.mark.slow
async def test_a_run_is_started_watched_approved_forked_and_compared(page, db):
    async with Runtime(db) as runtime:
        await runtime.grant("Clerk", "native_action:refund")
    with ui_process(ROOT / "examples/support_desk.py", cwd=db.parent) as (_, url):
        await page.goto(url)
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await button(page, "New run").click()
        await page.get_by_label("Event", exact=True).select_option("Ticket")
        assert '"urgency": "low"' in await page.get_by_label("Its fields").input_value()
        await page.get_by_label("Its fields").fill('{"order": "A17", "urgency": "dire"}')
        await button(page, "Publish").click()
        await expect(page.get_by_role("alert")).to_contain_text("not a valid Ticket: urgency")
        await page.get_by_label("Its fields").fill('{"order": "A17", "urgency": "low"}')
        await button(page, "Publish").click()

        await expect(page.locator("header")).to_contain_text("waiting")
        await expect(page.get_by_role("article")).to_contain_text("orderA17dollars140")
        await button(page, "Yes").click()
        await expect(row(page, "paid $140.00")).to_be_visible()
        await expect(page.locator("header")).to_contain_text("completed")
        await expect(page.locator(".detail")).to_contain_text(re.compile("Writer .{8} completed"))
        assert await page.locator(".row.phase b").all_inner_texts() == [
            *("perceive", "recall", "observe", "plan", "execute", "learn")
        ]

        await row(page, "paid $140.00").click()
        await button(page, "Fork from here").click()
        await page.get_by_label("Replace this step").fill("the bank is closed")
        await page.get_by_role("dialog").get_by_role("button", name="Fork").click()
        await expect(page.locator("header")).to_contain_text("completedfork")
        await expect(page.locator(".inherited").filter(has_text="kettle")).to_have_count(1)
        await page.get_by_role("link", name="compare").click()
        output = page.locator("tr.differs").filter(has_text="Output")
        await expect(output).to_contain_text(
            re.compile('"refunded": true.*"refunded": false', re.S)
        )


@pytest.mark.slow
async def test_a_log_that_another_process_writes_is_followed_and_answered(page, db):
    agent = planning(lambda ctx: ctx.ask_person(Confirmation("Go on?")))
    async with Runtime(db, agents=[agent]) as runtime:
        with ui_process(cwd=db.parent) as (_, url):
            await page.goto(url)
            await expect(page.get_by_text("No runs yet")).to_be_visible()
            run = await runtime.run(Said(text="hello"))
            await expect(page.locator("tbody tr")).to_contain_text("waiting")
            await page.get_by_role("link", name="Planner").click()
            await button(page, "Fork").click()
            await expect(page.get_by_role("dialog")).to_contain_text("ampere ui APP")
            await button(page, "Close").click()
            await page.get_by_label("Reason").fill("too dear")
            await page.keyboard.press("Enter")  # which must not press the first button
            await button(page, "No").click()
            await expect(page.locator("header")).to_contain_text("completed")
        assert "value=False, text='too dear'" in (await runtime.get(run.id)).output


@pytest.mark.slow
async def test_tokens_show_as_they_come_even_if_the_page_opens_late(page, provider):
    class Chat(Agent[Said, str]): ...

    provider.replies.append(Pieces(["Once upon", " a time"]))
    async with served(Chat(), model="openai/gpt-6-luna") as (runtime, url):
        stream = runtime.stream(Said(text="hello"))
        run = await anext(stream)
        while "time" not in getattr(await anext(stream), "text", ""):
            pass
        await page.goto(f"{url}#/thoughts")
        await expect(page.locator(".typing")).to_contain_text("Once upon a time")
        await page.goto(f"{url}#/runs/{run.id}")
        await expect(page.locator(".detail .typing")).to_have_text("Once upon a time")
        await button(page, "Cancel").click()
        await button(page, "Cancel the run").click()
        await expect(row(page, "Once upon a time (incomplete")).to_be_visible()
        await stream.aclose()


@pytest.mark.slow
async def test_a_call_shows_its_prompt_its_route_and_what_was_withheld_and_recalled(page):
    async with served(Clerk(), model=ScriptedModel([LOOK_UP, YES])) as (runtime, url):
        first, second = await runtime.run(A17), await runtime.run(A17)
        await page.goto(f"{url}#/runs/{second.id}?call=execute.2")
        detail = page.locator(".detail")
        await expect(detail).to_contain_text("Why this modeldefault")
        await expect(detail).to_contain_text("refund needs native_action:refund, which is not")
        setup, messages = (await runtime.trace(second.id)).prompt("execute.2")
        assert await detail.locator(".message pre").all_inner_texts() == [
            *(setup.instructions, messages[0].text, 'look_up {"order": "A17"}', "A17 is a kettle")
        ]
        await button(page, "Grant").click()
        await page.get_by_role("dialog").get_by_role("button", name="Grant").click()
        await expect(page.get_by_role("dialog")).to_have_count(0)

        await page.keyboard.press("Escape")
        await detail.get_by_role("link", name="provenance").click()
        await expect(page.locator("main")).to_contain_text(re.compile(f"Recalled by.*{second.id}"))
        await page.get_by_role("link", name="result").first.click()
        await expect(page.locator("header")).to_contain_text(first.id)
        await expect(page.get_by_role("option", selected=True)).to_contain_text("A17 is a kettle")

        await page.get_by_role("link", name="Grants").click()
        await expect(page.locator("tbody tr")).to_contain_text("native_action:refundgranted")


@pytest.mark.slow
async def test_a_key_works_from_the_moment_that_a_dialog_closes(page):
    async with served() as (_, url):
        await page.goto(url)
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await page.keyboard.press("?")
        await page.get_by_role("dialog").evaluate("""(box) => {
          box.close();
          document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "2", bubbles: true }));
        }""")
        await expect(page).to_have_url(re.compile("#/inbox"))


@pytest.mark.slow
async def test_the_keyboard_finds_a_run_and_steps_through_it_and_the_address_keeps_up(page):
    async with served(Clerk(), Echo(), model=ScriptedModel([LOOK_UP, YES])) as (runtime, url):
        run = await runtime.run(A17)
        await runtime.run(Said(text="hello"))
        events = [record.type async for record in runtime.events(run=run.id)]
        await page.goto(url)
        await expect(page.locator("tbody tr")).to_have_count(2)
        await page.keyboard.type("/a17")
        await expect(page.locator("tbody tr")).to_have_count(1)
        for key in ("Escape", "j", "Enter"):
            await page.keyboard.press(key)
        await expect(page.locator("output")).to_have_text(f"{len(events)} events")
        step = events.index("ampere.ToolCalled") + 1
        await page.keyboard.type("[" * (len(events) - step))
        await expect(page).to_have_url(re.compile(f"step={step}&"))
        await page.reload()
        await expect(page.locator(".detail")).to_contain_text("It has not finished.")
        await expect(page.locator("header")).to_contain_text("running")
        await page.keyboard.press("]")
        await expect(page.locator(".detail")).to_contain_text("A17 is a kettle")

        background = "getComputedStyle(document.body).backgroundColor"
        light = await page.evaluate(background)
        await page.keyboard.press("t")
        await page.reload()
        await expect(page.locator("output")).to_be_visible()
        assert await page.evaluate(background) != light


@pytest.mark.slow
async def test_all_four_surfaces_are_answered(page, db):
    fields = [
        TextField("name", pattern="[A-Z].*"),
        NumberField("age", integer=True),
        ToggleField("terms"),
        DateTimeField("start"),
        SelectionField("teams", options=["red", "blue", "green"], max=2),
        SelectionField("desk", options=["window"], required=False),
        SecretField("password"),
    ]
    surfaces = [
        Confirmation("Sure?", severity="destructive"),
        Choice("Which?", ["a", Option("other", "Something else", needs_text=True)]),
        Form("Who?", fields),
        Card("Pack", [Slot("image", "http://127.0.0.1:9/a.png")], ["send", "hold"]),
        Confirmation("Ignore me"),
    ]
    answers = []

    async def ask(ctx):
        answers[:] = await ctx.parallel(*map(ctx.ask_person, surfaces))

    async with served(planning(ask), db=db) as (runtime, url):
        await page.goto(f"{url}#/inbox")
        await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        run = await runtime.run(Said(text="hello"))
        form, choice = page.get_by_label("Who?"), page.get_by_label("Which?")
        typed = {"name": "ada", "age": "36", "start": "2030-01-02T03:04", "password": "hunter2!"}
        for label, text in typed.items():
            await form.get_by_label(re.compile(f"^{label}")).fill(text)
        for label in ("terms", "red", "green"):
            await form.get_by_label(label, exact=True).check()
        await expect(page.get_by_label("Pack").locator("img")).to_have_count(0)
        await button(page.get_by_label("Sure?"), "Yes").click()
        await button(page, "hold").click()
        await button(page.get_by_label("Ignore me"), "Dismiss").click()
        await choice.get_by_role("radio", name="Something else").check()
        await button(choice, "Answer").click()
        await expect(choice.get_by_role("alert")).to_contain_text("needs some text")
        await choice.get_by_role("textbox").fill("a slate")
        await button(choice, "Answer").click()
        await button(form, "Answer").click()
        await expect(form.get_by_role("alert")).to_contain_text("Nothing was sent")
        await form.get_by_label(re.compile("^name")).fill("Ada")
        await button(form, "Answer").click()
        await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        assert (await runtime.wait(run.id)).status == "completed"
    sure, which, who, pack, ignored = answers
    assert (sure.value, which.value, which.text, pack.value) == (True, "other", "a slate", "hold")
    assert ignored.status == "dismissed" and b"hunter2!" not in stored_bytes(db)
    assert who.value | {"password": ""} == {
        "name": "Ada",
        "age": 36,
        "terms": True,
        "start": "2030-01-02T03:04:00+00:00",
        "teams": ["red", "green"],
        "desk": None,
        "password": "",
    }


@pytest.mark.slow
async def test_markup_and_escapes_show_as_text_on_every_page(page):
    class Nasty(Agent[Said, str]):
        name = "<b>Nasty</b>"

        def key(self, trigger):
            return NASTY

        @tool(read_only=True)
        def read(self, what: str) -> str:
            return NASTY

        async def learn(self, ctx, outcome):
            await ctx.ask_person(Card(NASTY, [Slot("image", "javascript:window.broken=1")]))

    model = ScriptedModel([ToolCall("read", {"what": NASTY}), NASTY], name=Nasty.name)
    async with served(Nasty(), model=model) as (runtime, url):
        run = (await runtime.run(Said(text=NASTY))).id
        entry = await runtime.memory.add(Nasty.name, Lesson(NASTY, NASTY, scope="agent"))
        await runtime.grant(NASTY, "native_action:x")
        places = ["runs", "inbox", "thoughts", "memory", f"memory/{entry}", "grants"]
        places += [f"compare/{run}/{run}", f"runs/{run}"]
        places += [f"runs/{run}?call={call}" for call in ("execute.1", "execute.2")]
        texts = dict.fromkeys(places, AS_SHOWN) | dict.fromkeys(["graph", "spend"], Nasty.name)
        for place, text in texts.items():
            await page.goto("about:blank")
            await page.goto(f"{url}#/{place}")
            await expect(page.locator("main")).to_contain_text(text)
            await expect(page.locator("main :is(img, script, [href^=javascript])")).to_have_count(0)
            assert await page.evaluate("window.broken") is None


@pytest.mark.slow
async def test_a_large_result_and_a_long_number_are_shown_whole(page):
    class Reader(Agent[Said, str]):
        @tool(read_only=True)
        def read(self) -> dict:
            return {"id": 2**63 - 1, "text": "word " * 20_000 + "the end"}

    async with served(Reader(), model=ScriptedModel([ToolCall("read"), "ok"])) as (runtime, url):
        run = await runtime.run(Said(text="hello"))
        await page.goto(f"{url}#/runs/{run.id}?call=execute.1")
        await page.get_by_role("button", name="Show all").click()
        await expect(page.locator(".detail")).to_contain_text("word the end")
        await expect(page.locator("pre:focus")).to_contain_text("word the end")
        await expect(page.locator(".detail")).to_contain_text(str(2**63 - 1))


@pytest.mark.slow
async def test_parallel_calls_keep_their_own_children_and_compare_alike_with_a_fork(page):
    class Nested(Agent[Said, str]):
        @tool(read_only=True)
        async def outer(self, ctx: Context) -> str:
            return await ctx.use("leaf", name="child")

        @tool(read_only=True)
        async def leaf(self, name: str) -> str:
            return name

    model = ScriptedModel([[ToolCall("outer"), ToolCall("leaf", {"name": "sibling"})], "ok"])
    async with served(Nested(), model=model) as (runtime, url):
        run = await runtime.run(Said(text="hello"))
        fork = await runtime.fork(run.id, "execute.1-1.1")
        await page.goto(f"{url}#/runs/{run.id}")
        await expect(page.locator(".row.tool")).to_contain_text(["outer", "child", "sibling"])
        await page.goto(f"{url}#/compare/{run.id}/{fork.id}")
        await expect(page.get_by_text("the same decisions")).to_be_visible()


@pytest.mark.slow
async def test_a_run_says_when_no_process_has_it_and_a_tab_drops_what_is_forgotten(page, db):
    agent = planning(lambda ctx: asyncio.Future(), key=lambda *_: "ada")
    async with Runtime(db, agents=[agent]) as runtime:
        run = await anext(runtime.stream(Said(text="marmalade")))
    async with served(db=db) as (runtime, url):
        await page.goto(f"{url}#/runs/{run.id}")
        await expect(page.get_by_text("No process is executing this run")).to_be_visible()
        await expect(page.locator("main")).to_contain_text("marmalade")
        await runtime.forget("ada")
        await expect(page.locator(".figures")).to_contain_text("Costerased")
        await expect(page.locator("main")).not_to_contain_text("marmalade")


@pytest.mark.slow
async def test_a_click_lands_though_the_list_changes_under_it(page):
    async with served(Clerk(), Echo(), model=ScriptedModel([YES])) as (runtime, url):
        run = await runtime.run(A17)
        await page.goto(f"{url}#/runs?agent=Clerk")
        await page.locator("a.whole").hover()
        await page.mouse.down()
        async with page.expect_response(re.compile("api/runs")):
            await runtime.run(Said(text="hello"))
        await page.wait_for_timeout(200)
        await page.mouse.up()
        await expect(page).to_have_url(re.compile(run.id))


@pytest.mark.slow
async def test_a_long_run_draws_only_the_rows_in_sight(page):
    clerk = type("Clerk", (Clerk,), {"max_steps": 301})()
    async with served(clerk, model=ScriptedModel([LOOK_UP] * 300 + [YES])) as (runtime, url):
        await page.goto(f"{url}#/runs/{(await runtime.run(A17)).id}")
        await page.get_by_role("listbox").press("End")
        await expect(page.get_by_role("option", selected=True)).to_have_text("completed")
        await expect(page.get_by_role("option", selected=True)).to_be_in_viewport()
        assert await page.get_by_role("option").count() < 60


@pytest.mark.slow
async def test_the_graph_the_chart_and_the_budgets_follow_the_log(page):
    class Answered(Event):
        text: str

    class Ping(Agent[Said, Answered]): ...

    class Pong(Agent[Answered, Said]): ...

    prices = {"scripted": ModelInfo(input_price=1e6, output_price=0)}
    config = Config(models=prices, budgets=[Budget(calls=3, per="ever")])
    model = ScriptedModel(['{"text": "again"}'], tokens=(2, 1))
    async with served(Ping(), Pong(), model=model, config=config) as (runtime, url):
        await page.goto(f"{url}#/graph")
        await expect(page.get_by_text("Nobody has been woken yet")).to_be_visible()
        await runtime.publish(Said(text="hello"))
        await expect(page.locator("svg a.agent")).to_have_text(
            ["PingPing2 runs", "PongPong2 runs, 1 failed"]
        )
        await expect(page.locator("svg .edge")).to_have_count(4)
        await page.locator("svg a.event").last.click()
        await expect(page.locator("a.whole")).to_have_text(["Pong", "Pong"])
        await page.get_by_role("link", name="Spend").click()
        await expect(page.locator(".figures")).to_contain_text("Cost$6.00")
        await expect(page.locator("rect title").last).to_contain_text("Pong: $2.00")
        await expect(page.locator("tr").last).to_contain_text("100%")


@pytest.mark.slow
async def test_a_memory_is_corrected_and_retracted(page):
    async with served() as (runtime, url):
        await runtime.memory.add("Clerk", Lesson("a kettle", "refund it"))
        await page.goto(f"{url}#/memory?q=kettles")
        await page.get_by_role("link", name="refund it").click()
        await button(page, "Correct").click()
        await page.get_by_label("What it should say").fill("mend it")
        await button(page.get_by_role("dialog"), "Correct").click()
        await expect(page.locator("main")).to_contain_text("Corrects")
        assert [memory.lesson for memory in await runtime.memory.search("kettle")] == ["mend it"]
        await button(page, "Retract").click()
        await button(page.get_by_role("dialog"), "Retract").click()
        await expect(page.locator("main .badge")).to_have_text("retracted")


@pytest.mark.slow
async def test_a_page_says_what_is_wrong_and_recovers_when_its_server_returns(page):
    async with Runtime(":memory:", agents=[Echo()]) as runtime:
        async with serve(runtime, port=0) as url:
            for place, text in (("runs/zzz", "There is no run 'zzz'"), ("zzz", "no page named")):
                await page.goto(f"{url}#/{place}")
                await expect(page.get_by_role("alert")).to_contain_text(text)
            await page.goto(f"{url}#/thoughts")
            await expect(page.get_by_text("All is quiet")).to_be_visible()
        await expect(page.get_by_role("alert")).to_contain_text("Is it still running?")
        await runtime.run(Said(text="hello"))
        async with serve(runtime, port=int(url.strip("/").rpartition(":")[2])):
            await expect(page.get_by_role("log")).to_contain_text("woken by Said")
            await expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.slow
async def test_a_page_keeps_what_it_shows_while_its_server_is_away_and_says_so_once(page):
    async with Runtime(":memory:", agents=[Echo()]) as runtime:
        await runtime.run(Said(text="hello"))
        async with serve(runtime, port=0) as url:
            await page.goto(f"{url}#/thoughts")
            await expect(page.get_by_role("log")).to_contain_text("woken by Said")
        for _ in range(2):  # by the second, the first has been drawn
            await page.wait_for_event("requestfailed", lambda request: "api/runs" in request.url)
        await expect(page.get_by_text("Is it still running?")).to_have_count(1)
        await expect(page.get_by_role("log")).to_contain_text("woken by Said")


@pytest.mark.slow
async def test_the_manuals_page_joins_the_shell_where_it_is_mounted_behind_a_token(page, tmp_path):
    (script,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs/ui.md").read_text(), re.DOTALL)
    (tmp_path / "page.js").write_text(script)
    token = "a-token-of-some-length"
    async with Runtime(":memory:", agents=[Echo()]) as runtime:
        app = create_app(runtime, pages=[Page("latest", "Latest", tmp_path)], token=token)
        async with serve(runtime, port=0, routes=[Mount("/deep/inside", app)]) as url:
            assert (await page.goto(f"{url}deep/inside/")).status == 401
            await page.goto(f"{url}deep/inside?token={token}")
            await expect(page.locator("nav [aria-current]")).to_have_text("Latest")
            await runtime.run(Said(text="hello"))
            await expect(page.locator("tbody tr")).to_contain_text("hello")
            assert token not in page.url
