"""axe-core on the shell's pages, on a desktop and a phone. Other tests add the remaining pages."""

import pytest
from playwright.async_api import expect

from ampere.config import Budget, Config
from tests.support.browser import PHONE, faults_of_access, served
from tests.support.chat_app import Model, Shop

pytestmark = pytest.mark.slow


async def test_every_page_is_accessible_and_fits_a_phone(page):
    config = Config(budgets=[Budget(calls=50, per="day")])
    async with served(Shop(), model=Model(), config=config) as (runtime, url):
        await page.goto(url)
        await page.get_by_label("Message", exact=True).fill("look refund")
        await page.keyboard.press("Enter")
        await page.get_by_role("button", name="Yes").click()
        await expect(page.get_by_role("button", name="Good")).to_be_visible()
        found = {"chat": await faults_of_access(page)}
        (run,) = await runtime.runs()
        places = [await link.get_attribute("href") for link in await page.locator("nav a").all()]
        places += [f"#/runs/{run.id}", f"#/runs/{run.id}?call=plan.1", "#/nowhere"]
        for place in places[1:]:
            await page.goto(url + place)
            await page.reload()
            await expect(page.locator("main .card:visible").first).to_be_visible()
            found[place] = await faults_of_access(page)
        assert len(found) == 13
        assert {place: faults for place, faults in found.items() if faults} == {}

        await page.set_viewport_size(PHONE)
        await page.goto(f"{url}#/evals")
        await expect(page.locator("nav [aria-current]")).to_be_in_viewport(ratio=1)


async def test_the_audit_finds_what_is_wrong(page):
    async with served() as (_, url):
        await page.goto(url)
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await page.evaluate(
            "document.querySelector('main').appendChild(document.createElement('button'))"
            ".style.width = '500px'"
        )
        kinds = {fault.partition(":")[0] for fault in await faults_of_access(page)}
    assert kinds == {"button-name", "off the screen"}
