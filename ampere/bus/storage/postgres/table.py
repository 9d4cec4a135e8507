"""The log in a PostgreSQL database."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

import psycopg
from eventsourcing.persistence import (
    ConnectionPoolClosedError,
    IntegrityError,
    InterfaceError,
    OperationalError,
)
from eventsourcing.postgres import PostgresDatastore

from ampere.bus.storage.location import Location
from ampere.bus.storage.postgres.connection import (
    SCHEMA,
    cause,
    connect,
    has_table,
    parameters,
    scrub,
    session_settings,
)
from ampere.bus.storage.rows import NewRow, Row
from ampere.bus.storage.table import COLUMNS, GAPS, LOCK_SECONDS, TABLE, Execute, Table
from ampere.errors import StorageError

T = TypeVar("T")

CHANNEL = TABLE

_CONNECTIONS = 3
_PAUSE_SECONDS = 0.1
_SELECT = (
    "SELECT originator_id, originator_version, coalesce(topic, ''), coalesce(state, ''), {}, "
    f"notification_id FROM {TABLE}"
)
_LOCK = "pg_advisory_xact_lock(hashtextextended('ampere append', 0))"

_FORMAT_1 = f"""
CREATE SCHEMA IF NOT EXISTS {SCHEMA};
CREATE TABLE {TABLE} (
    originator_id text COLLATE "C", originator_version bigint, topic text, state bytea,
    notification_id bigint NOT NULL UNIQUE, PRIMARY KEY (originator_id, originator_version)
) WITH (autovacuum_analyze_threshold = 1000, autovacuum_analyze_scale_factor = 0.01);
ALTER TABLE {TABLE} ALTER state SET STATISTICS 0  -- or samples of it would outlast an erasure
"""
# An append is one trip, so that a frozen process cannot hold the lock. Its positions come from no
# sequence, which would leave gaps.
_FORMAT_2 = f"""
ALTER TABLE {TABLE} ADD checksum bytea, ALTER checksum SET STATISTICS 0,
    RESET (autovacuum_vacuum_threshold, autovacuum_vacuum_scale_factor);
CREATE TABLE {GAPS} (first bigint PRIMARY KEY, size bigint, digest bytea);
CREATE FUNCTION ampere_append(text[], bigint[], text[], bytea[], bytea[], only_new boolean)
RETURNS TABLE (head bigint, streams text[]) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM {_LOCK};
    SELECT coalesce(max(notification_id), 0) INTO head FROM {TABLE};
    WITH added AS (
        INSERT INTO {TABLE} ({COLUMNS})
        SELECT stream, seq, kind, bytes, sum, head + row_number() OVER (ORDER BY place)
        FROM unnest($1, $2, $3, $4, $5)
        WITH ORDINALITY AS given (stream, seq, kind, bytes, sum, place)
        WHERE NOT only_new OR (SELECT 1 FROM {TABLE} WHERE originator_id = stream LIMIT 1) IS NULL
        RETURNING originator_id
    )
    SELECT head + count(*), array_agg(originator_id) FILTER (WHERE only_new)
    INTO head, streams FROM added;
    IF streams IS NOT NULL OR NOT only_new THEN
        PERFORM pg_notify('{CHANNEL}', head::text);
    END IF;
    RETURN NEXT;
END $$
"""
_REFUSE_FORMAT_1 = """
CREATE OR REPLACE FUNCTION ampere_append(text[], bigint[], text[], bytea[], only_new boolean)
RETURNS TABLE (head bigint, streams text[]) LANGUAGE plpgsql
AS $$ BEGIN RAISE 'the log is now in format 2; upgrade Ampere'; END $$
"""
_APPEND = (
    "SELECT * FROM ampere_append(%b::text[], %b::bigint[], %b::text[], %b::bytea[], %b::bytea[], ?)"
)

Check = Callable[[Callable[[int], Sequence[Row]]], None]


class _Datastore(PostgresDatastore):
    def after_connect_func(self) -> Callable[[psycopg.Connection[Any]], None]:
        usual = super().after_connect_func()

        def set_up(db: psycopg.Connection[Any]) -> None:
            usual(db)
            db.execute(session_settings(synchronous_commit="on"))

        return set_up


class PostgresTable(Table):
    """It waits out a restart of the server."""

    _select = _SELECT.format("coalesce(checksum, '')")
    _contains = "position(? IN state) > 0"

    def __init__(self, location: Location, check: Check) -> None:
        """`check` is given a way to read from a position, before a new connection's first use."""
        self._location = location
        self._check = check
        self._checked: WeakSet[psycopg.Connection[Any]] = WeakSet()
        with connect(location) as db:  # since a pool would only say that it timed out
            self._exists = has_table(db, TABLE)
            _check_suits(db, location, is_new=not self._exists)
        self._store = _Datastore(
            *("", "", "", "", ""),
            connect_timeout=2,
            max_overflow=_CONNECTIONS - 1,
            idle_in_transaction_session_timeout=LOCK_SECONDS / 3,
        )
        self._store.pool.kwargs = parameters(location)
        self._store.pool.open()

    def last_state(self, stream: str) -> bytes | None:
        query = f"SELECT state FROM {TABLE} WHERE originator_id = ? ORDER BY originator_version"
        rows = self._fetch(query, stream) if self._exists else []
        return bytes(rows[-1][0] or b"") if rows else None

    def _fetch(self, statement: str, *values: object) -> list[Any]:
        return self._retry_until_connected(lambda db: _execute(db, statement, *values))

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        self._fetch("SELECT 1")  # which drops the connections that a restart has broken
        with self._store.get_connection() as db, db.transaction():
            self._check_if_new(db)
            yield partial(_execute, db)

    def append(self, rows: Sequence[NewRow], within: Execute | None = None) -> range:
        tries = 0

        def insert(db: psycopg.Connection[Any]) -> int:
            nonlocal tries
            tries += 1
            return int(_append(partial(_execute, db), rows)[0])

        try:
            head = _append(within, rows)[0] if within else self._retry_until_connected(insert)
        except IntegrityError:
            # A try whose answer was lost may have been committed.
            stream, seq, *_, checksum = rows[-1]
            stored = self.stream(stream, seq, seq) if tries > 1 else ()
            if not (stored and stored[0].checksum == checksum):
                raise
            head = stored[0].position
        return range(head - len(rows) + 1, head + 1)

    def append_new(self, rows: Sequence[NewRow]) -> set[str]:
        """Leave out the rows of streams that exist, and return the other streams."""
        return set(_append(self._fetch, rows, only_new=True)[1] or ())

    def notify(self, channel: str, payloads: Sequence[str]) -> None:
        self._fetch("SELECT pg_notify(?, each) FROM unnest(?::text[]) AS each", channel, payloads)

    def create(self, execute: Execute) -> None:
        if not execute(
            "SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = (?, ?)", SCHEMA, TABLE
        ):
            execute(_FORMAT_1)
            execute(_FORMAT_2)

    def has_checksums(self, execute: Execute | None = None) -> bool:
        if execute:  # another process may be upgrading
            execute(f"SELECT {_LOCK}")
        query = (
            "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(?) AND attname = 'checksum'"
        )
        return bool((execute or self._fetch)(query, TABLE))

    @contextmanager
    def upgrading(self, execute: Execute) -> Iterator[str]:
        execute(_FORMAT_2)
        execute(_REFUSE_FORMAT_1)
        yield f"{self._select} WHERE notification_id > ? ORDER BY notification_id LIMIT ?"

    def scrub(self, *, compact: bool) -> bool:
        self._retry_until_connected(lambda db: scrub(db, [TABLE], compact=compact))
        return True

    def shrink(self) -> None:
        self._fetch(f"VACUUM {TABLE}, {GAPS}")

    def close(self) -> None:
        self._store.close()

    def _check_if_new(self, db: psycopg.Connection[Any]) -> None:
        if db not in self._checked:
            query = f"{self._select} WHERE notification_id >= ? ORDER BY notification_id LIMIT 1"
            self._check(lambda position: list(map(Row._make, _execute(db, query, position))))
            self._checked.add(db)

    def _retry_until_connected(self, work: Callable[[psycopg.Connection[Any]], T]) -> T:
        deadline = time.monotonic() + LOCK_SECONDS
        while not self._store.pool.closed:
            try:
                with self._store.get_connection() as db:
                    self._check_if_new(db)
                    return work(db)
            except (OperationalError, InterfaceError) as error:
                state = getattr(error.__cause__, "sqlstate", None) or "08"
                if not state.startswith(("08", "57P")):  # then the server is there, and says no
                    raise StorageError(f"cannot use {self._location}: {cause(error)}") from None
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"{self._location} has not answered for {LOCK_SECONDS} s"
                    ) from None
                time.sleep(_PAUSE_SECONDS)
        raise ConnectionPoolClosedError


def _check_suits(db: psycopg.Connection[Any], location: Location, *, is_new: bool) -> None:
    if (encoding := db.info.parameter_status("server_encoding")) != "UTF8":
        raise StorageError(f"{location} is in {encoding}; create it with ENCODING 'UTF8'")
    may_create = "SELECT has_database_privilege(current_database(), 'CREATE')"
    if is_new and db.execute(may_create).fetchone() != (True,):
        grant = f"GRANT CREATE ON DATABASE {db.info.dbname} TO {db.info.user}"
        raise StorageError(f"cannot make a log in {location}; its owner can {grant}")


def _execute(db: psycopg.Connection[Any], statement: str, *values: object) -> list[Any]:
    # The server would refuse to look for a name with a NUL, and no stream has one.
    given = [it.replace("\0", "\1") if isinstance(it, str) else it for it in values]
    cursor = db.execute(statement.replace("?", "%s"), given or None, binary=bool(given))
    return cursor.fetchall() if cursor.rownumber is not None else []


def _append(execute: Execute, rows: Sequence[NewRow], *, only_new: bool = False) -> Any:
    return execute(_APPEND, *map(list, zip(*rows, strict=True)), only_new)[0]
