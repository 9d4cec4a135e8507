"""The Studio, in Chromium, with bad files, slips and restarts."""

import asyncio
import itertools
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import expect

from ampere import Message, ModelError, Runtime
from ampere.models import ModelReply
from ampere_meditator.studio.routes import Studio
from tests.meditator.helpers import bursts, journal, lived, mind, thinking, written
from tests.support.browser import PHONE, button, faults_of_access, port_of
from tests.support.shop import ampere, until

pytestmark = pytest.mark.slow


@asynccontextmanager
async def studio(model=None, port=0, db="ampere.db"):
    options = {"model": model or thinking(), "vault": Path("memory"), "components": ()}
    async with Studio(Path(), db, dry_run=False, **options).serving(port, None) as url:
        yield url


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))


async def wake(page, name="mind.archml"):
    await button(row(page, name), "Wake…").click()
    await button(page, "Wake").click()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_each_bad_file_is_one_red_row_and_a_doubtful_one_carries_its_warning(page):
    written("<m-mind>\n<![CDTA[ x ]]></m-mind>", "slip.archml")
    Path("loop.archml").symlink_to("loop.archml")
    written('<m-mind name="bea"><![CDATA[I am <Bea>.]]></m-mind>', "right.archml")
    written('<m-mind name="cut">I am cut', "cut.archml")
    mind(attributes='pase="1s"')
    async with studio() as url:
        await page.goto(url)
        await expect(row(page, "slip.archml").locator(".bad")).to_contain_text("line 2")
        await expect(row(page, "loop.archml").locator(".bad")).to_contain_text("loop.archml")
        await expect(row(page, "right.archml")).to_contain_text("I am <Bea>.")
        await expect(row(page, "cut.archml").locator(".warn")).to_contain_text("cut.archml, line 1")
        await wake(page)
        await expect(row(page, "ada").locator(".warn")).to_contain_text("pase")
        await expect(page.get_by_role("log")).to_contain_text("Thought number 1")
        assert await faults_of_access(page) == []
    refused = ampere("meditator", "--dry-run", "-a", "slip.archml", cwd=".")
    assert "slip.archml, line 2" in refused.stderr and "Traceback" not in refused.stderr


async def test_a_file_whose_name_is_not_utf8_is_one_red_row(page):
    try:
        written("<m-mind>Hello.</m-mind>", os.fsdecode(b"caf\xe9.archml"))
    except (OSError, UnicodeError):
        pytest.skip("this file system has no such names")
    mind('<m-import src="cafe.archml"/>')
    async with studio() as url:
        await page.goto(url)
        await expect(page.locator("td .bad")).to_contain_text(["rename it", "did you mean caf"])


async def test_summaries_end_with_a_word_and_a_narrow_roster_keeps_its_words_whole(page):
    written(f"<m-mind>{'私は灯台の記録をつける。' * 30}</m-mind>", "light.archml")
    mind("Lighthouses " * 30)
    async with studio(thinking(lambda _: " Cormorants" * 20)) as url:
        await page.goto(url)
        await expect(row(page, "light.archml")).to_contain_text("私は灯台")
        await expect(row(page, "mind.archml")).to_contain_text("Lighthouses…")
        await wake(page)
        await page.get_by_label("Fold thoughts").check()
        await expect(page.get_by_role("log")).to_contain_text("Cormorants… #1")
        for width in 1090, 800, PHONE["width"]:
            await page.set_viewport_size(PHONE | {"width": width})
            for name in "ada", "Sleep":
                assert await button(page, name).evaluate("it => it.offsetHeight") < 30


async def test_enter_held_on_sleep_forces_nothing(page):
    may_end = asyncio.Event()

    async def burst(number):
        if number > 1:
            await may_end.wait()
        return " A thought."

    mind()
    async with studio(thinking(burst)) as url:
        await page.goto(url)
        await wake(page)
        await expect(page.get_by_role("log")).to_contain_text("A thought.")
        try:
            await button(page, "Sleep").press("Enter")
            await expect(button(page, "Force…")).to_be_focused()
            await page.keyboard.press("Enter")
            await expect(page.get_by_text("with no last thought")).to_be_focused()
            await page.keyboard.press("Enter")
        finally:
            may_end.set()
        await expect(row(page, "ada").locator(".badge")).to_have_text("asleep")


async def test_a_double_click_on_sleep_puts_a_society_to_sleep_as_it_said(page):
    members = '<m-mind name="ada">A.</m-mind><m-mind name="bob">B.</m-mind>'
    written(f'<m-society name="club">{members}</m-society>')
    async with studio(thinking(pause=0.1)) as url:
        await page.goto(url)
        await wake(page)
        await button(page, "Sleep all 2").first.dblclick(delay=100)
        await expect(page.get_by_text("asleep", exact=True)).to_have_count(2)
        await expect(page.get_by_text("crashed")).to_have_count(0)


async def test_the_dialog_says_whether_a_mind_remembers_and_whether_its_origin_is_used(page):
    await lived(mind(), thinking())
    async with studio() as url:
        await page.goto(url)
        await button(row(page, "mind.archml"), "Wake…").click()
        dialog = page.get_by_role("dialog")
        await expect(dialog).to_contain_text("ada will wake remembering")
        await expect(dialog).to_contain_text("it will not perceive this")
        assert await faults_of_access(page) == []
        await page.get_by_label("Dry run").check()
        await expect(dialog).to_contain_text("dry-ada will begin with no past")
        await expect(dialog).not_to_contain_text("it will not perceive this")


async def test_the_dialog_is_right_about_an_agent_a_mind_that_keeps_nothing_and_one_awake(page):
    task = "<m-objective>Count.</m-objective><m-context/>"
    await lived(written(f'<m-agent name="bob">{task}</m-agent>', "bob.archml"), thinking())
    await lived(mind('<m-memory persist="off"/>'), thinking())
    async with studio() as url:
        await page.goto(url)
        dialog = page.get_by_role("dialog")
        for name, said in ("bob", "will wake remembering"), ("ada", "will begin with no past"):
            await button(row(page, name), "Wake…").click()
            await expect(dialog).to_contain_text(f"{name} {said}")
            await button(page, "Close").click()
        await wake(page)
        await button(row(page, "mind.archml"), "Wake…").click()
        await expect(dialog).to_contain_text("ada is awake, and cannot be woken")


async def test_a_lost_press_is_reported_and_a_fresh_log_shows_no_mind_of_the_old(page):
    mind()
    async with studio() as url:
        await page.goto(url)
        await wake(page)
        await page.route("**/studio/*", lambda route: route.abort())
        await page.wait_for_event("requestfailed", lambda request: "roster" in request.url)
        await button(page, "Sleep").click()
        await expect(row(page, "ada")).to_contain_text("The server does not answer")
    await page.unroute_all()
    async with studio(port=port_of(url), db="fresh.db"):
        await expect(page.get_by_text("No one is awake")).to_be_visible()
        await expect(row(page, "mind.archml")).to_be_visible()
        await expect(page.get_by_label("Message")).to_have_count(0)


async def test_the_roster_follows_the_logs_spending_and_keeps_a_selection(page):
    class Priced:
        name = "ours/priced"

        async def complete(self, request, on_text):
            return ModelReply(Message("assistant", " A thought."), 9, 9, cost=1.0)

    file = mind()
    async with studio(Priced()) as url:
        await page.goto(url)
        await wake(page)
        await button(page, "Sleep").click()
        await expect(row(page, "ada").locator(".badge")).to_have_text("asleep")
        await row(page, "ada").get_by_text("100%").select_text()
        await lived(file, Priced())
        async with Runtime("ampere.db") as log:
            spent = sum(each.dollars for each in await log.spend())
        await expect(row(page, "ada")).to_contain_text(f"${spent:.2f}")
        assert await page.evaluate("String(getSelection())") == "100%"


async def test_after_a_restart_a_named_mind_is_listed_wakes_and_its_live_words_return(page):
    mind(attributes='pace="0.1s"')
    async with studio() as url:
        await page.goto(url)
        await button(row(page, "mind.archml"), "Wake…").click()
        await page.get_by_label("Name").fill("cy")
        await button(page, "Wake").click()
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await expect(page.get_by_role("log")).to_contain_text("Thought number 1")
        await page.get_by_label("Message").fill("Half a sent")
        heading = await page.locator("h1").element_handle()
    async with studio(thinking(lambda _: " Herons stand still. " * 5, pause=0.1), port_of(url)):
        await heading.wait_for_element_state("hidden")  # the page is drawn anew
        await wake(page, "cy")
        await expect(page.locator(".typing:visible")).to_contain_text("Herons")
        await expect(page.get_by_label("Message")).to_have_value("Half a sent")
    assert journal("cy").count("going to sleep now") == 2


async def test_a_selection_stays_a_failure_shows_and_an_unknown_cost_is_not_zero(page):
    mind(attributes='pace="0.05s"')
    failing, numbers = asyncio.Event(), itertools.count(1)

    class Unpriced:
        name = "ours/unpriced"

        async def complete(self, request, on_text):
            if failing.is_set():
                raise ModelError("the key was refused")
            words = f" Thought number {next(numbers)} is."
            return ModelReply(Message("assistant", words), 9, 9, cost=None)

    async with studio(Unpriced()) as url:
        await page.goto(url)
        await wake(page)
        # In its row, since the same words are first shown as they form.
        thoughts = page.get_by_role("log").locator(".thought", has_text="thinks")
        await thoughts.get_by_text("Thought number 1 is").select_text()
        await expect(page.get_by_role("log")).to_contain_text("Thought number 6")
        assert "Thought number 1" in await page.evaluate("String(getSelection())")
        await expect(row(page, "ada")).to_contain_text("unknown")
        failing.set()
        await expect(row(page, "ada")).to_contain_text(re.compile("failing.*the key was refused"))
        await expect(page.get_by_role("log")).to_contain_text("the key was refused")
        await expect(thoughts.filter(has_not_text="Thought number")).to_have_count(0)


async def test_a_long_stream_pages_back_to_its_first_thought(page):
    words = (f" Thought {number} is about {number * 7919}." for number in itertools.count(1))
    await lived(mind(), thinking(lambda _: next(words)), max_bursts=210)
    async with studio() as url:
        await page.goto(url)
        stream = page.get_by_role("log")
        await expect(stream).to_contain_text("Thought 210 is")
        await expect(stream).not_to_contain_text("Thought 1 is")
        await page.get_by_role("button", name="Older").click()
        await expect(stream).to_contain_text("Thought 1 is")


async def test_a_thought_at_the_edge_of_a_page_keeps_the_words_that_led_into_it(page):
    await lived(mind(), thinking())
    lines = [
        {"number": number, "burst": (number + 1) // 2, "time": "2026-01-02T03:04:05Z", "run": "r"}
        | (
            {"kind": "opener", "text": "I see"}
            if number % 2
            else {"kind": "thought", "text": " it"}
        )
        for number in range(1, 7)
    ]

    async def three_at_a_time(route):
        before = re.search(r"before=(\d+)", route.request.url)
        left = lines[: int(before[1]) - 1] if before else lines
        await route.fulfill(json={"lines": left[-3:], "more": len(left) > 3})

    await page.route("**/studio/journal*", three_at_a_time)
    async with studio() as url:
        await page.goto(url)
        await button(page, "Older").click()
        await expect(page.locator(".thought .prose").first).to_contain_text("I see it #2")


async def test_a_mind_wakes_again_as_it_was_woken_and_the_focus_stays_with_its_row(page):
    file = written('<m-mind name="ada">You talk with {{interlocutor}}.</m-mind>')
    await lived(file, thinking(), interlocutor="Grace")
    await lived(file, thinking(), name="bob")
    async with studio(model := thinking()) as url:
        await page.goto(url)
        await wake(page, "ada")
        await until(lambda: bursts(model))
        assert "You talk with Grace." in bursts(model)[0].instructions
        await wake(page, "bob")
        await button(row(page, "ada"), "Sleep").press("Enter")
        await expect(row(page, "ada").locator(".badge")).to_have_text("asleep")
        await expect(button(row(page, "bob"), "Sleep")).not_to_be_focused()
