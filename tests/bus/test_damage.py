"""Damage is found, stays local, and can be salvaged."""

import sqlite3
from contextlib import closing

import pytest

from ampere import Agent, Event, Runtime, StorageError, UsageError, tool
from ampere.bus.storage.location import Location
from ampere.bus.storage.rows import Row, checksum_of
from ampere.config import Budget, Config
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.storage import cli, delete, set_state, sql, state_at, verified

pytestmark = pytest.mark.contract(slow_on_postgres=True)


class Wrote(Event):
    user: str
    text: str = "hello"


class Teller(Agent[Wrote, str]):
    def __init__(self):
        self.paid = []

    def key(self, trigger):
        return trigger.user

    @tool(approval=lambda text: text == "hold")
    def pay(self, ctx, text: str) -> str:
        self.paid.append(ctx.key)
        return "paid 10"


def reply(request):
    wants_hold = "hold" in request.messages[-1].text
    return ToolCall("pay", {"text": "hold" if wants_hold else "go"}) if request.step == 1 else "ok"


def bank(db, teller=None, **options):
    config = Config(budgets=[Budget(calls=1000, per="day")])
    agents = [teller or Teller()]
    return Runtime(db, agents=agents, model=ScriptedModel(reply), config=config, **options)


async def fill(db, *users):
    """Returns the records."""
    async with bank(db) as runtime:
        for user in users:
            await runtime.run(Wrote(user=user))
    async with Runtime(db) as runtime:
        return [record async for record in runtime.events()]


def first(records, kind, key="ann"):
    return next(r for r in records if r.type.endswith(kind) and r.key in (key, None))


def garble(db, position):
    set_state(db, position, b"\0\xff")


def alter(db, position):
    state = state_at(db, position)
    set_state(db, position, state[:-1] + b',"more":1}')


def cut_short(db, position):
    set_state(db, position, state_at(db, position)[:-1])


def blank(db, position):
    set_state(db, position, state_at(db, position).partition(b"\n")[0] + b"\n")


def rename(db, position):
    sql(
        db,
        "UPDATE ampere_events SET topic = 'ampere.RunStarted.' WHERE notification_id = ?",
        position,
    )


def forge(db, position):
    """Changes a row, and gives it the checksum that fits."""
    columns = "originator_id, originator_version, topic, state, checksum, notification_id"
    row = Row(
        *sql(db, f"SELECT {columns} FROM ampere_events WHERE notification_id = ?", position)[0]
    )
    state = row.state.replace(b'"v":1', b'"v": 1')
    checksum = checksum_of(*row[:3], state, row.link, bytes(8))
    sql(
        db,
        "UPDATE ampere_events SET state = ?, checksum = ? WHERE notification_id = ?",
        state,
        checksum,
        position,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "kind", "fault"),
    [
        (alter, "ToolFinished", "event {}: it is damaged"),
        (blank, "Wrote", "event {}: it is damaged"),
        (rename, "RunCompleted", "event {}: it is damaged"),
        (delete, "RunCompleted", "event {}: it is missing"),
        (forge, "ToolFinished", "does not follow from the event before it"),
    ],
)
async def test_verify_finds_an_event_that_was_changed_blanked_or_removed(db, harm, kind, fault):
    position = first(await fill(db, "ann", "bob"), kind).position
    harm(db, position)
    found = await verified(db)
    assert [fault.format(position) in each for each in found["faults"]] == [True]
    assert found["digest"] is None


@pytest.mark.slow
async def test_a_kept_digest_holds_through_erasure_pruning_and_a_copy_but_no_forgery(db):
    records = await fill(db, "ann", "bob", "cy")
    kept = (await verified(db))["digest"]
    clock = ManualClock()
    clock.advance(10**9)
    async with bank(db, clock=clock) as runtime:
        await runtime.forget("bob")
        assert (await runtime.prune(older_than="1d")).runs == 3
        await runtime.run(Wrote(user="di"))
    assert (await verified(db, "--digest", kept))["faults"] == []
    assert (await cli(db, "copy", source_of(db), "copy.db")).returncode == 0
    assert await verified(db, "--db", "copy.db", "--digest", kept) == await verified(db)

    forge(db, first(records, "Wrote").position)  # alone in its stream, so no other row shows it
    assert (await verified(db))["faults"] == []
    assert "not those of the given digest" in (await verified(db, "--digest", kept))["faults"][0]


def source_of(db):
    return Location(db).url or db


@pytest.mark.slow
async def test_a_kept_digest_shows_that_the_end_was_cut_off(db):
    records = await fill(db, "ann")
    kept = (await verified(db))["digest"]
    delete(db, records[-1].position)
    assert "the log ends at event" in " ".join((await verified(db, "--digest", kept))["faults"])
    refused = await cli(db, "verify", "--digest", kept[:-1])
    assert refused.returncode == 2 and "not a whole head digest" in refused.stderr


KINDS = (
    *("Wrote", "RunStarted", "OutcomeRecorded", "KnowledgeStored", "HistoryExtended"),
    *("ModelReplied", "TextOutput", "RunCompleted"),
)


@pytest.mark.parametrize(
    ("harm", "kind"),
    [
        *((garble, kind) for kind in KINDS),
        (cut_short, "ModelReplied"),
        (delete, "RunStarted"),
        (delete, "Wrote"),
        (rename, "RunCompleted"),
    ],
)
async def test_one_damaged_row_affects_only_its_own_run(db, harm, kind):
    harm(db, first(await fill(db, "ann", "bob"), kind).position)
    async with bank(db, teller := Teller()) as runtime:
        await runtime.rebuild()
    async with bank(db, teller) as runtime:
        assert (await runtime.forget("bob")).runs == 1
        assert [(await runtime.run(Wrote(user=it))).output for it in ("cy", "ann")] == ["ok"] * 2
        await runtime.idle()
        assert "running" not in {run.status for run in await runtime.runs()}
        assert all([await runtime.trace(run.id) for run in await runtime.runs()])
    assert teller.paid == ["cy", "ann"]


@pytest.mark.parametrize("kind", ["AgentAdvanced", "BudgetCharged"])
async def test_a_damaged_checkpoint_or_total_gives_way_to_the_one_before(db, kind):
    records = await fill(db, "ann")
    garble(db, first(records[::-1], kind).position)
    async with bank(db, teller := Teller()) as runtime:
        assert (await runtime.run(Wrote(user="bob"))).output == "ok"
        await runtime.idle()
    assert teller.paid == ["bob"]


@pytest.mark.parametrize(
    ("harm", "kind"), [(alter, "ModelReplied"), (garble, "ToolCalled"), (delete, "ModelCalled")]
)
async def test_an_unfinished_run_with_damage_fails_and_frees_its_key(db, harm, kind):
    async with bank(db) as runtime:
        held = await runtime.run(Wrote(user="ann", text="hold"))
        behind = await runtime.run(Wrote(user="ann"))
        harm(db, first([record async for record in runtime.events()], kind).position)
    async with bank(db, teller := Teller()) as runtime:
        await runtime.answer(held.questions[0].id, True)
        await runtime.idle()
        assert (await runtime.get(held.id)).code == "damaged"
        assert (await runtime.get(behind.id)).output == "ok"
        with pytest.raises(UsageError, match=r"damaged|missing"):
            await runtime.replay(held.id)
    assert teller.paid == ["ann"]


async def test_forgetting_a_key_erases_its_damaged_rows_too(db):
    alter(db, position := first(await fill(db, "ann"), "ToolFinished").position)
    async with bank(db) as runtime:
        await runtime.forget("ann")
    assert b"paid" not in state_at(db, position)


async def test_a_damaged_revocation_is_never_passed_over(db):
    async with Runtime(db) as runtime:
        await runtime.revoke("Teller", "model:scripted")
    garble(db, 2)
    with pytest.raises(StorageError, match=r"log:grants, is damaged; `ampere copy --salvage`"):
        await Runtime(db).__aenter__()


@pytest.mark.slow
async def test_salvage_saves_the_rest_of_a_log_that_cannot_be_copied(db):
    records = await fill(db, "ann", "bob", "cy")
    garble(db, first(records, "OutcomeRecorded").position)
    delete(db, first(records, "ToolCalled", "bob").position)
    refused = await cli(db, "copy", source_of(db), "copy.db")
    assert refused.returncode and "--salvage" in refused.stderr
    saved = await cli(db, "copy", "--salvage", source_of(db), "saved.db")
    assert "1 event damaged, 1 missing" in saved.stdout and "OutcomeRecorded" in saved.stdout
    assert (await verified(db, "--db", "saved.db"))["faults"] == []
    listed = await cli(db, "runs", "--db", "saved.db")
    assert listed.stdout.count("completed") == 3


@pytest.mark.slow
@pytest.mark.sqlite
async def test_salvage_reads_around_a_page_that_the_disk_has_lost(db):
    records = await fill(db, *(f"user{number}" for number in range(10)))
    with closing(sqlite3.connect(db)) as connection:
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    stored = bytearray(db.read_bytes())
    start = (
        stored.rindex(state_at(db, first(records, "ToolFinished", "user5").position)) // size * size
    )
    stored[start : start + size] = bytes(size)
    db.write_bytes(stored)
    assert "missing" in " ".join((await verified(db))["faults"])
    assert (await cli(db, "copy", "--salvage", db, "saved.db")).returncode == 0
    assert (await verified(db, "--db", "saved.db"))["faults"] == []
    async with bank(db.with_name("saved.db")) as runtime:
        await runtime.idle()
        whole = [run for run in await runtime.runs() if run.key != "user5"]
        assert [(await runtime.replay(run.id)).whole for run in whole] == [True] * 9


async def test_a_repeating_timer_goes_on_past_a_damaged_firing(db):
    async with bank(db, teller := Teller(), clock=(clock := ManualClock())) as runtime:
        await runtime.schedule(Wrote(user="ann"), after=0, every=60)
        await runtime.idle()
        garble(db, first([record async for record in runtime.events()], "TimerFired").position)
        await runtime.rebuild()
    async with bank(db, teller, clock=clock) as runtime:
        for _ in range(3):
            await runtime.idle()
            clock.advance(60)
    assert teller.paid == ["ann"] * 3
