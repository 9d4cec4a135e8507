"""The Chat page, in Chromium."""

import asyncio

import pytest
from playwright.async_api import expect

from ampere import Runtime
from ampere.testing import ScriptedModel
from tests.support.browser import button, client_of, served
from tests.support.chat_app import Model, Shop
from tests.support.shop import Echo

pytestmark = pytest.mark.slow

MARKDOWN = """## Your **kettle**

| Order | Price |
|---|---|
| `A17` | $80 |

3. [Track it](https://shop.example/a17)
4. [Run it](javascript:alert(1)) <img src=x onerror=alert(1)> <script>alert(1)</script>

![pixel](https://evil.example/?secret)

```html
<b>code</b>
```
"""


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


async def test_a_chat_shows_tools_takes_an_approval_and_survives_a_reload(page):
    async with served(agent := Shop(), model=Model()) as (runtime, url):
        await page.goto(url)
        await say(page, "look refund")
        await expect(page.locator(".use summary")).to_contain_text(["look_up", "refund"])
        await page.get_by_label("Message", exact=True).fill("half a thou")
        await page.reload()
        await expect(page.get_by_label("Message", exact=True)).to_have_value("half a thou")
        await page.get_by_role("button", name="Yes").click()
        await expect(page.locator(".markdown")).to_have_text("Done: paid 80")
        await expect(page.locator(".asked")).to_contain_text("Yes: approved by you")
        await say(page, "fail")
        await expect(page.locator(".reply span.error")).to_contain_text("postgres://internal")
        await page.get_by_role("button", name="New thread").click()
        await expect(page.locator(".turn")).to_have_count(0)
        await page.get_by_label("Thread").select_option(label="look refund")
        await expect(page.locator(".said")).to_have_text(["look refund", "fail"])
        await page.get_by_role("link", name="Trace").first.click()
        await page.wait_for_url(f"**/#/runs/{(await runtime.runs())[0].id}*")
    assert agent.paid == [80]


async def test_text_streams_and_a_reply_can_be_stopped(page):
    class Stalls(Model):
        async def complete(self, request, on_text):
            on_text("So *far*")
            await asyncio.Future()

    async with served(Shop(), model=Stalls()) as (_, url):
        await page.goto(url)
        await say(page, "hi")
        await expect(page.locator(".markdown em")).to_have_text("far")
        await page.reload()
        await expect(page.locator(".markdown em")).to_have_text("far")
        await page.get_by_role("button", name="Stop").click()
        await expect(page.locator(".reply .badge")).to_have_text("cancelled")


async def test_a_thread_follows_what_is_said_elsewhere_and_pages_back(page):
    async with served(Shop(), model=ScriptedModel(["ok"])) as (_, url), client_of(url) as client:
        await page.goto(f"{url}#/chat?thread=t")
        await say(page, "0")
        await expect(button(page, "Good")).to_be_visible()
        await page.route("**/api/chat?*", lambda route: route.abort())
        said = [str(number) for number in range(23)]  # more than a page
        for text in said[1:]:
            message = {"agent": "Shop", "thread": "t", "id": text, "text": text}
            (await client.post("api/chat", json=message)).raise_for_status()
        await page.unroute("**/api/chat?*")
        await expect(page.locator(".said")).to_have_text(said)
        await page.reload()
        await expect(page.locator(".said")).to_have_text(said[3:])
        await button(page, "Earlier messages").press("Enter")
        await expect(page.locator(".said")).to_have_text(said)
        await expect(page.locator(".scroller")).to_be_focused()


async def test_a_chat_says_when_no_process_would_reply(page, db):
    async with served(Shop(), db=db, model=Model(), execute=False) as (_, url):
        await page.goto(url)
        await say(page, "hi")
        notice = page.get_by_text("No process is executing Shop")
        await expect(notice).to_be_visible()
        async with Runtime(db, agents=[Shop()], model=Model()):
            await expect(page.locator(".markdown")).to_have_text("You said: hi")
            await expect(notice).to_be_hidden()


async def test_what_was_typed_about_one_reply_is_not_offered_for_another(page):
    async with served(Shop(), model=Model()) as (_, url):
        await page.goto(url)
        for count in 1, 2:
            await say(page, "hi")
            await expect(button(page, "Bad")).to_have_count(count)
        for index, kept in (0, ""), (1, ""), (0, "about 0"):
            await button(page, "Bad").nth(index).click()
            await expect(page.get_by_label("Why")).to_have_value(kept)
            await page.get_by_label("Why").fill(f"about {index}")
            await page.keyboard.press("Escape")
            await expect(page.locator("dialog")).to_have_count(0)


async def test_markdown_is_rendered_and_html_in_it_stays_text(page):
    async with served(Shop(), model=ScriptedModel([MARKDOWN])) as (_, url):
        await page.goto(url)
        await say(page, "<i>hi</i>")
        shown = page.locator(".markdown")
        await expect(shown.locator("pre")).to_have_text("<b>code</b>")
        await expect(shown.locator("h4 strong, td code")).to_have_text(["kettle", "A17"])
        await expect(shown.locator("ol[start='3']")).to_contain_text("<script>alert(1)</script>")
        await expect(shown.locator("a")).to_have_text(["Track it", "Image: pixel"])
        await expect(page.locator(".turn :is(img, script, b, i)")).to_have_count(0)


async def test_without_an_agent_to_talk_to_it_says_what_is_needed(page):
    async with served(Echo()) as (_, url):
        await page.goto(f"{url}#/chat")
        await expect(page.locator(".empty")).to_contain_text("takes UserMessage")
