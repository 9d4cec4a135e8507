"""The dashboard and the copilot's inbox, in Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from ampere import Message
from ampere.models import ModelReply
from tests.gamebrain.helpers import chosen, engine, model, says, view
from tests.support.browser import faults_of_access

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
async def test_the_dashboard_follows_a_game_and_keeps_text_as_text(page, tmp_path):
    (state := tmp_path / "result").write_text('{"halted": "at dusk"}')
    async with engine(model=model(says("unit:0"), "?"), dashboard_game_state=state) as game:
        await page.goto(f"{game.url}dashboard")
        await expect(page.get_by_text("No decisions yet")).to_be_visible()
        await game.decide(view(base=MARKUP, trace={"traceparent": "t"}))
        row = page.get_by_role("row").filter(has_text=MARKUP)
        await expect(row).to_contain_text("SettlersDiggersmodel")
        await game.post("outcome", {"traceparent": "t", "event": "divergence"})
        await expect(row).to_contain_text("diverged")
        await game.decide(view(engine="chess", action_space=view()["action_space"][1:]))
        await expect(page.get_by_text("fallback", exact=True)).to_be_visible()
        await expect(page.get_by_text("at dusk")).to_be_visible()
        links = page.get_by_role("link", name="base.production")
        await links.first.click()
        await expect(page.get_by_text("Nothing is known of this engine.")).to_be_visible()
        await page.go_back()
        await links.last.click()
        await expect(page.get_by_text("No fact matched this decision.")).to_be_visible()
        await page.locator("a.id").click()
        await expect(page.get_by_text("gamebrain.Decider").first).to_be_visible()
        assert await page.locator("main img").count() == 0
        counts = {"decisions": 2, "by_brain": 1, "differed": 1, "degraded": 1, "diverged": 1}
        (surface,) = (await game.get("dashboard/api/evals"))["surfaces"]
        assert surface == counts | {"surface_id": "base.production", "applied": 0}


@pytest.mark.slow
async def test_a_person_changes_the_advice_in_the_inbox(page):
    async with engine(copilot=True) as game:
        asking = game.ask(view())
        await page.goto(f"{game.url}#/inbox")
        await expect(page.get_by_text("Diggers (advised)")).to_be_visible()
        await page.get_by_text("Granary").click()
        await page.get_by_role("button", name="Answer").click()
        assert chosen(await asking) == ["facility:3"]


@pytest.mark.slow
async def test_each_game_has_its_own_totals_and_every_decision_is_in_reach(page, db):
    async with engine(db) as first:
        for turn in range(1, 104):
            await first.decide(view(turn=turn))
        await first.decide(view(surface_id=None, native_choice="unit:9"))
    async with engine(db, model=model(says("unit:0"))) as game:
        await game.decide(view(turn=1))
        await page.goto(f"{game.url}dashboard")
        totals = page.locator("main .card").first
        await expect(totals).to_contain_text(re.compile("Brainmodel.*Decisions1.*Fallbacks0"))
        await expect(totals).to_contain_text("In all 2 games105 decisions, 1 fallback")
        assert (await game.get("coverage"))["decisions"] == 105

        games = page.get_by_label("Game", exact=True)
        await expect(games).to_contain_text(re.compile(r"game\d\d:\d\d:\d\d, 1 decision"))
        await games.select_option(first.brain.game_id)
        await expect(totals).to_contain_text(re.compile("Brainscripted.*Decisions104.*Fallbacks1"))
        assert await faults_of_access(page) == []
        rows = page.get_by_role("row").filter(has=page.locator("a[href^='#/game/']"))
        await page.get_by_role("button", name="Older").click()
        await expect(rows.last.get_by_role("cell").first).to_have_text("1")

        await page.get_by_label("Which").select_option("Fallbacks")
        await expect(rows).to_have_count(1)
        await expect(rows).to_contain_text("not offered")
        await rows.get_by_role("link", name="(no surface)").click()
        await expect(page.get_by_text("World view")).to_be_visible()
        assert await faults_of_access(page) == []

        await page.clock.set_fixed_time(datetime.now(UTC) + timedelta(days=2))
        await page.get_by_role("link", name="All decisions").click()
        await expect(games).to_have_value(first.brain.game_id)
        await expect(rows).to_have_count(1)
        await expect(rows).to_contain_text(re.compile(r", 20\d\d"))


@pytest.mark.slow
async def test_an_earlier_game_has_none_of_todays_state_and_a_lost_one_gives_way(page, db):
    (state := db.with_name("result")).write_text('{"halted": "at dusk"}')
    async with engine(db) as first:
        await first.decide(view())
    async with engine(db, dashboard_game_state=state) as game:
        await game.decide(view())
        await page.goto(f"{game.url}#/game?game=game-of-another-log&before=1")
        await expect(page.get_by_role("link", name="base.production")).to_be_visible()
        await expect(page.get_by_text("at dusk")).to_be_visible()
        await page.get_by_label("Game", exact=True).select_option(first.brain.game_id)
        await expect(page.locator(".figures")).to_contain_text(first.brain.game_id)
        await expect(page.get_by_text("at dusk")).to_have_count(0)


@pytest.mark.slow
async def test_the_fallback_of_an_unpriced_model_has_an_unknown_cost(page):
    class Unpriced:
        name = "ours/unpriced"

        async def complete(self, request, on_text):
            return ModelReply(Message("assistant", "?"), 9, 9, cost=None)

    async with engine(model=Unpriced()) as game:
        await game.decide(view())
        await page.goto(f"{game.url}dashboard")
        await expect(page.locator(".figures")).to_contain_text("Fallbacks1Costunknown")


@pytest.mark.slow
async def test_a_game_that_goes_on_waits_for_its_reader(page):
    async with engine() as game:
        for turn in range(1, 41):
            await game.decide(view(turn=turn, base=f"Base {turn}"))
        await page.goto(f"{game.url}dashboard")
        paused, totals = page.get_by_text("Paused while you read"), page.locator(".figures")

        async def waits_until(leaving, turn):
            await game.decide(view(turn=turn))
            await expect(paused).to_be_visible()
            await expect(totals).to_contain_text(f"Decisions{turn - 1}")
            await leaving()
            await expect(totals).to_contain_text(f"Decisions{turn}")
            await expect(paused).to_be_hidden()

        await page.get_by_text("Greens, Base 1", exact=True).scroll_into_view_if_needed()
        await waits_until(totals.scroll_into_view_if_needed, 41)
        # Found and selected in one step, since the rows may yet be drawn again.
        await page.evaluate("""getSelection().selectAllChildren(
          [...document.querySelectorAll("td")].find((it) => it.textContent === "Greens, Base 40")
        )""")
        await waits_until(page.locator("h1").click, 42)
        await page.get_by_label("Which").click()
        await waits_until(lambda: page.keyboard.press("Escape"), 43)
