"""Removing finished runs, and keeping all that the rest needs."""

import asyncio
import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from ampere import Agent, Attachment, Event, Lesson, Plan, Runtime, StorageError, UsageError
from ampere.arcs import Arc, Board, Role
from ampere.bus.storage.location import Location
from ampere.bus.storage.log import Log
from ampere.config import Budget, Config, ModelInfo
from ampere.events import ModelReplied, RunCompleted
from ampere.projections import Projection
from ampere.surfaces import Confirmation
from ampere.testing import ManualClock, ScriptedModel, replay
from tests.serving.support import ag_ui_input, served, text_in
from tests.support.shop import A17, LOOK_UP, YES, Clerk, Said, planning, stored_bytes
from tests.support.storage import assert_a_rebuild_changes_nothing, cli, sql, tables, verified

pytestmark = pytest.mark.contract(slow_on_postgres=True)

DAY = 86400
PRICES = {"scripted": ModelInfo(input_price=1, output_price=1)}


class Wrote(Event):
    user: str | None = None
    text: str = "hello"
    files: tuple[Attachment, ...] = ()


class Passed(Event):
    text: str


class Chat(Agent[Wrote, str]):
    def key(self, trigger):
        return trigger.user


class Plain(Agent[Wrote, str]):
    memory_mode = "off"


class Holder(Agent[Passed, str]):
    memory_mode = "off"

    async def plan(self, ctx, observation):
        if ctx.trigger.text == "hold":
            await ctx.ask_person(Confirmation("Go on?"))
        return Plan(ctx.trigger.text)


def forgetful(function):
    return planning(function, memory_mode="off")


def opened(db, clock, *agents, budgets=(), **options):
    options.setdefault("model", ScriptedModel(["ok"], tokens=(10, 5)))
    options.setdefault("config", Config(models=PRICES, budgets=budgets))
    return Runtime(db, agents=agents, clock=clock, **options)


@pytest.fixture
def clock():
    return ManualClock()


async def prune_all(runtime, clock, **options):
    await runtime.idle()
    clock.advance(2)
    return await runtime.prune(older_than=timedelta(seconds=1), **options)


async def left(runtime):
    """The types on the log, but for its own bookkeeping."""
    own = "ampere.LogCreated", "ampere.AgentAdvanced", "ampere.RunsPruned"
    return [r.type.removeprefix("ampere.") async for r in runtime.events() if r.type not in own]


async def test_old_runs_go_with_all_their_events_and_newer_ones_stay(db, clock):
    photo = Attachment(b"a picture", "image/png")
    async with opened(db, clock, Plain()) as runtime:
        old = await runtime.run(Wrote(files=(photo, Attachment(b"another", "image/png"))))
        clock.advance(31 * DAY)
        new = await runtime.run(Wrote(files=(photo,)))
        spent = await runtime.spend()
        pruned = await runtime.prune(older_than="30d")
        assert (pruned.runs, pruned.kept) == (1, {})
        assert await runtime.runs() == [new] and await runtime.spend() == spent
        assert (await left(runtime)).count("AttachmentStored") == 1
        assert (await runtime.trace(new.id)).prompt("plan.1")[1][-1].attachments == (photo,)
        with pytest.raises(UsageError, match="there is no run"):
            await runtime.get(old.id)
        await assert_a_rebuild_changes_nothing(runtime)
        await prune_all(runtime, clock)
        assert await left(runtime) == [] and await runtime.spend() == spent
    async with opened(db, clock, Plain()) as runtime:
        await runtime.idle()
        assert await runtime.runs() == []


async def test_knowledge_conversations_grants_and_budgets_stay_through_a_rebuild(db, clock):
    budgets = [Budget(calls=4, per="day", each="key"), Budget(calls=3, per="run")]
    async with opened(db, clock, Chat(), budgets=budgets) as runtime:
        await runtime.revoke("Chat", "model:other")
        runs = [await runtime.run(Wrote(user="ada", text=f"kettle {n}")) for n in range(3)]
        await runtime.feedback(runs[0].id, 0, expected="a teapot")
        before, history = await tables(runtime), await runtime.history("Chat", "ada")
        assert (await prune_all(runtime, clock)).runs == 3
        assert (await left(runtime)).count("BudgetCharged") == 1
        await assert_a_rebuild_changes_nothing(runtime)
        after = await tables(runtime)
        assert all(
            after[name] == before[name] != [] for name in ("ampere_knowledge", "ampere_spend")
        )
        assert await runtime.history("Chat", "ada") == history and after["ampere_runs"] == []
        assert all([await runtime.memory.why(memory["id"]) for memory in after["ampere_knowledge"]])
    async with opened(db, clock, Chat(), budgets=budgets) as runtime:
        run = await runtime.run(Wrote(user="ada"))
        assert (await runtime.trace(run.id)).prompt("plan.1")[1][0] == history[0]
        assert (await runtime.replay(run.id)).whole
        assert (await runtime.run(Wrote(user="ada"))).code == "over_budget"
        await runtime.forget("ada")
        assert "kettle" not in str([record.as_dict() async for record in runtime.events()])


@pytest.mark.parametrize("how", ["emit", "ask_agent"])
async def test_an_unfinished_run_keeps_what_it_needs_and_all_goes_once_it_ends(db, clock, how):
    async def plan(ctx):
        await ctx.ask_agent(Passed(text="done"))
        await getattr(ctx, how)(Passed(text="hold"))

    async with opened(db, clock, forgetful(plan), Holder()) as runtime:
        await runtime.run(Said(text="hi"))
        pruned = await prune_all(runtime, clock)
        assert (pruned.runs, sum(pruned.kept.values())) == ((2, 0) if how == "emit" else (0, 1))
    async with opened(db, clock, forgetful(plan), Holder()) as runtime:
        await assert_a_rebuild_changes_nothing(runtime)
        await runtime.answer((await runtime.inbox())[0].id, True)
        await runtime.idle()
        assert all([(await runtime.replay(run.id)).whole for run in await runtime.runs()])
        assert {run.status for run in await runtime.runs()} == {"completed"}
        await prune_all(runtime, clock)
        assert await left(runtime) == []


async def test_a_run_stays_for_its_fork_and_for_an_agent_that_has_not_read_its_trigger(db, clock):
    async with opened(db, clock, Plain(), Chat(), execute=["Plain"]) as runtime:
        run = await runtime.run(Wrote(), "Plain")
        assert (await prune_all(runtime, clock)).kept == {"until Chat has read their events": 1}
    async with opened(db, clock, Plain(), Chat()) as runtime:
        await runtime.idle()
        clock.advance(DAY)
        fork = await runtime.fork(run.id)
        assert (await runtime.prune(older_than="1h")).runs == 0
        assert (await runtime.replay(fork.id)).whole
        assert (await prune_all(runtime, clock)).runs == 3


async def test_timers_fire_as_they_would_have_and_leave_nothing_once_over(db, clock):
    async def plan(ctx):
        await ctx.schedule(Passed(text="once"), after=100)
        await ctx.schedule(Passed(text="cancelled"), after=100, name="other")
        await ctx.unschedule("other")

    async with opened(db, clock, forgetful(plan), Holder()) as runtime:
        await runtime.schedule(Passed(text="tick"), every=30, name="tick")
        await runtime.run(Said(text="hi"))
        fired = []
        for _ in range(6):
            clock.advance(28)
            await runtime.idle()
            fired += [run.output for run in await runtime.runs(agent="Holder")]
            await runtime.idle()
            await runtime.prune(older_than="0s")
            await runtime.rebuild()
        assert sorted(fired) == ["once"] + ["tick"] * 5
        assert await left(runtime) == ["TimerSet", "TimerFired"]


async def test_an_id_is_free_again_only_if_nothing_is_left_of_its_run(db, clock):
    async with opened(db, clock, Holder(), Chat()) as runtime:
        events = {"a": Passed(text="x"), "b": Wrote(user="ada")}
        for name, event in events.items():
            await runtime.run(event, id=name)
        await prune_all(runtime, clock)
        assert (await runtime.run(events["a"], id="a")).output == "x"
        with pytest.raises(UsageError, match="pruned"):
            await runtime.run(events["b"], id="b")


async def test_an_archived_run_replays_from_its_file_and_a_bad_folder_loses_nothing(db, clock):
    async with opened(db, clock, Clerk(), model=ScriptedModel([LOOK_UP, YES])) as runtime:
        run = await runtime.run(A17)
        (db.parent / "file").touch()
        with pytest.raises(StorageError, match="cannot archive in"):
            await prune_all(runtime, clock, archive=db.parent / "file")
        assert (await prune_all(runtime, clock, archive=db.parent / "old")).runs == 1
    assert replay(db.parent / f"old/{run.id}.jsonl", Clerk()).output == YES


async def test_forgetting_a_tenant_finds_its_pruned_spending(db, clock):
    agent = type("Plain", (Plain,), {"tenant": lambda self, event: event.user})()
    async with opened(db, clock, agent) as runtime:
        for user in ("acme", "bolt"):
            await runtime.run(Wrote(user=user))
        await prune_all(runtime, clock)
        await runtime.forget(tenant="acme")
        assert [(it.tenant, it.calls) for it in await runtime.spend()] == [(None, 1), ("bolt", 1)]
        await assert_a_rebuild_changes_nothing(runtime)


seen = sa.Table("seen", sa.MetaData(), sa.Column("position", sa.Integer))


class Seen(Projection):
    metadata, handles = seen.metadata, (Wrote, RunCompleted)

    def apply(self, db, record):
        db.execute(seen.insert(), {"position": record.position})


class Recent(Seen):
    def remove_events(self, db, positions):
        db.execute(seen.delete().where(seen.c.position.in_(positions)))
        return True


class Replies(Seen):
    handles = (ModelReplied,)


@pytest.mark.parametrize(("kind", "runs", "rows"), [(Seen, 1, 2), (Recent, 1, 0), (Replies, 0, 1)])
async def test_a_projection_keeps_its_events_unless_it_can_remove_them(db, clock, kind, runs, rows):
    async with opened(db, clock, Plain(), projections=[kind()]) as runtime:
        await runtime.run(Wrote())
        await runtime.query(kind, seen.select())
    async with Runtime(db, clock=clock) as elsewhere:
        assert (await prune_all(elsewhere, clock)).runs == runs
    async with opened(db, clock, Plain(), projections=[kind()]) as runtime:
        assert len(await runtime.query(kind, seen.select())) == rows
        await runtime.rebuild()
        assert len(await runtime.query(kind, seen.select())) == rows
        assert len(await runtime.runs()) == 1 - runs


async def test_a_projection_that_an_erasure_has_dropped_still_keeps_its_events(db, clock):
    async with opened(db, clock, Plain(), Chat(), projections=[Seen()]) as runtime:
        for user in ("ada", None):
            await runtime.publish(Wrote(user=user))
        await runtime.idle()
        await runtime.query(Seen, seen.select())
    async with Runtime(db, clock=clock) as elsewhere:
        await elsewhere.forget("ada")
        assert (await prune_all(elsewhere, clock)).runs == 4
    async with Runtime(db, projections=[Seen()]) as runtime:
        assert len(await runtime.query(Seen, seen.select())) == 3


async def test_the_board_stays_as_it_was(db, clock):
    arc = Arc("team", [Role("write"), Role("check")])
    async with opened(db, clock, *arc.agents) as runtime:
        await runtime.run(arc.goal("a poem"))
        before = await Board(runtime).tickets()
        assert (await prune_all(runtime, clock)).runs == 3
        await runtime.rebuild()
        assert await Board(runtime).tickets() == before != []


async def test_a_policy_in_the_file_prunes_by_itself(db, clock):
    (settings := db.parent / "ampere.toml").write_text(
        '[retention]\nolder_than = "5s"\narchive = "old"'
    )
    async with opened(db, clock, Plain(), config=settings) as runtime:
        with runtime.subscribe() as live:
            run = await runtime.run(Wrote())
            clock.advance(6)
            async for record in live:
                if record.type == "ampere.RunsPruned":
                    break
        assert await runtime.runs() == [] and (db.parent / f"old/{run.id}.jsonl").exists()


@pytest.mark.sqlite
@pytest.mark.parametrize("age", ["30", "1M", "-1d", "soon", 30, timedelta(-1)])
async def test_an_age_that_could_be_misread_is_refused(age):
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match='such as "30d"'):
            await runtime.prune(older_than=age)


@pytest.mark.slow
async def test_the_command_prunes_and_a_backup_follows(db):
    async with Runtime(db, agents=[Plain()], model=ScriptedModel(["ok"])) as runtime:
        for number in range(150):
            await runtime.run(Wrote(text=f"{number} " * 500))
    source, size = Location(db).url or db, len(stored_bytes(db))
    assert (await cli(db, "copy", source, "backup.db")).returncode == 0
    done = await cli(db, "prune", "--older-than", "0s", "--json")
    assert json.loads(done.stdout)["runs"] == 150
    assert (await cli(db, "copy", source, "backup.db")).returncode == 0
    assert await verified(db) == await verified(db, "--db", "backup.db")
    assert sql(db, "SELECT count(*) FROM ampere_pruned")[0][0] < 50
    assert Location(db).url or len(stored_bytes(db)) < size / 4


async def logged(runtime):
    return str([record.as_dict() async for record in runtime.events()])


async def test_a_timers_name_can_be_used_again(db, clock):
    async with opened(db, clock, Chat()) as runtime:
        for count in (1, 2):
            await runtime.schedule(Wrote(user="ada"), after=0, name="remind")
            assert (await prune_all(runtime, clock)).runs == 1
            assert len(await runtime.history("Chat", "ada")) == 2 * count


class Sender(Agent[Wrote, None]):
    memory_mode = "off"

    def key(self, trigger):
        return trigger.user

    def tenant(self, trigger):
        return "acme"

    async def perceive(self, ctx):
        if ctx.trigger.text.startswith("pass"):
            await ctx.emit(Passed(text=ctx.trigger.text))
        raise ValueError("so that it leaves no turn")


class Learner(Agent[Wrote | Passed, None]):
    def key(self, trigger):
        return None

    def tenant(self, trigger):
        return "acme"

    def accepts(self, trigger):
        return isinstance(trigger, Passed) or not trigger.text.startswith("pass")

    async def plan(self, ctx, observation):
        return Plan()

    async def learn(self, ctx, outcome):
        return [Lesson(ctx.trigger.text, "noted", scope="agent")]


@pytest.mark.parametrize("text", ["zanzibar", "pass zanzibar"])
async def test_what_a_run_beside_or_after_theirs_had_learned_is_still_forgotten(db, clock, text):
    async with opened(db, clock, Sender(), Learner()) as runtime:
        await runtime.publish(event := Wrote(user="ada", text=text), id="first")
        assert (await prune_all(runtime, clock)).runs == 2
        await assert_a_rebuild_changes_nothing(runtime)
        with pytest.raises(UsageError, match="pruned"):
            await runtime.run(event, "Sender", id="first")
    async with Runtime(db) as runtime:
        with pytest.raises(UsageError, match="belongs to a tenant"):
            await runtime.forget("ada")
        assert (await runtime.forget("ada", tenant="acme")).other_keys == []
        assert "zanzibar" not in await logged(runtime)


async def test_a_request_that_stays_is_not_answered_again(db, clock):
    kind = type("Requests", (Seen,), {"handles": (Passed,)})
    asker = forgetful(lambda ctx: ctx.ask_agent(Passed(text="x"), agent="Holder"))
    async with (
        opened(db, clock, Holder()),
        opened(db, clock, asker, projections=[kind()]) as runtime,
    ):
        await runtime.run(Said(text="hi"))
        assert [*(await prune_all(runtime, clock)).kept] == [
            "until Holder has recorded its progress"
        ]


async def test_runs_that_each_set_a_timer_leave_only_the_pending_one(db, clock):
    agent = forgetful(lambda ctx: ctx.schedule(Said(text="again"), after=10))
    async with opened(db, clock, agent) as runtime:
        await runtime.publish(Said(text="first"))
        for number in range(4):
            clock.advance(10 * bool(number))
            assert (await prune_all(runtime, clock)).runs == 1
        assert await left(runtime) == ["TimerSet"]
        await assert_a_rebuild_changes_nothing(runtime)


async def test_a_run_supersedes_one_whose_predecessor_was_pruned(db, clock):
    agent = type("Holder", (Holder,), {"overlap": "supersede"})()
    async with opened(db, clock, agent) as runtime:
        for _ in range(2):
            await runtime.run(Passed(text="hold"))
        assert (await prune_all(runtime, clock)).runs == 1
        assert (await runtime.run(Passed(text="go"))).output == "go"


@pytest.mark.parametrize("how", ["remove", "erase"])
async def test_an_attachment_that_is_sent_again_meanwhile_stays(db, clock, how, monkeypatch):
    photo, loop, real = (
        Attachment(b"a picture", "image/png"),
        asyncio.get_running_loop(),
        getattr(Log, how),
    )

    def late(*arguments):
        monkeypatch.setattr(Log, how, real)
        asyncio.run_coroutine_threadsafe(
            runtime.run(Wrote(user="bob", files=(photo,))), loop
        ).result()
        real(*arguments)

    agent = type("Chat", (Chat,), {"memory_mode": "off", "perceive": Sender.perceive})()
    async with opened(db, clock, agent) as runtime:
        await runtime.run(Wrote(user="ada", files=(photo,)))
        monkeypatch.setattr(Log, how, late)
        await (prune_all(runtime, clock) if how == "remove" else runtime.forget("ada"))
        assert [record.event.files async for record in runtime.events(Wrote) if record.data][
            -1
        ] == (photo,)


async def test_a_served_chat_goes_on_after_its_runs_are_pruned(db, clock):
    async with served(db=db, clock=clock) as it:
        first = text_in(await it.ag_ui("hello"))
        assert (await prune_all(it.runtime, clock)).runs == 1
        messages = [
            *ag_ui_input("hello")["messages"],
            {"id": "a1", "role": "assistant", "content": first},
        ]
        messages.append({"id": "m2", "role": "user", "content": "hello"})
        assert text_in(await it.ag_ui("", messages=messages)) == f"{first} | hello"
        assert "its run was pruned" in (await it.ag_ui("hello"))[-1]["message"]
