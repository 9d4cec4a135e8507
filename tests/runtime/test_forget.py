"""Erasing a key."""

import asyncio
import json
import random
from contextlib import nullcontext, suppress

import psycopg
import pytest
import sqlalchemy as sa

from ampere import Agent, Attachment, Event, Lesson, Plan, Runtime, UsageError, tool
from ampere.bus.storage.location import Location
from ampere.bus.storage.log import Log
from ampere.config import Config, ModelInfo
from ampere.projections import Projection
from ampere.surfaces import Confirmation
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import Said, ampere, planning, stored_bytes
from tests.support.storage import assert_a_rebuild_changes_nothing, sql

pytestmark = pytest.mark.contract

ADA = "ada@example.com"
PRIVATE = Attachment(b"zanzibar-passport" * 20, "image/png")
SHARED = Attachment(b"the shop's logo" * 20, "image/png")


class Wrote(Event):
    customer: str
    text: str
    files: list[Attachment] = []


class Answered(Event):
    text: str


class Desk(Agent[Wrote, Answered]):
    def key(self, trigger):
        return trigger.customer

    @tool(approval=lambda text: "approve" in text)
    async def note(self, ctx, text: str) -> str:
        await ctx.schedule(Wrote(customer=ctx.key, text=text), after=3600)
        return f"noted: {text}" * 200  # long enough for overflow pages


class Archivist(Agent[Answered, str]):
    def key(self, trigger):
        return None

    max_memories = 0


letters = sa.Table("letters", sa.MetaData(), sa.Column("text", sa.Text))


class Letters(Projection):
    metadata, handles = letters.metadata, (Wrote,)

    def apply(self, db, record):
        db.execute(letters.insert(), {"text": record.event.text})


def reply(request):
    text = next(m.text for m in reversed(request.messages) if m.role == "user")[-200:]
    if request.agent == "Archivist":
        return text
    return ToolCall("note", {"text": text}) if request.step == 1 else Answered(text=text)


def shop(db, clock):
    return Runtime(
        db,
        agents=[Desk(), Archivist()],
        model=ScriptedModel(reply, tokens=(10, 5)),
        config=Config(models={"scripted": ModelInfo(input_price=1, output_price=1)}),
        projections=[Letters()],
        clock=clock,
    )


@pytest.mark.slow
@pytest.mark.sqlite
async def test_nothing_of_a_key_is_left_in_any_file_and_the_rest_is_whole(db):
    clock = ManualClock()
    async with shop(db, clock) as runtime:
        await runtime.import_history("Desk", ADA, [{"role": "user", "content": "zanzibar it is"}])
        await runtime.memory.add("Desk", Lesson("trips", "likes zanzibar"), key=ADA)
        for n in range(10):
            await runtime.run(Wrote(customer=ADA, text=f"zanzibar {n}", files=[PRIVATE, SHARED]))
            bob = await runtime.run(Wrote(customer="bob", text=f"kettle {n}", files=[SHARED]))
        waiting = await runtime.run(Wrote(customer=ADA, text="approve zanzibar"))
        queued = await runtime.run(Wrote(customer=ADA, text="zanzibar again"))
        await runtime.idle()
        assert len(await runtime.query(Letters, letters.select())) == 22
        spent, before = await runtime.spend(), await runtime.trace(bob.id)
        places = [(record.position, record.id) async for record in runtime.events()]
        traces = (b"zanzibar", ADA.encode(), PRIVATE.base64[:24].encode())
        assert all(trace in stored_bytes(db) for trace in traces)

        async with Runtime(db) as elsewhere:  # it knows neither the agents nor the projection
            erased = await elsewhere.forget(ADA)
        assert [trace for trace in traces if trace in stored_bytes(db)] == []

        assert (erased.runs, erased.attachments) == (22, 1)
        records = [record async for record in runtime.events()]
        assert [(record.position, record.id) for record in records[: len(places)]] == places
        assert "ampere.KeyForgotten" in [record.type for record in records[len(places) :]]
        assert {(await runtime.get(run.id)).status for run in (waiting, queued)} == {"cancelled"}
        assert await runtime.inbox() == await runtime.history("Desk", ADA) == []
        assert await runtime.spend() == spent
        assert (await runtime.trace(bob.id)).model_dump() == before.model_dump()
        assert (await runtime.replay(bob.id)).whole
        assert before.prompt("plan.1")[1][-1].attachments == (SHARED,)
        assert len(await runtime.query(Letters, letters.select())) == 10
        assert await runtime.memory.search("kettle", key="bob")
        assert all([await runtime.trace(run.id) for run in await runtime.runs()])

        clock.advance(3600)
        await runtime.idle()
        assert {run.key for run in await runtime.runs(limit=None)} == {None, "bob"}
    assert [trace for trace in traces if trace in stored_bytes(db)] == []


async def test_a_forgotten_key_and_its_attachment_can_come_back():
    async with shop(":memory:", ManualClock()) as runtime:
        letter = Wrote(customer=ADA, text="hello", files=[PRIVATE])
        await runtime.run(letter)
        await runtime.forget(ADA)
        assert (await runtime.forget(ADA)).events == 0
        run = await runtime.run(letter)
        (message,) = (await runtime.trace(run.id)).prompt("plan.1")[1]
    assert message.attachments == (PRIVATE,) and "earlier runs" not in message.text


@pytest.mark.slow
@pytest.mark.sqlite
async def test_every_command_copes_with_an_erased_run(db):
    async with shop(db, ManualClock()) as runtime:
        await runtime.revoke("Desk", "knowledge_query:agent")  # for a denial in the trace
        run = await runtime.run(Wrote(customer=ADA, text="zanzibar"))
        await runtime.idle()

    def cli(*arguments):
        done = ampere(*arguments, cwd=db.parent)
        assert done.returncode == 0, done.stderr
        return done.stdout

    memory = json.loads(cli("knowledge", "search", "zanzibar", "--key", ADA, "--json"))
    assert memory["key"] == ADA
    assert "ToolFinished noted" in cli("knowledge", "why", memory["id"])
    assert ADA in cli("knowledge", "show", memory["id"]) and "zanzibar" in cli("outcomes")
    assert "Erased 2 runs" in cli("forget", ADA)
    shown = cli("trace", run.id) + cli("diff", run.id, run.id) + cli("events") + cli("outcomes")
    assert "(erased)" in shown and "zanzibar" not in shown
    async with shop(db, ManualClock()) as runtime:
        for again in (runtime.replay, runtime.fork):
            with pytest.raises(UsageError, match="erased"):
                await again(run.id)


class Tick(Event):
    pass


async def test_forgetting_revives_no_retracted_lesson_and_no_cancelled_timer(db):
    class Sharer(Agent[Wrote, None]):
        def key(self, trigger):
            return trigger.customer

        async def plan(self, ctx, observation):
            if ctx.key == ADA:
                await ctx.unschedule("tick")
            return Plan()

        async def learn(self, ctx, outcome):
            return [Lesson("kettles", "hit them", scope="agent")]

    clock = ManualClock()
    async with Runtime(db, agents=[Sharer()], clock=clock) as runtime:
        await runtime.schedule(Tick(), after=60, name="tick")
        for customer in (ADA, "bob"):
            await runtime.run(Wrote(customer=customer, text="x"))
        await runtime.memory.retract((await runtime.memory.search("kettles"))[0].id)
        await runtime.forget(ADA)
        assert await runtime.memory.search("kettles") == []
    clock.advance(60)
    async with Runtime(db, agents=[Sharer()], clock=clock) as runtime:
        await runtime.idle()
        assert [record async for record in runtime.events(Tick)] == []


async def test_a_run_upstream_goes_on_and_other_keys_are_named():
    class Auditor(Agent[Wrote, None]):
        def key(self, trigger):
            return "the shop"

        async def plan(self, ctx, observation):
            return Plan()

    async def plan(ctx):
        await ctx.emit(Wrote(customer=ADA, text="hello"))
        return (await ctx.ask_person(Confirmation("Go on?"))).value

    agents = [planning(plan), Desk(), Auditor()]
    async with Runtime(":memory:", agents=agents, model=ScriptedModel(reply)) as runtime:
        run = await runtime.run(Said(text="hi"))
        await runtime.idle()
        assert (await runtime.forget(ADA)).other_keys == ["the shop"]
        await runtime.answer(run.questions[0].id, True)
        assert (await runtime.wait(run.id)).output == "True"


async def test_a_run_that_begins_while_its_key_is_forgotten_keeps_no_copy(db):
    async with shop(db, ManualClock()) as runtime:
        await runtime.run(Wrote(customer=ADA, text="zanzibar"))
        await runtime.idle()
        await asyncio.gather(runtime.forget(ADA), runtime.run(Wrote(customer=ADA, text="again")))
    assert b"zanzibar" not in stored_bytes(db)


class Picky(Agent[Wrote, str]):
    def key(self, trigger):
        return trigger.customer

    def accepts(self, trigger):
        return not trigger.text.startswith("/")

    async def learn(self, ctx, outcome):
        return [Lesson(ctx.trigger.text, "be kind", scope="agent")]


async def correct_twice(runtime, customer, text):
    await runtime.run(Wrote(customer=customer, text=text))
    (memory,) = await runtime.memory.search(text)
    await runtime.memory.correct(await runtime.memory.correct(memory.id, "be brief"), "be clear")


async def decline(runtime, customer, text):
    await runtime.publish(Wrote(customer=customer, text=f"/{text}"))


async def set_timer(runtime, customer, text):
    await runtime.schedule(Wrote(customer=customer, text=text), after=60)


async def set_declined_timer(runtime, customer, text):
    await runtime.schedule(Wrote(customer=customer, text=f"/{text}"), after=0, every=60)


@pytest.mark.parametrize("leave", [correct_twice, decline, set_timer, set_declined_timer])
async def test_text_that_no_run_of_the_key_holds_is_erased_too(db, leave):
    options = {"model": ScriptedModel(["ok"]), "clock": (clock := ManualClock())}
    async with Runtime(db, agents=[Picky()], **options) as runtime:
        await leave(runtime, ADA, "zanzibar")
        await leave(runtime, "bob", "kettle")
        await runtime.idle()
        await runtime.forget(ADA)
        clock.advance(61)
        await runtime.idle()
        log = str([record.as_dict() async for record in runtime.events()])
        assert "zanzibar" not in log and ADA not in log and "kettle" in log


@pytest.mark.parametrize("knows_both", [True, False])
@pytest.mark.parametrize("members", [{"key": lambda *_: "bob"}, {"tenant": lambda *_: "acme"}])
async def test_a_declined_event_stays_if_it_started_another_owners_run(db, members, knows_both):
    taker = type("Taker", (Picky,), {"accepts": lambda *_: True, **members})()
    agents, model = [Picky(), taker], ScriptedModel(["ok"])
    async with Runtime(db, agents=agents, model=model, clock=ManualClock()) as runtime:
        await decline(runtime, ADA, "kettle")
        await set_declined_timer(runtime, ADA, "kettle")
        await runtime.idle()
    async with Runtime(db, agents=agents[: 1 + knows_both], execute=False) as runtime:
        with pytest.raises(UsageError, match="acme") if "tenant" in members else nullcontext():
            assert (await runtime.forget(ADA)).events == 0


async def test_a_correction_stays_if_another_key_met_the_same_situation(db):
    async with Runtime(db, agents=[Picky()], model=ScriptedModel(["ok"])) as runtime:
        await runtime.run(Wrote(customer="bob", text="hello"))
        await correct_twice(runtime, ADA, "hello")
        await runtime.forget(ADA)
        assert [memory.lesson for memory in await runtime.memory.entries("Picky")] == ["be clear"]


@pytest.mark.slow
@pytest.mark.sqlite
async def test_the_command_finds_a_declined_event_through_the_app(db):
    (db.parent / "app.py").write_text(
        "from tests.runtime.test_forget import Picky\nagents = [Picky()]"
    )
    async with Runtime(db) as runtime:
        await decline(runtime, ADA, "zanzibar")
    assert ampere("forget", ADA, "--app", "app.py", cwd=db.parent).returncode == 0
    assert b"zanzibar" not in stored_bytes(db)


class Counted(Letters):
    applied = 0

    def apply(self, db, record):
        self.applied += 1


class Unconcerned(Counted):
    handles = (Tick,)


class Removing(Counted):
    def remove_events(self, db, positions):
        return True


@pytest.mark.parametrize("kind", [Unconcerned, Removing])
async def test_the_work_follows_the_size_of_the_key_and_not_of_the_log(db, kind, monkeypatch):
    read, to_record = [], Log.to_record
    options = {"model": ScriptedModel(["ok"]), "projections": [projection := kind()]}
    async with Runtime(db, agents=[Picky()], **options) as runtime:
        await runtime.publish(Tick())
        await asyncio.gather(
            *(runtime.run(Wrote(customer=f"c{n}", text=f"topic{n}")) for n in range(30))
        )
    async with Runtime(db, agents=[Picky()], execute=False, **options) as runtime:
        await runtime.rebuild()
        applied = projection.applied
        monkeypatch.setattr(Log, "to_record", lambda *row: read.append(it := to_record(*row)) or it)
        assert (await runtime.forget("c7")).runs == 1
        await runtime.query(kind, letters.select())
        await runtime.memory.search("kettle")
        await runtime.spend()
    assert {record.key for record in read if record.run} == {"c7", None}
    assert projection.applied == applied


@pytest.mark.slow
async def test_a_projection_is_given_a_long_erasure_in_pages_that_sql_can_take(db):
    class Paged(Counted):
        def remove_events(self, db, positions):
            pages.append(positions)
            return True

    class Busy(Picky):
        async def plan(self, ctx, observation):
            for _ in range(2100):
                await ctx.emit(Tick())
            return Plan("done")

    pages = []
    async with Runtime(db, agents=[Busy()], projections=[Paged()]) as runtime:
        await runtime.run(Wrote(customer="ada", text="kettles"))
        ticks = {it.position async for it in runtime.events() if it.is_a(Tick)}
        await runtime.query(Paged, letters.select())
        await runtime.forget("ada")
        await runtime.query(Paged, letters.select())
    assert max(map(len, pages)) == 2000 and ticks <= {at for page in pages for at in page}


@pytest.mark.parametrize("seed", range(3))
async def test_what_is_left_of_shared_memory_is_what_a_rebuild_gives(db, seed):
    chance, keys = random.Random(seed), [f"c{number}" for number in range(4)]
    async with Runtime(db, agents=[Picky()], model=ScriptedModel(["ok"], tokens=(3, 2))) as runtime:
        for _ in range(12):
            text = chance.choice(["kettles", "toasters", "ovens"])
            run = await runtime.run(Wrote(customer=chance.choice(keys), text=text))
            if chance.random() < 0.4:
                await runtime.feedback(run.id, *chance.choice([(1,), (0,), (0, "", "better")]))
            if chance.random() < 0.2 and (found := await runtime.memory.entries("Picky")):
                await runtime.memory.correct(chance.choice(found).id, "be brief")
        for key in keys:
            await runtime.forget(key)
            found = await runtime.memory.search("kettles toasters ovens", limit=50)
            await assert_a_rebuild_changes_nothing(runtime)
            again = await runtime.memory.search("kettles toasters ovens", limit=50)
            assert {memory.id for memory in again} == {memory.id for memory in found}


@pytest.mark.slow
@pytest.mark.parametrize("compact", [False, True])
async def test_a_large_log_is_rewritten_only_when_that_is_asked_for(db, compact, request):
    def files():
        if not (url := Location(db).url):
            return stored_bytes(db)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CHECKPOINT")
        return request.getfixturevalue("cluster").table_bytes(url)

    def layout():
        is_shared = Location(db).url
        return sql(
            db,
            "SELECT pg_relation_filenode('ampere_events')"
            if is_shared
            else "PRAGMA schema_version",
        )

    async with Runtime(db, agents=[Picky()], model=ScriptedModel(["ok"])) as runtime:
        await runtime.run(Wrote(customer=ADA, text="zanzibar"))
        for number in range(12):
            await runtime.publish(Said(text=random.Random(number).randbytes(250_000).hex()))
        before = layout()
        await runtime.forget(ADA, compact=compact)
        assert (layout() != before) == compact
        assert b"zanzibar" not in files() or (Location(db).url and not compact)


async def test_a_projection_that_fails_to_remove_events_is_dropped(db):
    broken = type("Broken", (Letters,), {"remove_events": lambda *_: 1 / 0})
    async with Runtime(
        db, agents=[Picky()], model=ScriptedModel(["ok"]), projections=[broken()]
    ) as runtime:
        await runtime.run(Wrote(customer=ADA, text="zanzibar"))
        assert await runtime.query(broken, letters.select())
        await runtime.forget(ADA)
        assert await runtime.query(broken, letters.select()) == []


async def test_an_erasure_that_is_cut_short_is_completed_by_the_next(db, monkeypatch):
    erase, calls = Log.erase, []

    def every_other(*arguments):
        calls.append(None)
        if len(calls) % 2 == 0:
            raise OSError("the power went")
        erase(*arguments)

    async with shop(db, ManualClock()) as runtime:
        await runtime.run(Wrote(customer=ADA, text="zanzibar", files=[PRIVATE]))
        await runtime.idle()
        spent = await runtime.spend()
        monkeypatch.setattr("ampere.runtime.history.forget._A_COMMIT", 1)
        monkeypatch.setattr(Log, "erase", every_other)
        for _ in range(4):
            with suppress(OSError):
                await runtime.forget(ADA)
        log = str([record.as_dict() async for record in runtime.events()])
        assert len(calls) > 4 and "zanzibar" not in log and PRIVATE.base64 not in log
        assert await runtime.spend() == spent
