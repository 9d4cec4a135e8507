"""Approvers, edited arguments, defaults, hooks and tenants in Chromium."""

import pytest
from playwright.async_api import expect

from ampere.surfaces import DateTimeField, Form, NumberField, SelectionField, ToggleField
from ampere.testing import ScriptedModel
from tests.propel.test_approvals import GRANTS, PAY, Payer
from tests.runtime.test_tenants import Desk, Wrote
from tests.support.browser import served
from tests.support.shop import Said, planning

pytestmark = pytest.mark.slow


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_an_approver_edits_a_wrapped_call_and_the_run_shows_who_and_what(page):
    class Wrapped(Payer):
        name = "Payer"

        async def around_tool(self, ctx, request, call):
            return f"{await call(request)}!"

    agent = Wrapped()
    async with served(agent, model=ScriptedModel([PAY, "ok"]), grants=GRANTS) as (runtime, url):
        run = await runtime.run(Said(text="pay"))
        await page.goto(f"{url}#/runs/{run.id}")
        await expect(page.get_by_role("article")).to_contain_text("Send money.")
        await page.get_by_text("Change the arguments").click()
        await page.get_by_label("Your name").fill("finance")
        for amount, why in ("fifty", "must be JSON"), ("5000", "only boss may approve"):
            await page.get_by_label("amount").fill(amount)
            await button(page, "Yes").click()
            await expect(page.get_by_role("alert")).to_contain_text(why)
        await page.get_by_label("amount").fill("50")
        await page.get_by_label("amount").press("Enter")
        assert await runtime.inbox()
        await button(page, "Yes").click()
        steps = page.get_by_role("option")
        await expect(steps.filter(has_text="yes, by finance")).to_be_visible()
        await expect(steps.filter(has_text="around_tool")).to_contain_text("changes it: sent!")
        await steps.filter(has_text='"amount": 50').click()
        await expect(page.locator(".detail")).to_contain_text("Before an approver changed them")
        await expect(button(page, "Fork from here")).to_be_visible()
    assert agent.paid == [("ann", 50)]


async def test_a_form_opens_with_its_defaults(page):
    defaults = {"seats": 2, "news": True, "plan": "paid", "when": "2030-01-02T09:30:00+00:00"}
    fields = [
        NumberField("seats", integer=True, default=2),
        ToggleField("news", required=False, default=True),
        SelectionField("plan", options=["free", "paid"], default="paid"),
        DateTimeField("when", default=defaults["when"]),
    ]

    async def ask(ctx):
        return (await ctx.ask_person(Form("Join", fields))).value

    async with served(planning(ask)) as (runtime, url):
        run = await runtime.run(Said(text=""))
        await page.goto(f"{url}#/inbox")
        await expect(page.get_by_label("seats")).to_have_value("2")
        await expect(page.get_by_label("paid")).to_be_checked()
        await page.get_by_label("news").uncheck()
        await button(page, "Answer").click()
        await expect(page.get_by_role("article")).to_contain_text("Answered by you")
        assert (await runtime.wait(run.id)).output == str(defaults | {"news": False})


async def test_runs_memory_and_spend_filter_by_tenant(page):
    async with served(Desk(), model=ScriptedModel(["ok"], tokens=(10, 1))) as (runtime, url):
        for shop, text in ("acme", "one"), ("acme", "two"), ("zeta", "three"):
            await runtime.run(Wrote(shop=shop, text=text))
        for name, rows in ("runs", 3), ("memory", 3), ("spend?by=tenant", 2):
            await page.goto(f"{url}#/{name}")
            await expect(page.locator("tbody tr")).to_have_count(rows)
            await page.get_by_label("Tenant", exact=True).fill("zeta")
            await expect(page.locator("tbody tr")).to_have_count(1)
            await expect(page.locator("tbody tr")).to_contain_text("zeta")
