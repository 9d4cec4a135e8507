import asyncio
import shutil
import threading
from contextlib import suppress

import pytest
import sqlalchemy as sa

from ampere import Runtime, StorageError, UsageError
from ampere.projections import Projection
from ampere.testing import ManualClock
from tests.support.shop import Echo, Said, planning, run_once, until

pytestmark = pytest.mark.contract

words = sa.Table("words", sa.MetaData(), sa.Column("text", sa.Text))


class Words(Projection):
    metadata = words.metadata
    handles = (Said,)

    def __init__(self, fails_on=None):
        self.fails_on = fails_on
        self.applied = 0

    def apply(self, db, record):
        self.applied += 1
        db.execute(words.insert().values(text=record.event.text))
        if record.event.text == self.fails_on:
            raise ValueError("a bug")


async def publish_and_read(db, texts, projection=None):
    projection = projection or Words()
    async with Runtime(db, projections=[projection]) as runtime:
        for text in texts:
            await runtime.publish(Said(text=text))
        return "".join(row["text"] for row in await runtime.query(type(projection), words.select()))


async def test_a_read_catches_up_and_a_restart_applies_nothing_twice(db):
    assert await publish_and_read(db, "ab") == "ab"
    projection = Words()
    assert await publish_and_read(db, "c", projection) == "abc"
    assert projection.applied == 1


async def test_rows_and_position_commit_together_and_a_failure_harms_nothing_else(db):
    async with Runtime(db, agents=[Echo()], projections=[Words(fails_on="b")]) as runtime:
        assert [(await runtime.run(Said(text=text))).output for text in "abc"] == list("abc")
        with pytest.raises(StorageError, match=r"Words fails .* a bug"):
            await runtime.query(Words, words.select())
    assert await publish_and_read(db, "") == "abc"


async def test_a_new_version_or_a_rebuild_starts_over(db, monkeypatch):
    await publish_and_read(db, "ab")
    monkeypatch.setattr(Words, "version", 2)
    projection = Words()
    async with Runtime(db, projections=[projection]) as runtime:
        assert len(await runtime.query(Words, words.select())) == 2
        await runtime.rebuild(Words)
        assert len(await runtime.query(Words, words.select())) == 2
    assert projection.applied == 4


@pytest.mark.parametrize("later", ["", "xyz"])
@pytest.mark.sqlite
async def test_projections_follow_a_log_that_was_restored_from_a_backup(db, later):
    await publish_and_read(db, "a")
    shutil.copy(db, db.parent / "backup")
    await publish_and_read(db, "bc")
    shutil.copy(db.parent / "backup", db)
    assert await publish_and_read(db, later) == "a" + later


@pytest.mark.sqlite
async def test_runs_traces_and_memory_are_rebuilt_from_the_log_alone(db):
    run, trace, _ = await run_once(Echo(), db=db)
    db.with_name("ampere.db-projections").unlink()
    async with Runtime(db) as runtime:
        assert await runtime.runs() == [run]
        assert (await runtime.trace(run.id[:6])).model_dump() == trace.model_dump()
    _, trace, _ = await run_once(Echo(), db=db)
    assert trace.calls[0].data["memories"][0]["run"] == run.id


async def test_a_query_cannot_change_a_projection(db):
    await publish_and_read(db, "a")
    async with Runtime(db, projections=[Words()]) as runtime:
        with suppress(StorageError):  # one store refuses it, and the other undoes it
            await runtime.query(Words, words.delete().returning(words))
        assert await runtime.query(Words, words.select()) == [{"text": "a"}]


async def test_a_run_reads_a_projection_as_it_was_when_replayed(db):
    agent = planning(lambda ctx: ctx.query(Words, words.select()))
    async with Runtime(db, agents=[agent], projections=[Words()]) as runtime:
        run = await runtime.run(Said(text="a"))
        await runtime.run(Said(text="b"))
        assert (await runtime.replay(run.id)).output == run.output == "[{'text': 'a'}]"


async def test_a_projection_must_be_given_to_the_runtime():
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match=r"projections=\[Words\(\)\]"):
            await runtime.query(Words, words.select())


async def test_a_slip_in_a_projection_is_named():
    class Eager(Projection):
        metadata, handles = sa.Table("eager", sa.MetaData(), sa.Column("n")).metadata, (Said,)

        async def apply(self, db, record): ...

    class Bare(Eager):
        handles = Said

    for kind, slip in (Eager, "cannot be async"), (Bare, r"is a tuple: \(Said,\)"):
        with pytest.raises(UsageError, match=slip):
            await Runtime(":memory:", projections=[kind()]).__aenter__()
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match="by its class: Eager"):
            await runtime.query(Eager(), sa.select(1))


lengths = sa.Table("lengths", sa.MetaData(), sa.Column("word", sa.Text), sa.Column("n", sa.Integer))


class Lengths(Projection):
    metadata, handles = lengths.metadata, (Said,)

    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def apply(self, db, record):
        db.execute(lengths.insert(), {"word": record.event.text, "n": len(record.event.text)})
        self.entered.set()
        assert self.released.wait(60)


async def test_a_projection_that_is_stuck_holds_up_no_run_and_no_other_projection(db):
    agent, stuck = planning(lambda ctx: ctx.query(Words, words.select())), Lengths()
    async with Runtime(db, agents=[agent], projections=[stuck, Words()]) as runtime:
        await runtime.run(Said(text="a"))
        reading = asyncio.create_task(runtime.query(Lengths, lengths.select()))
        try:
            await until(stuck.entered.is_set)
            assert (await runtime.run(Said(text="b"))).output == "[{'text': 'a'}, {'text': 'b'}]"
            assert len(await runtime.runs()) == 2 and not reading.done()
        finally:
            stuck.released.set()
            await reading


@pytest.mark.parametrize("in_memory", [False, True])
async def test_a_query_joins_the_tables_of_two_projections(db, in_memory):
    (other := Lengths()).released.set()
    async with Runtime(":memory:" if in_memory else db, projections=[Words(), other]) as runtime:
        for text in ("a", "bc"):
            await runtime.publish(Said(text=text))
            await runtime.query(Lengths, lengths.select())
            join = sa.select(sa.func.max(lengths.c.n).label("n")).join(
                words, words.c.text == lengths.c.word
            )
            assert await runtime.query(Words, join) == [{"n": len(text)}]


def second_version():
    table = sa.Table("words", sa.MetaData(), sa.Column("upper", sa.Text))

    def apply(self, db, record):
        self.applied += 1
        db.execute(table.insert(), {"upper": record.event.text.upper()})

    return type(
        "Words", (Words,), {"metadata": table.metadata, "version": 2, "apply": apply}
    )(), table


async def test_two_versions_of_a_projection_work_side_by_side_in_a_rolling_deploy(db):
    old, (new, table) = Words(), second_version()
    async with Runtime(db, projections=[old]) as first, Runtime(db, projections=[new]) as second:
        for count, text in enumerate("abc", 1):
            await first.publish(Said(text=text))
            assert len(await first.query(Words, words.select())) == count
            assert (await second.query(type(new), table.select()))[-1] == {"upper": text.upper()}
    assert (old.applied, new.applied) == (3, 3)


@pytest.mark.slow
@pytest.mark.sqlite
async def test_a_version_that_nobody_has_used_for_a_day_is_dropped(db):
    clock, (new, _) = ManualClock(), second_version()
    async with Runtime(db, projections=[Words()], clock=clock) as runtime:
        await runtime.publish(Said(text="zanzibar"))
        await runtime.query(Words, words.select())
        await runtime.publish(Said(text="later"))
    clock.advance(2 * 86400)
    (old,) = db.parent.glob("*-words_*_1")
    async with Runtime(db, agents=[Echo()], projections=[new], clock=clock):
        await until(lambda: b"zanzibar" not in old.read_bytes())
