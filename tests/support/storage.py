"""Reaches a log's tables as an operator or a failing disk would, on either store."""

import asyncio
import json
import sqlite3
from contextlib import closing

import psycopg
import sqlalchemy as sa

from ampere.bus.storage.location import Location
from ampere.memory.knowledge import Knowledge, entries
from tests.support.shop import ampere

MEMORY = [column for column in entries.c if column.name != "slot"]


def sql(db, statement, *values):
    if url := Location(db).url:
        with psycopg.connect(url, options="-c search_path=ampere") as connection:
            cursor = connection.execute(statement.replace("?", "%s"), values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(db, timeout=30)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def state_at(db, position):
    return sql(db, "SELECT state FROM ampere_events WHERE notification_id = ?", position)[0][0]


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
    """All that the public readers say, to compare before and after a rebuild."""
    memories = await runtime.query(Knowledge, sa.select(*MEMORY).order_by(entries.c.position))
    return {
        "runs": await runtime.runs(limit=None),
        "inbox": await runtime.inbox(),
        "spend": await runtime.spend(),
        "memories": memories,
        "outcomes": await runtime.memory.outcomes(limit=1000),
    }


async def assert_a_rebuild_changes_nothing(runtime):
    live = await tables(runtime)
    await runtime.rebuild()
    assert await tables(runtime) == live
