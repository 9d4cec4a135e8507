"""An answer's citations, and the cache's share, in Chromium."""

from dataclasses import replace

import pytest
from playwright.async_api import expect

from ampere.plugins import FileRead
from ampere.testing import ScriptedModel
from tests.plugins.test_documents import guide, searching
from tests.support.browser import served
from tests.support.shop import Said
from tests.ui.test_ui import AS_SHOWN, NASTY


class Cached(ScriptedModel):
    async def complete(self, request, on_text):
        return replace(await super().complete(request, on_text), cached_tokens=750)


@pytest.mark.slow
async def test_a_citation_shows_its_passage_as_text_and_leads_to_its_search(page, tmp_path):
    (tmp_path / "leave.md").write_text(f"# Holidays\n\nEveryone has 25 days. {NASTY}")
    (tmp_path / "old.pdf").write_text("no PDF")
    model, grants = Cached(searching, tokens=(1000, 10)), {"documents": [FileRead(tmp_path)]}
    async with served(guide(tmp_path), model=model, grants=grants) as (runtime, url):
        run = await runtime.run(Said(text="holiday"))
        await page.goto(f"{url}#/runs/{run.id}")
        cited = page.locator("section").filter(has_text="Cited")
        await expect(cited).to_contain_text(f"[{run.citations[0].id}] leave.md · Holidays")
        await expect(cited).to_contain_text(AS_SHOWN)
        await expect(page.locator("main")).to_contain_text("75%")
        await cited.get_by_role("link").click()
        await expect(page.locator(".detail")).to_contain_text("Skipped old.pdf: it cannot be read")
        await expect(page.locator(".detail")).to_contain_text("Everyone has 25 days.")
        await page.goto(f"{url}#/spend")
        await expect(page.get_by_role("row").filter(has_text="Guide")).to_contain_text("75%")
