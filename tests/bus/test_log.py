import asyncio
import sqlite3
import sys
from contextlib import closing
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from ampere import Agent, Event, LimitError, Limits, Runtime, StorageError, UsageError
from ampere.bus.storage import sqlite
from ampere.bus.storage.log import Log
from ampere.events import RunCompleted, UnknownEvent
from tests.support.shop import LOOK_UP, YES, Clerk, Echo, Said, run_once


class Anything(Event):
    value: Any


def edit(db, statement, *values):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(statement, values)


async def read(db, *types):
    async with Runtime(db) as runtime:
        return [record async for record in runtime.events(*types)]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(json_values)
def test_any_json_value_reads_back_unchanged(value):
    async def round_trip():
        async with Runtime(":memory:") as runtime:
            await runtime.publish(Anything(value=value))
            return [record.event async for record in runtime.events(Anything)]

    assert asyncio.run(round_trip()) == [Anything(value=value)]


async def test_a_renamed_class_reads_old_versions_through_its_upcaster(db):
    class Paid(Event):
        euros: int

    class Payment(Event, name="Paid", version=3):
        cents: int
        currency: str

        @classmethod
        def upcast(cls, data, version):
            return {"cents": data["euros"] * 100} if version == 1 else data | {"currency": "EUR"}

    async with Runtime(db) as runtime:
        await runtime.publish(Paid(euros=2))
    async with Runtime(db) as runtime:
        await runtime.publish(Payment(cents=5, currency="USD"))

    assert [record.event for record in await read(db, Payment)] == [
        Payment(cents=200, currency="EUR"),
        Payment(cents=5, currency="USD"),
    ]
    with pytest.raises(StorageError, match="version 3 of Paid"):
        _ = (await read(db, Paid))[1].event


async def test_two_classes_with_one_wire_name_are_refused(db):
    class Other(Event, name="Said"):
        pass

    class Listener(Agent[Other, str]):
        pass

    with pytest.raises(UsageError, match=r"wire name 'Said'.*shop\.Said.*Other"):
        Runtime(db, agents=[Echo(), Listener()], model="unused")
    async with Runtime(db, agents=[Echo()]) as runtime:
        with pytest.raises(UsageError, match="wire name 'Said'"):
            await runtime.publish(Other())


async def test_a_stored_row_that_names_an_importable_class_imports_nothing(db):
    class Importable(Event, name="colorsys:ONE_THIRD"):
        text: str

    async with Runtime(db) as runtime:
        await runtime.publish(Importable(text="hi"))
    sys.modules.pop("colorsys", None)

    assert (await read(db))[-1].event == UnknownEvent(
        type="colorsys:ONE_THIRD", data={"text": "hi"}
    )
    assert "colorsys" not in sys.modules


async def test_every_reader_tolerates_erased_payloads(db):
    run, _, _ = await run_once(Clerk(), [LOOK_UP, YES], db=db)
    edit(db, "UPDATE ampere_events SET state=substr(state, 1, instr(state, x'0a')) WHERE rowid > 2")

    async with Runtime(db) as runtime:
        await runtime.rebuild()
        trace = await runtime.trace(run.id)
        assert [run.status for run in await runtime.runs()] == ["completed"]
        assert {record.data async for record in runtime.events(run=run.id)} == {None}
    assert (len(trace.phases), len(trace.model_calls), len(trace.tool_calls)) == (6, 2, 1)
    assert "A17" not in trace.model_dump_json()


async def test_a_log_in_a_newer_format_is_refused_and_left_untouched(db):
    await read(db)
    newer = """replace(state, '"format":2', '"format":3')"""
    edit(db, f"UPDATE ampere_events SET state=CAST({newer} AS BLOB)")
    before = db.read_bytes()

    with pytest.raises(StorageError, match="log format 3"):
        await read(db)
    assert db.read_bytes() == before


@pytest.mark.parametrize("kind", ["text", "database"])
async def test_a_file_that_is_not_a_log_is_refused_and_left_untouched(db, kind):
    db.write_text("Dear diary\n" * 50) if kind == "text" else edit(db, "CREATE TABLE mine (x)")
    before = db.read_bytes()

    with pytest.raises(StorageError, match="is not an Ampere log"):
        await read(db)
    assert db.read_bytes() == before
    assert list(db.parent.iterdir()) == [db]


async def test_a_path_is_only_a_path(tmp_path):
    db = tmp_path / "é ?mode=memory#:memory:.db"
    async with Runtime(db) as runtime:
        await runtime.publish(Said(text="kept"))
    assert [record.event.text for record in await read(db, Said)] == ["kept"]


@pytest.mark.parametrize(
    ("value", "limit"),
    [("x" * 8 * 1024 * 1024, "event_bytes"), (nested(200), "nesting"), (nested(5000), "nesting")],
    ids=["large", "deep", "very deep"],
)
async def test_an_event_past_a_limit_is_refused_by_name(db, value, limit):
    async with Runtime(db) as runtime:
        with pytest.raises(LimitError, match=f"Limits.{limit}"):
            await runtime.publish(Anything(value=value))
    assert await read(db, Anything) == []


async def test_an_event_at_the_nesting_limit_reads_back(db):
    events = [Anything(value=nested(199)), Anything(value='[{"\\' * 500)]
    async with Runtime(db) as runtime:
        for event in events:
            await runtime.publish(event)
    assert [record.event for record in await read(db, Anything)] == events


async def test_limits_can_be_changed():
    async with Runtime(":memory:", limits=Limits(event_bytes=100)) as runtime:
        with pytest.raises(LimitError, match="event_bytes is 100"):
            await runtime.publish(Said(text="x" * 100))


@pytest.mark.parametrize("event", [RunCompleted(), "text", Anything(value=object())])
async def test_only_a_users_own_storable_event_can_be_published(event):
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError):
            await runtime.publish(event)


async def test_a_secret_field_is_refused_rather_than_stored_as_stars():
    class LoggedIn(Event):
        password: SecretStr

    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match="secret field"):
            await runtime.publish(LoggedIn(password="swordfish"))


async def test_an_export_never_overwrites_the_log(db):
    run, _, _ = await run_once(Clerk(), [YES], db=db)
    async with Runtime(db) as runtime:
        with pytest.raises(UsageError, match="exists"):
            await runtime.export(run.id, db)
        assert (await runtime.get(run.id)).status == "completed"


async def test_an_output_whose_class_has_changed_is_listed_as_data(db):
    class Changed(Event, name="RefundDecided"):
        amount: int

    await run_once(Clerk(), [YES], db=db)
    async with Runtime(db) as runtime:
        runtime.subscribe(Changed).close()
        assert [run.output.data for run in await runtime.runs()] == [YES.model_dump()]


async def test_a_locked_database_is_waited_out_once_for_all_that_share_a_commit(db, monkeypatch):
    def counted(log, records):
        commits.append(len(records))
        append(log, records)

    commits, append = [], Log.append
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.05)
    async with Runtime(db) as runtime:
        monkeypatch.setattr(Log, "append", counted)
        with closing(sqlite3.connect(db, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            publishing = (runtime.publish(Said(text="hi")) for _ in range(16))
            errors = await asyncio.gather(*publishing, return_exceptions=True)
        assert all("locked" in str(error) for error in errors) and sum(commits) == 16
        await runtime.publish(Said(text="hi"))
