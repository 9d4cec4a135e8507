"""Reaches a log's tables as an operator or a failing disk would, on either store."""

import asyncio
import json
import sqlite3
from contextlib import closing

import psycopg
import sqlalchemy as sa

from ampere.bus.storage.compression import decompress
from ampere.bus.storage.location import Location
from ampere.runtime.startup import built_in_projections
from tests.support.shop import ampere, stored_bytes


def sql(db, statement, *values):
    if url := Location(db).url:
        with psycopg.connect(url, options="-c search_path=ampere") as connection:
            cursor = connection.execute(statement.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(db, timeout=30)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def state_at(db, position):
    return sql(db, "SELECT state FROM ampere_events WHERE notification_id = ?", position)[0][0]


def stored_and_decompressed(db):
    """All that SQLite's files hold, for a search that compression must not blind."""
    files, states = stored_bytes(db), sql(db, "SELECT state FROM ampere_events")
    return files + b"".join(decompress(state) for (state,) in states)


def set_state(db, position, state):
    sql(db, "UPDATE ampere_events SET state = ? WHERE notification_id = ?", state, position)


def delete(db, position):
    sql(db, "DELETE FROM ampere_events WHERE notification_id = ?", position)


async def cli(db, *arguments):
    return await asyncio.to_thread(ampere, *arguments, cwd=db.parent)


async def verified(db, *options):
    done = await cli(db, "verify", "--json", *options)
    found = json.loads(done.stdout)
    assert done.returncode == bool(found["faults"])
    return found


async def tables(runtime):
    """The rows of every built-in table, but for what each build chooses anew."""
    found = {}
    for projection in built_in_projections(None):
        for name, table in projection.metadata.tables.items():
            columns = (it for it in table.c if it.name not in ("slot", "first", "size", "salt"))
            rows = await runtime.query(type(projection), sa.select(*columns))
            rounded = (
                {k: round(v, 9) if type(v) is float else v for k, v in row.items()} for row in rows
            )
            found[name] = sorted(rounded, key=str)
    return found


async def assert_a_rebuild_changes_nothing(runtime):
    live = await tables(runtime)
    await runtime.rebuild()
    for name, rows in (await tables(runtime)).items():
        assert rows == live[name], name


async def until_pruned(runtime):
    """Until a retention policy has left no run."""
    async with asyncio.timeout(60):
        while await runtime.runs():
            await asyncio.sleep(0.05)
