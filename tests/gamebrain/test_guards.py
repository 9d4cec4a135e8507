"""Fog, fairness, guards and directives."""

import json

import pytest

from ampere.testing import ScriptedModel
from tests.gamebrain.helpers import engine, hurry, model, says, view
from tests.support.shop import stored_bytes

POLICIES = """
engine = "thinker"
owner = "The quartermaster"

[[policies]]
id = "policy:garrison"
effect = "deny"
over = "bases"
where = { frontier = true }
field = "guards"
comparator = "at_least"
target = 1
why = "Raiders come at night."

[[policies]]
id = "policy:savings"
effect = "warn"
over = "metrics"
field = "energy_reserves"
comparator = "at_least"
target = 70
why = "For a rainy day."
"""
SAVE = {"id": "save", "intent": "Save up.", "metric": "energy_reserves", "comparator": "at_least"}
SAVE |= {"target": 80}


@pytest.fixture
def doctrine(tmp_path):
    (tmp_path / "ours.toml").write_text(POLICIES)
    return [tmp_path / "ours.toml"]


def plan_of(tmp_path, *directives):
    (tmp_path / "plan.json").write_text(json.dumps({"directives": directives}))
    return tmp_path / "plan.json"


@pytest.mark.parametrize(
    ("contacts", "odd", "kept", "enforced"),
    [
        (["Reds"], [], ["public", "met"], True),
        ([], [], ["public"], True),
        (None, [], ["public", "met", "SECRET"], False),
        (["Reds"], [{"news": "SECRET", "parties": "Reds"}], ["public", "met"], False),
    ],
)
async def test_news_of_unmet_factions_reaches_neither_brain_nor_log(
    contacts, odd, kept, enforced, db
):
    deltas = [
        {"news": "public"},
        {"news": "met", "parties": ["Greens", "Reds"]},
        {"news": "SECRET", "parties": ["Reds", "Blues"]},
        *odd,
    ]
    async with engine(db, model=(brain := model(says("unit:0")))) as game:
        await game.decide(view(contacts=contacts, deltas=deltas))
        record, seen = await game.last()
    assert [delta["news"] for delta in seen["deltas"]] == kept
    assert (record["redacted_deltas"], record["fog_enforced"]) == (
        len(deltas) - len(kept),
        enforced,
    )
    assert ("SECRET" in brain.requests[0].messages[0].text) == ("SECRET" in kept)
    assert (b"SECRET" in stored_bytes(db)) == ("SECRET" in kept)


@pytest.mark.parametrize(
    ("difficulty", "count", "some"),
    [
        ("citizen", 10, {"combat_modifiers": "other", "colony_pod_disband": None}),
        ("talent", 11, {"tech_cost_factor": "other", "content_pop": "other"}),
        ("librarian", 8, {"tech_cost_factor": None, "content_pop": None, "global_warming": "self"}),
        ("transcend", 12, {"tech_cost_factor": "self", "global_warming": None}),
        ("hard", 0, {}),
    ],
)
async def test_the_ledger_is_derived_from_slot_and_difficulty(difficulty, count, some):
    async with engine() as game:
        await game.decide(view(fairness={"slot": "human", "difficulty": difficulty}))
        assert (await game.get("coverage"))["fair_play"]
        await game.decide(view(fairness={"slot": "ai", "difficulty": difficulty, "handicaps": []}))
        ledger = {it["id"]: it["favours"] for it in (await game.last())[1]["fairness"]["handicaps"]}
        covered = await game.get("coverage")
    assert len(ledger) == count and {name: ledger.get(name) for name in some} == some
    assert covered["handicaps"] == sorted(ledger) and covered["fair_play"] == (not count)
    assert "tech_cost_factor" not in covered["structural_handicaps"]


@pytest.mark.parametrize(("guard", "played"), [(True, "hurry:none"), (False, "hurry:now")])
async def test_the_state_guard_strips_what_cannot_be_paid_for(guard, played):
    async with engine(model=model(says("hurry:now"), says("hurry:none")), guard=guard) as game:
        assert await game.decide(hurry(metrics={"energy_reserves": 39})) == [played]
        used = (await game.last())[0]["knowledge"]
        assert (used["stripped"], used["hank_absent"]) == (["hurry:now"] * guard, not guard)
        assert used["hank_verdict"] == ("deny" if guard else None)
        for metrics in {"energy_reserves": 40}, None:
            assert await game.decide(hurry(metrics=metrics)) == ["hurry:now"]


async def test_with_guards_off_the_scripted_brain_keeps_the_native_choice():
    async with engine(guard=False) as game:
        broke = hurry(native_choice="hurry:now", metrics={"energy_reserves": 0})
        assert await game.decide(broke) == ["hurry:now"]


async def test_choices_are_paid_for_one_after_another():
    options = [{"id": id, "action": id, "effects": {"energy_reserves": -60}} for id in "ab"]
    async with engine(model=model(says("a", "b"))) as game:
        assert await game.decide(view(action_space=options)) == ["a"]


async def test_a_persons_choice_passes_the_same_guards():
    async with engine(copilot=True, repair_attempts=0) as game:
        asking = game.ask(hurry(metrics={"energy_reserves": 1}))
        await game.brain.runtime.answer((await game.question()).id, "hurry:now")
        orders = await asking
    assert orders["degraded"] and orders["choices"][0]["action_id"] == "hurry:none"


@pytest.mark.parametrize(
    ("cited", "advice"), [(["lore:1"], []), (["lore:2"], ["never offered"]), ([], ["nothing was"])]
)
async def test_the_citation_guard_only_advises(cited, advice):
    async with engine(model=model(says("unit:0", cited=cited))) as game:
        assert await game.decide(view(grounding=["lore:1 Settle early."])) == ["unit:0"]
        used = (await game.last())[0]["knowledge"]
    assert all(part in said for part, said in zip(advice, used["advisories"], strict=True))
    assert used["quipu_cited"] == ["lore:1"] * (not advice)


@pytest.mark.parametrize(
    ("effect", "verdict", "degraded"),
    [
        ({"on": "bases", "id": 1, "add": {"guards": -1}}, "deny", False),
        ({"on": "bases", "id": 9, "set": {"frontier": True, "guards": 0}}, "deny", False),
        ({"on": "bases", "id": 2, "add": {"guards": -1}}, "allow", False),  # broken already
        ({"on": "bases", "id": 3, "add": {"guards": -1}}, "allow", False),  # not on the frontier
        ({"on": "bases", "id": 1, "remove": True}, "allow", False),
        ({"teleport": "everyone"}, "allow", True),
    ],
)
async def test_the_board_guard_strips_only_what_newly_breaks_a_policy(
    effect, verdict, degraded, doctrine
):
    bases = [{"id": n, "frontier": n < 3, "guards": n % 2} for n in (1, 2, 3)]
    options = [
        {"id": "stay", "action": "Stay"},
        {"id": "go", "action": "Go", "board_effects": [effect]},
    ]
    async with engine(model=model(says("go"), says("stay")), doctrine=doctrine) as game:
        for _ in range(2):  # nothing of the first is left on the board
            played = await game.decide(view(bases=bases, action_space=options))
            used = (await game.last())[0]["knowledge"]
            assert played == ["stay" if verdict == "deny" else "go"]
            assert (used["hank_verdict"], used["hank_degraded"]) == (verdict, degraded)
    assert ("The quartermaster, ours.toml" in "".join(used["advisories"])) == (verdict == "deny")


async def test_a_warning_and_a_broken_directive_advise_and_strip_nothing(doctrine, tmp_path):
    brain = model(says("hurry:now", overrode=["save", "made-up"]))
    async with engine(model=brain, doctrine=doctrine, plan=plan_of(tmp_path, SAVE)) as game:
        assert await game.decide(hurry()) == ["hurry:now"]
        record, seen = await game.last()
    warning, against = record["knowledge"]["advisories"]
    assert "policy:savings" in warning and "directive save" in against
    assert (record["plan"]["conflicts"], record["plan"]["overrode"]) == (
        ["hurry:now:save"],
        ["save"],
    )
    assert seen["tradeoffs"] == [
        {
            "action_id": "hurry:now",
            "directive_id": "save",
            "metric": "energy_reserves",
            "delta": -40,
            "projected": 60,
            "would_violate": True,
            "setback_turns": 5.0,
            "directive_priority": 5,
        }
    ]


async def test_the_scripted_brain_keeps_to_a_directive(tmp_path):
    async with engine(plan=plan_of(tmp_path, SAVE)) as game:
        orders = await game.post("decide", hurry(native_choice="hurry:now"))
    assert (orders["choices"][0]["action_id"], orders["followed"]) == ("hurry:none", ["save"])


async def test_the_walk_shows_the_eight_nearest_directives(tmp_path):
    def far(id, *entities, **rest):
        return SAVE | {"id": id, "metric": "drone_total", "entities": entities} | rest

    plan = plan_of(
        tmp_path,
        *(far(f"idle{n}", metric="base_count", priority=n) for n in (1, 2, 3, 4)),
        far("third", "z"),
        far("second", "y", "z"),
        far("first", "x", "y"),
        far("named", "lore:1"),
        far("urgent", priority=9),
        far("expired", priority=9, horizon_turn=69),
        SAVE | {"entities": ["x"]},
    )
    async with engine(plan=plan) as game:
        await game.decide(hurry(grounding=["lore:1 Save."]))
        record, seen = await game.last()
    assert [(it["directive"]["id"], it["hop"]) for it in seen["directives"]] == [
        *(("urgent", 3), ("save", 0), ("named", 0), ("first", 1), ("second", 2)),
        *(("idle4", 3), ("idle3", 3), ("idle2", 3)),
    ]
    assert record["plan"]["not_shown"] == ["idle1", "third"]
    assert record["plan"]["unmeasurable"] == ["urgent", "named", "first", "second"]
    assert record["plan"]["unsatisfied"] == ["idle4", "idle3", "idle2"]


@pytest.mark.parametrize(
    ("comparator", "met"),
    [("increase", [6, 5.5]), ("decrease", [4]), ("hold", [5, 5.5])],
)
async def test_an_issued_directive_outlasts_a_restart_for_its_own_faction(comparator, met, db):
    grow = {"id": "grow", "intent": "Grow.", "metric": "base_count", "comparator": comparator}
    vague = grow | {"id": "vague", "metric": "happiness"}
    issuing = model(says("unit:0", directives=[grow | {"horizon_turn": 80}, vague]))
    async with engine(db, model=issuing) as game:
        assert (await game.post("decide", view()))["directives"][0]["baseline"] == 5
        assert (await game.last())[0]["plan"]["rejected"][0].startswith("vague: metric")
    async with engine(db) as game:

        async def shown(**changes):
            await game.decide(view(**changes))
            return (await game.last())[1]["directives"]

        for value in 6, 5, 5.5, 4:
            (it,) = await shown(turn=80, metrics={"base_count": value})
            assert it["satisfied"] == (value in met)
        assert await shown(faction="Reds") is None and await shown(turn=81) is None


async def test_a_new_game_starts_without_the_last_ones_directives():
    replies = iter([says("unit:0", directives=[SAVE]), says("unit:0"), says("unit:0")])
    async with engine(model=ScriptedModel(lambda _: next(replies))) as game:
        for turn in 70, 1, 71:
            await game.decide(view(turn=turn))
        assert (await game.last())[1]["directives"] is None


async def test_a_fallback_issues_no_directive():
    async with engine(model=model(*[says("unit:9", directives=[SAVE])] * 2)) as game:
        assert (await game.post("decide", view()))["directives"] == []
        assert (await game.get("dashboard/api/strategy"))["directives"] == []
