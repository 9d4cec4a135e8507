"""Whatever a brain does, the engine gets an action that it offered, and the truth is recorded."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ampere import ModelError
from ampere.config import Budget, Config
from ampere.testing import ScriptedModel
from ampere_gamebrain import GameBrain
from tests.gamebrain.helpers import chosen, engine, model, says, send_raw, serving, view
from tests.support.browser import client_of
from tests.support.provider import Pieces, Status
from tests.support.shop import ampere, needs_embedded, until


def hanging():
    return ScriptedModel(lambda _: asyncio.Future())


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"model": model(ModelError("it is down"))}, "it is down"),
        ({"model": model("Build something nice.")}, "no valid output"),
        ({"model": model(says("unit:9"), says("unit:8"))}, "unit:8 was not offered"),
        ({"model": model(says(), says())}, "no action was chosen"),
        (
            {"model": model(says("unit:0")), "relay": Config(budgets=[Budget(calls=0, per="day")])},
            "budget",
        ),
    ],
)
async def test_a_bad_answer_yields_the_native_choice_and_is_no_model_decision(settings, why):
    async with engine(**settings) as game:
        orders = await game.post("decide", view())
        record, _ = await game.last()
        covered = await game.get("coverage")
    assert (chosen(orders), orders["degraded"]) == (["unit:1"], True)
    assert why in record["degrade_reason"] and record["tier"] == "deterministic"
    assert (covered["llm_decisions"], covered["degrade_rate"]) == (0, 1)
    assert covered["brain"]["malformed"] == (why == "no valid output")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "fallback"),
    [
        ({"native_choice": -3}, ["facility:3"]),
        ({"native_choice": "facility:3"}, ["facility:3"]),
        ({"native_choice": 77, "native_choice_name": "Granary"}, ["facility:3"]),
        ({"native_choice": "Granary"}, ["facility:3"]),
        ({"native_choice": None, "native_choice_name": "Palace"}, []),
        ({"native_choice": 77}, []),
        ({"native_choice": {"odd": True}}, []),
        ({"native_choice": None}, ["unit:0"]),
        ({"action_space": None}, []),
        (
            {
                "surface_id": "faction.tech",
                "action_space": [{"id": f"tech:{n}", "action": str(n)} for n in (0, 1)],
            },
            ["tech:1"],
        ),
        (
            {
                "native_choice": None,
                "action_space": [{"id": "a", "action": "go"}, {"id": "b", "action": "end_turn"}],
            },
            ["b"],
        ),
    ],
)
async def test_the_fallback_is_the_engines_own_choice_only_if_that_was_offered(changes, fallback):
    for settings in {"model": model(ModelError("down"))}, {}:
        async with engine(**settings) as game:
            assert await game.decide(view(**changes)) == fallback


@pytest.mark.parametrize("attempts", [0, 1, 2])
async def test_repair_is_bounded_and_tells_the_brain_what_was_wrong(attempts):
    brain = model(says("unit:9"), says("unit:8"), says("unit:0", "unit:0", "unit:7"), tokens=(9, 2))
    async with engine(model=brain, repair_attempts=attempts) as game:
        assert await game.decide(view()) == ["unit:0" if attempts == 2 else "unit:1"]
        record, _ = await game.last()
    assert len(brain.requests) == record["adherence_violations"] == attempts + 1
    assert record["repairs"] == len(set(record["repair_inputs"])) == attempts
    assert record["repeated_actions"] == (attempts == 2)
    assert record["tokens"]["input"] == 9 * (attempts + 1)
    assert ("unit:9 was not offered" in brain.requests[-1].messages[0].text) == bool(attempts)


IDS = st.sampled_from(["a", "A", "a ", "b", "defer", "unit:1", "facility:1", "1", "end_turn"])
ANSWERS = st.one_of(st.text(), st.lists(IDS, max_size=3).map(lambda ids: says(*ids)))


@pytest.mark.slow
@given(
    offered=st.lists(IDS, max_size=4),
    native=st.one_of(st.none(), IDS, st.integers(-2, 2), st.booleans()),
    answers=st.one_of(st.none(), st.tuples(ANSWERS, ANSWERS)),
)
def test_no_input_yields_an_action_that_was_not_offered(offered, native, answers):
    async def decide():
        async with GameBrain(":memory:", model=answers and model(*answers), doctrine=[]) as brain:
            options = [{"id": id, "action": id} for id in offered]
            return await brain.decide(view(action_space=options, native_choice=native))

    orders = asyncio.run(decide())
    ids = [choice.action_id for choice in orders.choices]
    assert set(ids) <= set(offered) and len(ids) == len(set(ids))
    assert ids or orders.notes or (orders.degraded and native not in offered)


@pytest.mark.slow
@pytest.mark.parametrize("deadline", [1, 600])
async def test_fifty_requests_to_a_hanging_model_each_get_one_answer_and_one_record(
    deadline, tmp_path
):
    log = tmp_path / "decisions.jsonl"
    async with engine(model=hanging(), decision_log=log) as game:
        asked = [game.ask(view(decision_deadline_ms=deadline, base_id=n)) for n in range(50)]
        assert {(*chosen(it), it["degraded"]) for it in await asyncio.gather(*asked)} == {
            ("unit:1", True)
        }
        assert (await game.get("coverage"))["degraded_decisions"] == 50
        await game.brain.runtime.idle()
    assert sorted(json.loads(line)["base_id"] for line in log.open()) == list(range(50))


@pytest.mark.slow
async def test_a_hosted_model_decides_is_priced_and_is_given_up_on(provider):
    provider.replies += [Status(503), says("facility:3"), Pieces([])]
    async with engine(model="openai/gpt-6-luna", effort="low") as game:
        assert await game.decide(view()) == ["facility:3"]
        assert await game.decide(view(decision_deadline_ms=None)) == ["unit:1"]
        record, _ = await game.last()
        covered = await game.get("coverage")
    assert record["model"] == "openai/gpt-6-luna" and record["degraded"]
    assert covered["brain"]["transient_retries"] == 1 and covered["brain"]["cost_usd"] > 0
    assert (covered["llm_decisions"], covered["degrade_rate"]) == (1, 0.5)
    assert provider.requests[0]["reasoning_effort"] == "low"
    assert '["unit:0", "unit:1", "facility:3"]' in json.dumps(provider.requests[0])


@pytest.mark.slow
@needs_embedded
async def test_the_embedded_model_gives_a_legal_answer():
    async with engine(model="local/HuggingFaceTB/SmolLM2-135M-Instruct") as game:
        orders = await game.post("decide", view())
    assert not orders["degraded"] and chosen(orders)[0] in ("unit:0", "unit:1", "facility:3")


async def test_an_engine_that_hangs_up_stops_the_model_and_is_recorded_as_a_fallback():
    brain = hanging()
    async with engine(model=brain) as game:
        _, writer = await send_raw(game.url, json.dumps(view()).encode())
        await until(lambda: brain.requests)
        writer.close()
        await game.brain.runtime.idle()
        record, _ = await game.last()
    assert record["degrade_reason"] == "the engine stopped waiting"


@pytest.mark.slow
async def test_a_kill_loses_no_answered_decision_and_closes_the_open_one(tmp_path, provider):
    provider.replies += [says("facility:3"), Pieces([])]
    with serving("--model", "openai/gpt-6-luna", cwd=tmp_path) as (process, url):
        async with client_of(url) as client:
            assert chosen((await client.post("decide", json=view())).json()) == ["facility:3"]
        _, writer = await send_raw(url, json.dumps(view()).encode())
        await until(lambda: len(provider.requests) == 2)
        process.kill()
        process.wait()
        writer.close()
    with serving("--model", "openai/gpt-6-luna", cwd=tmp_path) as (process, _):
        process.terminate()
        assert process.wait() == 0
    lines = ampere("gamebrain", "records", cwd=tmp_path).stdout.splitlines()
    assert [json.loads(line)["degrade_reason"] for line in lines] == [None, "the brain stopped"]
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("answer", "played", "tier"),
    [
        ("unit:0", "unit:0", "llm"),
        ("facility:3", "facility:3", "person"),
        (None, "unit:1", "deterministic"),
    ],
)
async def test_in_copilot_mode_a_person_accepts_changes_or_declines(answer, played, tier):
    async with engine(model=(brain := model(says("unit:0"))), copilot=True) as game:
        asking = game.ask(view(decision_deadline_ms=None))
        asked, runtime = await game.question(), game.brain.runtime
        assert asked.surface.options[0].label == "Settlers (advised)"
        assert asked.surface.details == "Why not."
        await (runtime.answer(asked.id, answer) if answer else runtime.dismiss(asked.id))
        assert chosen(await asking) == [played]
        assert (await game.last())[0]["tier"] == tier and len(brain.requests) == 1


async def test_advice_that_nobody_accepts_in_time_leaves_the_inbox():
    async with engine(model=model(says("unit:0")), copilot=True, agent_timeout=0.3) as game:
        assert await game.decide(view()) == ["unit:1"]
        assert (await game.last())[0]["degraded"] and await game.brain.runtime.inbox() == []


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--copilot", "--brain=agent"])
async def test_stopping_the_server_answers_what_waits(option, tmp_path):
    with serving(option, cwd=tmp_path) as (process, url):
        async with client_of(url) as client:
            asking = asyncio.create_task(client.post("decide", json=view()))
            while not (await client.get("turn")).json()["counts"]["raised"]:
                await asyncio.sleep(0.01)
            process.terminate()
            assert chosen((await asking).json()) == ["unit:1"]
        assert (process.wait(), process.stderr.read()) == (0, "")
    record = json.loads(ampere("gamebrain", "records", cwd=tmp_path).stdout)
    assert record["degrade_reason"] == "the brain stopped"
    assert "cancelled" in ampere("runs", "--json", cwd=tmp_path).stdout
