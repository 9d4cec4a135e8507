"""Retrying runs in Chromium."""

import pytest
from playwright.async_api import expect

from tests.runtime.test_retry import AT_ONCE, HELLO, Payer, paying
from tests.support.browser import served
from tests.support.shop import Said

pytestmark = pytest.mark.slow


async def confirm_retry(page, button):
    await page.get_by_role("button", name=button, exact=True).click()
    await page.get_by_role("dialog").get_by_role("button", name="Retry").click()


async def test_one_run_is_retried_from_its_failure_or_from_an_earlier_call(page):
    payer, model = Payer(), paying()
    async with served(payer, model=model, limits=AT_ONCE) as (runtime, url):
        first, second = await runtime.run(HELLO), await runtime.run(HELLO)
        model.is_down = False
        await page.goto(f"{url}#/runs/{first.id}")
        await confirm_retry(page, "Retry")
        await expect(page.locator("header")).to_contain_text("completed")
        await expect(page.get_by_role("button", name="Retry")).to_have_count(0)

        await page.goto(f"{url}#/runs/{second.id}?call=execute.1")
        await expect(page.get_by_role("button", name="Retry from here")).to_be_visible()
        await confirm_retry(page, "Retry from here")
        await expect(page.get_by_role("article")).to_contain_text("Run refund again?")
        await page.get_by_role("button", name="No", exact=True).click()
        await expect(page.locator("header")).to_contain_text("completed")
    assert len(payer.paid) == 2


async def test_the_failed_runs_that_match_the_filters_are_retried(page):
    model = paying()
    async with served(Payer(), model=model, limits=AT_ONCE) as (runtime, url):
        for text in "a kettle", "a vase", "another kettle":
            await runtime.run(Said(text=text))
        model.is_down = False
        await page.goto(f"{url}#/runs?q=kettle")
        await page.get_by_role("button", name="Retry failed").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Retry 2 failed runs")
        await page.get_by_role("dialog").get_by_role("button", name="Retry").click()
        await expect(page.get_by_role("row").filter(has_text="completed")).to_have_count(2)
        await expect(page.get_by_role("button", name="Retry failed")).to_be_hidden()
        assert [run.status for run in await runtime.runs()] == ["completed", "failed", "completed"]
