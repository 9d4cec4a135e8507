"""An attached agent, over HTTP and over MCP."""

import asyncio
import json
import sys
from datetime import timedelta

import pytest
from mcp import Client, StdioServerParameters

from tests.gamebrain.helpers import chosen, engine, hurry, send_raw, serving, view
from tests.support.browser import client_of
from tests.support.shop import ROOT, ampere

SAVE = {"id": "save", "intent": "Save.", "metric": "energy_reserves", "comparator": "hold"}


def mcp_client(url):
    arguments = ["-m", "ampere", "gamebrain", "mcp"]
    return Client(
        StdioServerParameters(command=sys.executable, args=arguments, env={"NA_URL": url}, cwd=ROOT)
    )


async def claim(game):
    return await game.post("agent/next", {"wait": 60})


@pytest.mark.slow
async def test_a_real_mcp_client_decides_a_turn():
    async with engine(kind="agent") as game, mcp_client(game.url) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        asking = game.ask(hurry(trace={"traceparent": "t1"}))
        taken = await call("next_decision")
        it = {"decision_id": taken["decision_id"]}
        assert taken["decision_id"] == "base.hurry-1" and taken["world_view"]["base"] == "Landing"
        assert (await call("decisions_waiting"))["waiting"][0]["status"] == "claimed"
        imagined = (await call("what_if", **it, action_id="hurry:now"))["whatif"]
        assert (imagined["verdict"], imagined["metrics"]["energy_reserves"]) == ("allow", 60)
        assert (await call("issue_directive", **it, **SAVE))["baseline"] == 100
        assert "choose from hurry:none" in await call("submit_orders", **it, action_id="win")
        done = await call("submit_orders", **it, action_id="hurry:now", reason="War is near.")
        assert (done["applied"], done["degraded"]) == ("hurry:now", False)
        orders = await asking
        assert orders["choices"] == [{"action_id": "hurry:now", "reason": "War is near."}]
        assert orders["directives"][0]["id"] == "save"
        assert "not open" in await call("submit_orders", **it, action_id="hurry:none")

        entry = {"surface_id": "base.production", "action_id": "facility:3"}
        await call("submit_turn_plan", faction_id=1, turn=70, entries=[entry])
        assert await game.decide(view()) == ["facility:3"]
        rich = {"metric": "energy_reserves", "comparator": "at_least", "target": 50}
        await call(
            "queue_answer", faction_id=1, predicates=[rich], **entry | {"action_id": "unit:0"}
        )
        assert await game.decide(view(turn=71)) == ["unit:0"]
        await game.post("outcome", {"traceparent": "t1"})
        assert (await call("order_outcomes"))["stats"]["applied"] == 1
        assert (await call("issue_order", verb="skip", args=[1]))["status"] == "unavailable"
        orders = [{"verb": "skip", "args": [1]}, {"command": "move 2 3 4"}]
        assert (await call("issue_orders", orders=orders))["command"] == "skip 1\nmove 2 3 4"


@pytest.mark.slow
async def test_the_agents_routes_exist_only_in_its_mode():
    async with engine() as game, mcp_client(game.url) as client:
        result = await client.call_tool("next_decision", {})
    assert result.is_error and "--brain agent" in result.content[0].text


async def test_an_agents_answer_passes_the_same_guards_and_repair():
    async with engine(kind="agent") as game:
        asking = game.ask(hurry(metrics={"energy_reserves": 5}))
        it = {"decision_id": (await claim(game))["decision_id"], "action_id": "hurry:now"}
        assert (await game.post("agent/whatif", it))["whatif"]["verdict"] == "deny"
        first = await game.post("agent/submit", it)
        assert first["applied"] is None and "costs 40" in first["advisories"][0]
        again = await claim(game)
        assert again["decision_id"] == it["decision_id"]
        assert again["world_view"]["advisories"] == first["advisories"]
        second = await game.post("agent/submit", it)
        assert (second["status"], second["applied"]) == ("degraded", "hurry:none")
        assert chosen(await asking) == ["hurry:none"]
        await game.post("agent/whatif", it, 404)


async def test_an_agent_that_is_late_is_told_so():
    async with engine(kind="agent") as game:
        assert (await game.post("agent/next"))["decision_id"] is None
        assert await game.decide(view(decision_deadline_ms=300)) == ["unit:1"]
        late = {"decision_id": "base.production-1", "action_id": "unit:0"}
        await game.post("agent/submit", late, 409)
        assert await game.post("agent/waiting") == {"waiting": []}


async def test_at_most_64_wait_and_a_new_run_abandons_them():
    async with engine(kind="agent") as game:
        old = [game.ask(view(run_id="old")) for _ in range(65)]
        (refused,), _ = await asyncio.wait(old, return_when=asyncio.FIRST_COMPLETED)
        assert "64 decisions already wait" in refused.result()["choices"][0]["reason"]
        new = game.ask(view(run_id="new"))
        assert all(orders["degraded"] for orders in await asyncio.gather(*old))
        taken = await claim(game)
        assert taken["world_view"]["run_id"] == "new"
        await game.post(
            "agent/submit", {"decision_id": taken["decision_id"], "action_id": "unit:0"}
        )
        assert chosen(await new) == ["unit:0"]


async def test_a_directive_that_cannot_be_measured_is_refused_at_once():
    async with engine(kind="agent") as game:
        asking = game.ask(view())
        it = {"decision_id": (await claim(game))["decision_id"]}
        for change, named in (
            ({"metric": "joy"}, "metric: "),
            ({"metric": "drone_total"}, "hold needs a baseline"),
            ({"comparator": "at_most"}, "at_most needs a target"),
            ({"horizon_turn": 3}, "already past"),
        ):
            assert named in (await game.post("agent/directive", it | SAVE | change, 422))["detail"]
        await game.post("agent/submit", it | {"action_id": "unit:0"})
        assert (await asking)["directives"] == []


async def test_a_deferral_keeps_its_directive_and_a_restart_reuses_no_id(db):
    for number in 1, 2:
        async with engine(db, kind="agent") as game:
            asking = game.ask(view())
            it = {"decision_id": (await claim(game))["decision_id"]}
            assert it["decision_id"] == f"base.production-{number}"
            await game.post("agent/directive", it | SAVE)
            await game.post("agent/submit", it | {"action_id": "defer"})
            assert (await asking)["directives"][0]["id"] == "save"


async def decide_as_agent(game, given, **more):
    asking = game.ask(given)
    it = {"decision_id": (await claim(game))["decision_id"]}
    await game.post("agent/submit", it | {"action_id": "unit:0"} | more)
    await asking
    return it["decision_id"]


async def test_an_agents_policy_answers_all_but_the_base_that_it_wants_to_see():
    policy = {"rules": [{"surface_id": "base.production", "prefer": ["Granary"]}], "bases": [7]}
    async with engine(kind="agent") as game:
        await decide_as_agent(game, view(), policy=policy)
        assert await game.decide(view(base_id=6)) == ["facility:3"]
        assert await decide_as_agent(game, view(base_id=7)) == "base.production-3"


async def test_pruning_frees_no_id_for_reuse(db):
    async with engine(db, kind="agent") as game:
        await decide_as_agent(game, view())
        await game.brain.runtime.idle()
        assert (await game.brain.runtime.prune(older_than=timedelta(microseconds=1))).runs == 1
        assert await decide_as_agent(game, view()) == "base.production-2"
        assert (await game.get("coverage"))["decisions"] == 1
    async with engine(db, kind="agent") as game:
        assert await decide_as_agent(game, view()) == "base.production-3"


@pytest.mark.slow
async def test_a_decision_waits_on_the_log_and_a_restart_closes_it(tmp_path):
    with serving("--brain", "agent", cwd=tmp_path) as (process, url):
        _, writer = await send_raw(url, json.dumps(view()).encode())
        async with client_of(url) as client:
            taken = (await client.post("agent/next", json={"wait": 60})).json()
        process.kill()
        process.wait()
        writer.close()
    assert "Greens, turn 70" in ampere("inbox", cwd=tmp_path).stdout
    with serving("--brain", "agent", cwd=tmp_path) as (_, url):
        async with client_of(url) as client:
            late = {"decision_id": taken["decision_id"], "action_id": "unit:0"}
            assert (await client.post("agent/submit", json=late)).status_code == 409
        assert "Greens" not in ampere("inbox", cwd=tmp_path).stdout
    record = json.loads(ampere("gamebrain", "records", cwd=tmp_path).stdout)
    assert record["degrade_reason"] == "the brain stopped"
