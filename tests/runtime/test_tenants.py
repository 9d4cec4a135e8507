"""Nothing crosses from one tenant to another."""

import asyncio
import json

import pytest

from ampere import Agent, Event, Lesson, Plan, Runtime, UsageError, tool
from ampere.config import Budget, Config
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import ampere, stored_bytes

contract = pytest.mark.contract(slow_on_postgres=True)


class Wrote(Event):
    shop: str | None
    user: str | None = "ada"
    text: str = "hello"


class Filed(Event):
    text: str


class Desk(Agent[Wrote, str]):
    memory_mode = "shared"

    def tenant(self, trigger):
        return trigger.shop

    def key(self, trigger):
        return trigger.user

    @tool(approval=True)
    def hold(self) -> str:
        return "held"


def desk(**members):
    return type("Desk", (Desk,), members)()


def opened(db, *agents, **options):
    model = ScriptedModel(
        lambda r: ToolCall("hold") if r.messages[-1].text.endswith("hold") else "ok", tokens=(10, 1)
    )
    return Runtime(db, agents=agents or [Desk()], model=model, **options), model


@contract
@pytest.mark.parametrize("user", ["ada", None])
async def test_history_and_memory_stay_with_their_tenant(db, user):
    runtime, model = opened(db)
    async with runtime:
        await runtime.run(Wrote(shop="acme", user=user, text="kettle pin 9731"))
        for shop in "zeta", None, "acme":
            await runtime.run(Wrote(shop=shop, user=user, text="kettle pin"))
        await runtime.rebuild()
        found = await runtime.memory.search("kettle", tenant="zeta")
        assert [memory.tenant for memory in found] == ["zeta"]
        assert len(await runtime.history("Desk", "ada", tenant="zeta")) == 2 * bool(user)
    assert ["9731" in str(request.messages) for request in model.requests[1:]] == [
        False,
        False,
        True,
    ]


async def test_a_teams_memory_and_an_added_lesson_stay_with_their_tenant(db):
    async def learn(self, ctx, outcome):
        return [Lesson("kettle", f"told by {ctx.tenant}", scope="team:all")]

    grants = {"Desk": ["knowledge_query:team:all"]}
    runtime, model = opened(db, desk(teams=["all"], learn=learn), grants=grants)
    async with runtime:
        await runtime.memory.add("Desk", Lesson("kettle", "added for acme"), tenant="acme")
        for shop in "acme", "zeta", "acme":
            await runtime.run(Wrote(shop=shop, user=None, text="kettle"))
    zetas, acmes = (request.messages[-1].text for request in model.requests[1:])
    assert "acme" not in zetas and "told by acme" in acmes and "added for acme" in acmes


@contract
async def test_one_tenants_waiting_run_holds_up_no_other_with_that_key(db):
    runtime, _ = opened(db)
    async with runtime:
        await runtime.run(Wrote(shop="acme", text="hold"))
        assert (await runtime.run(Wrote(shop="zeta"))).status == "completed"
        assert (await runtime.run(Wrote(shop="acme"))).waits_for == "turn"
        assert [len(await runtime.inbox(tenant=shop)) for shop in ("acme", "zeta")] == [1, 0]


async def test_it_is_inherited_through_outputs_emits_requests_and_timers(db):
    class Front(Desk):
        async def plan(self, ctx, observation):
            await ctx.emit(Filed(text="emitted"))
            await ctx.schedule(Filed(text="timed"), after=5)
            return Plan(await ctx.ask_agent(Filed(text="asked"), str))

    class Back(Agent[Filed, str]):
        async def plan(self, ctx, observation):
            return Plan(ctx.tenant)

    runtime, _ = opened(db, Front(), Back(), clock=(clock := ManualClock()))
    async with runtime:
        run = await runtime.run(Wrote(shop="acme"))
        clock.advance(5)
        await runtime.idle()
        assert [run.output for run in await runtime.runs(tenant="acme")] == ["acme"] * 4
        assert (await runtime.fork(run.id, "plan")).tenant == "acme"


@pytest.mark.parametrize("shop", ["", "x" * 501])
async def test_a_bad_tenant_fails_its_run_by_name(db, shop):
    runtime, _ = opened(db)
    async with runtime:
        assert "tenant() must return" in (await runtime.run(Wrote(shop=shop))).reason


@contract
@pytest.mark.parametrize(
    ("each", "completed"), [("tenant", [2, 2]), ("key", [4, 4]), (None, [2, 0])]
)
async def test_each_has_its_own_cap_also_after_a_restart(db, each, completed):
    config = Config(budgets=[Budget(calls=2, per="day", each=each)])
    for _ in range(2):
        runtime, _ = opened(db, config=config, clock=ManualClock())
        async with runtime:
            for shop in "acme", "zeta":
                await asyncio.gather(*(runtime.run(Wrote(shop=shop, user=u)) for u in "aaabbb"))
            spent = [await runtime.spend(tenant=shop) for shop in ("acme", "zeta")]
            assert [sum(row.calls for row in rows) for rows in spent] == completed


async def test_a_new_budget_counts_what_each_tenant_has_spent_today(db):
    for budgets, ends in (
        ([], [None] * 2),
        ([Budget(calls=2, per="day", each="tenant")], ["over_budget", None]),
    ):
        runtime, _ = opened(db, desk(budgets=budgets), clock=ManualClock())
        async with runtime:
            shops = ("acme", "zeta") if budgets else ("acme", "acme")
            assert [(await runtime.run(Wrote(shop=shop))).code for shop in shops] == ends


async def test_a_tenants_own_key_is_sent_and_never_logged(db, provider):
    keys = {"acme": provider.key, "zeta": "sk-zeta-wrong-0123456789"}

    async def model_settings(self, ctx):
        return {"api_key": keys[ctx.tenant]}

    provider.replies += ["Hello."]
    agent = desk(model_settings=model_settings, settings={"api_key": "sk-the-hosts-own-0123"})
    async with Runtime(db, agents=[agent], model="openai/gpt-6-luna") as runtime:
        good, bad = [await runtime.run(Wrote(shop=shop)) for shop in keys]
        assert (good.output, bad.status) == ("Hello.", "failed")
        assert (await runtime.replay(good.id)).whole
    assert not any(key.encode() in stored_bytes(db) for key in keys.values())


@contract
async def test_forgetting_a_tenant_erases_all_of_it_and_nothing_else(db):
    runtime, _ = opened(db, desk(budgets=[Budget(calls=99, per="day", each="tenant")]))
    async with runtime:
        for user, text in ("ada", "pin 9731"), (None, "pin 9731"), ("bo", "9731 hold"):
            await runtime.run(Wrote(shop="acme-ltd", user=user, text=text))
        await runtime.memory.add("Desk", Lesson("pin", "9731"), tenant="acme-ltd")
        await runtime.run(Wrote(shop="zeta", text="pin 2468"))
        assert (await runtime.forget(tenant="acme-ltd")).runs == 3
        log = str([record.as_dict() async for record in runtime.events()]).encode()
        assert (await runtime.inbox(), await runtime.runs(tenant="acme-ltd")) == ([], [])
        assert len(await runtime.history("Desk", "ada", tenant="zeta")) == 2
        assert {(row.tenant, row.calls) for row in await runtime.spend()} == {
            (None, 3),
            ("zeta", 1),
        }
    for stored in log, log + stored_bytes(db):
        assert b"pin 9731" not in stored and b"acme-ltd" not in stored and b"pin 2468" in stored


async def test_forgetting_a_key_needs_its_tenant_and_spares_the_others(db):
    runtime, _ = opened(db)
    async with runtime:
        for shop in "acme", "zeta":
            await runtime.run(Wrote(shop=shop))
        with pytest.raises(UsageError, match="belongs to a tenant; name it: acme, zeta"):
            await runtime.forget("ada")
        with pytest.raises(UsageError, match="name a key or a tenant"):
            await runtime.forget()
        await runtime.forget("ada", tenant="acme")
        left = [len(await runtime.history("Desk", "ada", tenant=shop)) for shop in ("acme", "zeta")]
        assert (left, (await runtime.spend(tenant="acme"))[0].calls) == ([0, 2], 1)


@pytest.mark.slow
async def test_the_commands_filter_and_group_by_tenant(db):
    runtime, _ = opened(db)
    async with runtime:
        for shop in "acme", "acme", "zeta", None:
            await runtime.run(Wrote(shop=shop))

    def lines(*words):
        return [*map(json.loads, ampere(*words, "--json", cwd=db.parent).stdout.splitlines())]

    assert [run["tenant"] for run in lines("runs", "--tenant", "acme")] == ["acme"] * 2
    by_tenant = [(row["tenant"], row["calls"]) for row in lines("spend", "--by", "tenant")]
    assert by_tenant == [(None, 1), ("acme", 2), ("zeta", 1)]
    assert [row["calls"] for row in lines("spend", "--tenant", "zeta")] == [1]
    assert len(lines("history", "Desk", "ada", "--tenant", "acme")[0]) == 4
    assert lines("forget", "--tenant", "acme")[0]["runs"] == 2


async def test_forgetting_spares_another_tenant_that_the_same_event_woke(db):
    other = type("Other", (Desk,), {"tenant": lambda self, trigger: "zeta"})()
    runtime, _ = opened(db, Desk(), other)
    async with runtime:
        await runtime.publish(Wrote(shop="acme", user=None))
        await runtime.idle()
        assert (await runtime.forget(tenant="acme")).other_keys == ["zeta"]
        assert [run.output for run in await runtime.runs(tenant="zeta")] == ["ok"]


async def test_a_run_whose_key_fails_is_still_its_tenants(db):
    runtime, _ = opened(db)
    async with runtime:
        run = await runtime.run(Wrote(shop="acme", user=""))
    assert (run.status, run.tenant) == ("failed", "acme")


async def test_two_tenants_may_give_a_timer_the_same_name(db):
    async def plan(self, ctx, observation):
        return Plan(await ctx.schedule(Filed(text=ctx.tenant), after=5, name="follow-up"))

    runtime, _ = opened(db, desk(plan=plan), clock=(clock := ManualClock()))
    async with runtime:
        for shop in "acme", "zeta", "omni":
            await runtime.run(Wrote(shop=shop))
        await runtime.unschedule("omni/follow-up")
        clock.advance(5)
        await runtime.idle()
        assert {r.event.text async for r in runtime.events(Filed)} == {"acme", "zeta"}


async def test_a_tenants_key_of_any_form_is_hidden_where_an_error_repeats_it(db):
    key = "pa$$w0rd!acme#2030"
    agent = desk(model_settings=lambda self, ctx: {"extra_headers": {"Subscription-Key": key}})
    async with Runtime(db, agents=[agent], model=ScriptedModel([ValueError(key)])) as runtime:
        assert "[hidden]" in (await runtime.run(Wrote(shop="acme"))).reason
    assert key.encode() not in stored_bytes(db)
