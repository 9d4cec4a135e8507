"""A log in format 1 becomes one in format 2, whole or not at all."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from ampere import Runtime
from ampere.bus.storage.location import Location
from tests.support.shop import ROOT, Said
from tests.support.storage import sql, verified

pytestmark = [pytest.mark.contract, pytest.mark.slow]

ROWS = "SELECT originator_id, originator_version, topic, state, {} FROM ampere_events ORDER BY 5"
ON_POSTGRES = """
CREATE SCHEMA ampere;
CREATE TABLE ampere.ampere_events (
    originator_id text COLLATE "C" NOT NULL, originator_version bigint NOT NULL, topic text,
    state bytea, notification_id bigint NOT NULL, PRIMARY KEY (originator_id, originator_version)
) WITH (autovacuum_vacuum_threshold = 100000000);
CREATE UNIQUE INDEX ampere_events_notification_id_idx ON ampere.ampere_events (notification_id);
CREATE SCHEMA ampere_projections
"""
PROJECTIONS = (
    "CREATE TABLE {}ampere_cursors "
    "(projection text PRIMARY KEY, version integer, position bigint, landmark text)",
    "CREATE TABLE {}letters (text text)",
    "INSERT INTO {}letters VALUES ('zanzibar')",
)
CRASH = """
import asyncio, os, sys
from ampere import Runtime
from ampere.bus.storage.table import Table

def put(*arguments, put=Table.put, calls=[], **options):
    put(*arguments, **options)
    calls.append(None)
    len(calls) == 2 and os._exit(9)

Table.put = put
asyncio.run(Runtime(sys.argv[1]).__aenter__())
"""


def rows(db):
    return sql(db, ROWS.format("notification_id" if Location(db).url else "rowid"))


@pytest.fixture
def old(db, store):
    """Puts the released sample at `db`, with a user's projection beside it, and gives its rows."""
    shutil.copy(ROOT / "tests/formats/1.db", db)
    if url := Location(db).url:
        with closing(sqlite3.connect(db)) as file, psycopg.connect(url) as server:
            server.execute(ON_POSTGRES)
            insert = "INSERT INTO ampere.ampere_events VALUES (%s, %s, %s, %s, %s)"
            server.cursor().executemany(insert, file.execute(ROWS.format("rowid")).fetchall())
    for statement in PROJECTIONS:
        sql(db if url else f"{db}-projections", statement.format("ampere_projections." * bool(url)))
    return rows(db)


async def test_a_crash_leaves_format_1_and_the_next_opening_changes_no_event(db, old):
    assert subprocess.run([sys.executable, "-c", CRASH, Location(db).url or db]).returncode == 9
    assert rows(db) == old
    with pytest.raises(Exception, match="checksum"):
        sql(db, "SELECT checksum FROM ampere_events")

    async def use():
        async with Runtime(db) as runtime:
            await runtime.publish(Said(text="hi"))
            return len(await runtime.runs(limit=None))

    assert len(set(await asyncio.gather(use(), use()))) == 1
    assert rows(db)[: len(old)] == old
    assert [row[2] for row in rows(db)[len(old) :]] == ["ampere.LogCreated", "Said", "Said"]
    assert (await verified(db))["faults"] == []


async def test_tables_from_before_the_upgrade_are_not_left_where_erasure_would_miss_them(db, old):
    async with Runtime(db) as runtime:
        await runtime.runs()
    url = Location(db).url
    with pytest.raises(Exception, match="letters"):
        sql(
            db if url else f"{db}-projections",
            f"SELECT * FROM {'ampere_projections.' * bool(url)}letters",
        )


async def test_damage_from_before_the_upgrade_is_still_found(db, old):
    where = "WHERE originator_id = ? AND originator_version = ?"
    sql(db, f"UPDATE ampere_events SET state = ? {where}", old[40][3][:-1], *old[40][:2])
    sql(db, f"DELETE FROM ampere_events {where}", *old[60][:2])
    assert (await verified(db))["faults"] == [
        "event 41: it is damaged, and does not match its checksum",
        "event 61: it is missing",
        f"event 62: perceive of {old[60][0]} ends without having begun",
    ]
