import pytest
from playwright.async_api import expect

from tests.amplifier.helpers import LOOPBACK, NONSENSE, PROSE, opened, saying, thoughts
from tests.support.browser import client_of
from tests.support.shop import start

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.mark.slow
async def test_the_viewer_follows_thoughts_and_charts_scores_trust_and_directives(tmp_path, page):
    model = saying([MARKUP, *[NONSENSE] * 2, *PROSE])
    async with opened(tmp_path, model) as amplifier, amplifier.viewer(port=0) as url:
        await page.goto(url)
        await expect(page.get_by_text("Start with --supervise")).to_be_visible()

        await thoughts(amplifier, 3, "tides", supervise=True)
        await expect(page.get_by_role("log")).to_contain_text(MARKUP)
        await thoughts(amplifier, 4, "tides", supervise=True)
        await expect(page.get_by_role("log")).to_contain_text("trust 0.55")
        await expect(page.get_by_role("log").get_by_text("directive", exact=True)).to_have_count(2)
        for chart, lines in {"Scores": 5, "Trust": 1}.items():
            await expect(page.get_by_label(chart).locator("polyline")).to_have_count(lines)
            await expect(page.get_by_label(chart).locator(".mark")).to_have_count(2)
        await expect(page.locator("main img")).to_have_count(0)

        await page.get_by_role("link", name="Runs").click()
        await expect(page.get_by_role("cell", name="Supervisor").first).to_be_visible()


@pytest.mark.slow
async def test_the_command_serves_it_behind_the_uis_guard(tmp_path, provider):
    provider.replies += PROSE
    with start("amplifier", "--model", LOOPBACK, "--viewer", "-p", 0, cwd=tmp_path) as process:
        try:
            url = next(line.split()[1] for line in process.stdout if line.startswith("Viewer"))
            next(line for line in process.stdout if line.startswith("thought 1"))
            async with client_of(url) as client:
                shown = (await client.get("api/amplifier")).json()
                foreign = await client.get("api/amplifier", headers={"Host": "evil.example"})
        finally:
            process.kill()
    assert PROSE[0] in [entry["content"] for entry in shown["entries"]]
    assert foreign.status_code == 403
