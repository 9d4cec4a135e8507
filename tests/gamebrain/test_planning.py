"""Turns and outcomes, answers given ahead, and the command channel."""

import asyncio
import json

import pytest

from tests.gamebrain.helpers import engine, hurry, model, says, view
from tests.support.shop import until

RICH = {"metric": "energy_reserves", "comparator": "at_least", "target": 50}
GRANARY = {"surface_id": "base.production", "action_id": "facility:3"}
INTENT = {"faction_id": 1, "until_turn": 75, "triggers": [RICH], "goal": "Reach the coast."}


@pytest.mark.contract
async def test_a_turns_slots_go_from_expected_to_applied_or_diverged():
    expected = [{"surface_id": "base.production", "base_id": n} for n in (1, 2, 3, 4)]
    async with engine() as game:
        await game.post("turn", {"turn": 70, "faction_id": 1, "expected": expected[:1] * 9})
        heard = await game.post("turn", {"turn": 70, "faction_id": 1, "expected": expected})
        assert (heard["expected"], heard["grounding"]["status"]) == (4, "primed")
        for n in 1, 2, 3:
            await game.decide(view(base_id=n, trace={"traceparent": f"t{n}"}))
        await game.decide(hurry(faction="Reds", faction_id=2))
        reports = [("t1", "applied"), ("t2", "divergence"), ("t2", "applied")]
        for sequence, (trace, event) in enumerate(reports, 1):
            said = await game.post("outcome", {"traceparent": trace, "event": event, "note": "x"})
            assert said == {"recorded": sequence, "traceparent": trace}
        turn = await game.get("turn")
        statuses = ["applied", "diverged", "answered", "expected", "answered"]
        assert [slot["status"] for slot in turn["decisions"]] == statuses
        assert [slot["base_id"] for slot in turn["unraised"]] == [4] and turn["announced"]
        assert (await game.get("turn?faction_id=2"))["counts"]["answered"] == 1
        assert not (await game.get("turn?turn=9"))["announced"]
        fates = [(await game.get(f"outcome/t{n}"))["status"] for n in (1, 2, 3)]
        assert fates == ["applied", "diverged", "unknown"]
        page = await game.get("outcomes?cursor=1&limit=1")
        assert (page["cursor"], page["outcomes"][0]["note"]) == (2, "x")
        assert page["stats"] == {"decisions": 2, "applied": 1, "diverged": 1, "reports": 3}
        assert "traceparent" in (await game.post("outcome", {"turn": 1}, 422))["detail"]


async def test_a_plan_answers_its_own_turn_faction_and_base_without_the_brain(db):
    entries = [GRANARY, GRANARY | {"base_id": 5, "action_id": "unit:1"}]
    entries.append(GRANARY | {"base_id": 6, "action_id": "unit:99"})
    async with engine(db) as game:
        await game.post("agent/plan", {"faction_id": 1, "turn": 70, "entries": entries})
    async with engine(db, model=(brain := model(says("unit:0")))) as game:
        assert await game.decide(view(turn=69)) == ["unit:0"]
        assert await game.decide(view(faction="Reds", faction_id=2)) == ["unit:0"]
        assert [await game.decide(view(base_id=n)) for n in (5, 6)] == [["unit:1"], ["facility:3"]]
        record, _ = await game.last()
        assert record["tier"] == "plan" and "unit:99" in record["knowledge"]["advisories"][0]
        plans = await game.get("agent/plan")
        assert (plans["count"], plans["missed"][0]["base_id"]) == (1, 6)
        assert await game.decide(view(turn=71)) == ["unit:0"] and len(brain.requests) == 3
        assert (await game.get("agent/plan"))["count"] == 0


@pytest.mark.parametrize(
    "spoiled",
    [
        {"metrics": {"energy_reserves": 49}},
        {"metrics": None},
        {"action_space": view()["action_space"][:2]},
    ],
)
async def test_a_standing_answer_holds_until_it_first_fails(spoiled):
    async with engine(model=(brain := model(says("unit:0")))) as game:
        await game.post("agent/queue", GRANARY | {"faction_id": 1, "predicates": []}, 422)
        await game.post("agent/queue", GRANARY | {"faction_id": 1, "predicates": [RICH]})
        assert await game.decide(view()) == await game.decide(view(turn=71)) == ["facility:3"]
        assert (await game.last())[0]["tier"] == "queued"
        assert await game.decide(view(turn=71, **spoiled)) == ["unit:0"]
        assert "retired" in brain.requests[0].messages[0].text
        assert await game.decide(view(turn=71)) == ["unit:0"]
        queue = await game.get("agent/queue")
        assert (queue["count"], len(queue["retired"])) == (0, 1)


async def test_a_standing_answer_ends_with_its_last_turn():
    async with engine() as game:
        answer = GRANARY | {"faction_id": 1, "predicates": [RICH], "until_turn": 70}
        await game.post("agent/queue", answer)
        assert [await game.decide(view(turn=n)) for n in (70, 71)] == [["facility:3"], ["unit:1"]]


async def obey(folder, **result):
    """As the game does: take the command, and write the result in two goes."""
    await until((folder / "na-command").exists)
    command = (folder / "na-command").read_text()
    (folder / "na-command").unlink()
    text = json.dumps(result)
    (folder / "na-command-result").write_text(text[:5])
    await asyncio.sleep(0.1)
    (folder / "na-command-result").write_text(text)
    return command


async def test_commands_pass_through_the_games_folder_and_are_confirmed_by_position(tmp_path):
    async with engine(game_dir=tmp_path) as game:
        assert (await game.get("order"))["available"]
        one = game.post("order", {"verb": "move", "args": [7, 8, 9], "timeout_s": 60})
        reply, sent = await asyncio.gather(one, obey(tmp_path, ok=True, turn=70))
        assert (sent, reply["status"], reply["turn"]) == ("move 7 8 9\n", "ok", 70)
        orders = [{"command": f"skip {n}", "intent": INTENT | {"unit_id": n}} for n in (1, 2, 3)]
        results = [{"ok": False}, {"ok": True}]
        many = game.post("order", {"orders": orders, "timeout_s": 60})
        reply, sent = await asyncio.gather(
            many, obey(tmp_path, ok=False, results=results, dropped=1)
        )
        assert (sent, reply["status"], reply["dropped"]) == (
            "skip 1\nskip 2\nskip 3\n",
            "refused",
            1,
        )
        for changes, units in ({}, [2]), ({"faction_id": 2}, []), ({"turn": 76}, []):
            await game.decide(view(**changes))
            assert [it["unit_id"] for it in (await game.last())[1]["ampere"]["intents"]] == units


async def test_silence_is_unknown_and_the_command_is_taken_back(tmp_path):
    (tmp_path / "na-command-result").write_text('{"ok": true}')
    async with engine(game_dir=tmp_path) as game:
        reply = await game.post("order", {"command": "skip 1", "timeout_s": 0.1})
    assert reply["status"] == "unknown" and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "body",
    [
        {"verb": "nuke", "args": [1]},
        {"verb": "move", "args": [1]},
        {"verb": "skip", "args": ["1\nbuild 1 1"]},
        {"command": "skip 1\nbuild 1 1"},
        {"command": " "},
        {"orders": [{"command": "skip 1"}] * 33},
        {"command": "skip 1", "intent": INTENT | {"triggers": []}},
        {},
    ],
)
async def test_a_bad_command_never_reaches_the_game(body, tmp_path):
    async with engine(game_dir=tmp_path) as game:
        await game.post("order", body, 422)
    assert list(tmp_path.iterdir()) == []


async def test_a_deferral_ends_with_a_confirmed_build_or_a_later_turn(tmp_path):
    async with engine(model=model(says("DEFER")), game_dir=tmp_path) as game:
        assert [await game.decide(view(base_id=n)) for n in (4, 5)] == [[], []]
        assert (await game.last())[0]["tier"] == "deferred"
        await game.decide(view(engine="chess", turn=99, action_space=[]))
        for ok, left in (False, [4, 5]), (True, [5]):
            build = game.post("order", {"command": "build 4 -3", "timeout_s": 60})
            await asyncio.gather(build, obey(tmp_path, ok=ok))
            pending = (await game.get("agent/pending?full"))["pending"]
            assert [it["world_view"]["base_id"] for it in pending] == left
        await game.post("turn", {"turn": 71})
        assert (await game.get("agent/pending"))["count"] == 0


async def test_what_is_settled_for_a_new_games_first_turn_holds():
    async with engine() as game:
        await game.decide(view(turn=200))
        await game.post("agent/plan", {"faction_id": 1, "turn": 1, "entries": [GRANARY]})
        await game.post("turn", {"turn": 1, "faction_id": 1})
        await game.post("agent/queue", GRANARY | {"faction_id": 1, "predicates": [RICH]})
        for turn, tier in (1, "plan"), (2, "queued"):
            await game.decide(view(turn=turn, faction="Reds"))
            assert (await game.last())[0]["tier"] == tier


@pytest.mark.parametrize("other", [{"turn": 1}, {"faction": "Reds"}, {"engine": "glsmac"}])
async def test_a_standing_answer_does_not_pass_to_another_game_or_faction(other):
    async with engine() as game:
        await game.decide(view())
        await game.post("agent/queue", GRANARY | {"faction_id": 1, "predicates": [RICH]})
        assert await game.decide(view(**other)) == await game.decide(view()) == ["unit:1"]
        assert "another game" in (await game.get("agent/queue"))["retired"][0]["why"]


async def test_a_misspelt_surface_cannot_be_planned_for():
    plan = {"faction_id": 1, "turn": 1, "entries": [GRANARY | {"surface_id": "base.prodution"}]}
    async with engine() as game:
        assert "is it base.production" in (await game.post("agent/plan", plan, 422))["detail"]


async def test_a_turns_policy_answers_all_but_the_bases_that_the_brain_wants_to_see():
    rule = {"surface_id": "base.production", "prefer": ["Bunker", "Granary"]}
    policy = {"rules": [rule], "bases": [7], "units": []}
    brain = model(says("unit:0", policy=policy))
    async with engine(model=brain, turn_policy=True) as game:
        assert await game.decide(view(base_id=1)) == ["unit:0"]
        for base in 2, 3, 4:
            assert await game.decide(view(base_id=base)) == ["facility:3"]
        assert (await game.last())[0]["tier"] == "policy"
        assert await game.decide(hurry()) == ["hurry:none"]
        assert len(brain.requests) == 1
        for other in view(base_id=7), view(faction_id=2, faction="Reds"), view(turn=71):
            assert await game.decide(other) == ["unit:0"]
    offers = ["policy" in request.output.schema["properties"] for request in brain.requests]
    assert offers == [True, False, True, True]


async def test_a_policy_is_put_to_the_copilot_and_ends_with_its_game(db):
    policy = {"rules": [{"surface_id": "base.production", "prefer": ["Granary"]}]}
    brain = model(says("unit:0", policy=policy))
    async with engine(db, model=brain, turn_policy=True, copilot=True) as game:
        for base, choice in (1, "unit:0"), (2, "unit:1"):
            asking = game.ask(view(base_id=base))
            await game.brain.runtime.answer((await game.question()).id, choice)
            assert (await asking)["choices"][0]["action_id"] == choice
        assert len(brain.requests) == 1
    async with engine(db, model=brain) as game:
        assert await game.decide(view(base_id=3)) == ["unit:0"]


async def test_a_policy_that_was_not_asked_for_is_ignored():
    brain = model(says("unit:0", policy={}))
    async with engine(model=brain) as game:
        for base in 1, 2:
            assert await game.decide(view(base_id=base)) == ["unit:0"]


async def test_a_policy_may_name_surfaces_that_the_turn_has_not_raised_and_drill_down_to_a_unit():
    brain = model(says("unit:0", policy={"units": [12]}))
    async with engine(model=brain, turn_policy=True) as game:
        await game.decide(view(scope="turn", surface_id="faction.tech"))
        moves = [view(scope="unit", surface_id="unit.move", unit_id=unit) for unit in (11, 12)]
        assert [await game.decide(move) for move in moves] == [["unit:1"], ["unit:0"]]
    rules = brain.requests[0].output.schema["properties"]["policy"]["properties"]["rules"]
    named = {*rules["items"]["properties"]["surface_id"]["enum"]}
    assert {"base.production", "unit.move"} <= named and "faction.tech" not in named
