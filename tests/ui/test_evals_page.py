"""The Evals page, in Chromium."""

import pytest
from playwright.async_api import expect

from ampere.cli.output.evaluation import show_evaluation
from ampere.evals import Case, evaluate
from tests.support.browser import faults_of_access, served
from tests.support.shop import Said, using

pytestmark = pytest.mark.slow


async def test_a_new_evaluation_appears_with_its_unknown_cost_and_its_whole_output(
    page, provider, tmp_path, capsys
):
    provider.replies.append({"content": "word " * 100 + "the very end"})
    async with served(db=tmp_path / "shop.db") as (_, url):
        await page.goto(f"{url}#/evals")
        await expect(page.get_by_text("No evaluations yet")).to_be_visible()
        options = {"model": "openai/unheard-of", "folder": tmp_path / "shop.db-evals"}
        report = await evaluate(using(), [Case(Said(text="hello"))], **options)
        await expect(page.locator("[data-label=Spent]")).to_have_text("unknown")
        show_evaluation(report)
        assert (
            "1 call of unknown cost" in (printed := capsys.readouterr().out) and "$" not in printed
        )
        await page.get_by_role("link", name=report.name).click()
        await page.locator("summary").click()
        await expect(page.get_by_text("the very end")).to_be_visible()
        assert await faults_of_access(page) == []
