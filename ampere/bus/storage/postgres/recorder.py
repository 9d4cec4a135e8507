"""Opens a PostgreSQL database as a log, on eventsourcing's recorder."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakSet

import psycopg
from eventsourcing.persistence import (
    ConnectionPoolClosedError,
    IntegrityError,
    InterfaceError,
    Notification,
    OperationalError,
)
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.rows import args_row, dict_row, tuple_row

from ampere.bus.storage.location import Location
from ampere.bus.storage.postgres.connection import (
    SCHEMA,
    TABLE,
    cause,
    connect,
    has_table,
    parameters,
    session_settings,
)
from ampere.bus.storage.sqlite import LOCK_SECONDS, Row
from ampere.errors import StorageError

T = TypeVar("T")

CHANNEL = TABLE

_CONNECTIONS = 3
_PAUSE_SECONDS = 0.1
_SELECT = f"SELECT originator_id, originator_version, topic, state, notification_id FROM {TABLE}"

# The recorder's own insert takes its lock and commits in separate trips, between which a frozen
# process would stop every writer. It also draws positions from a sequence, which leaves gaps.
_SET_UP = f"""
ALTER TABLE {TABLE}
    ALTER originator_id TYPE text COLLATE "C",
    ALTER notification_id DROP DEFAULT,
    ALTER state SET STATISTICS 0;  -- or samples of it would outlast an erasure
CREATE FUNCTION ampere_append(text[], bigint[], text[], bytea[], only_new boolean)
RETURNS TABLE (head bigint, streams text[]) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('ampere append', 0));
    SELECT coalesce(max(notification_id), 0) INTO head FROM {TABLE};
    WITH added AS (
        INSERT INTO {TABLE}
        SELECT stream, seq, kind, bytes, head + row_number() OVER (ORDER BY place)
        FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS given (stream, seq, kind, bytes, place)
        WHERE NOT only_new OR (
            SELECT 1 FROM {TABLE} WHERE originator_id = stream AND originator_version = 1
        ) IS NULL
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
_APPEND = "SELECT * FROM ampere_append(%b::text[], %b::bigint[], %b::text[], %b::bytea[], %s)"


Check = Callable[[Callable[[int], Sequence[Notification]]], None]


class _Datastore(PostgresDatastore):
    def after_connect_func(self) -> Callable[[psycopg.Connection[Any]], None]:
        usual = super().after_connect_func()

        def set_up(db: psycopg.Connection[Any]) -> None:
            usual(db)
            db.execute(session_settings(synchronous_commit="on"))

        return set_up


class Recorder(PostgresApplicationRecorder):
    """Adds what the SQLite one does. It waits out a restart of the server."""

    def __init__(self, location: Location, check: Check) -> None:
        """`check` is given a way to read by position, before a new connection's first use."""
        self._location = location
        self._check = check
        self._checked: WeakSet[psycopg.Connection[Any]] = WeakSet()
        with connect(location) as db:  # since a pool would only say that it timed out
            self._exists = has_table(db, TABLE)
            _check_suits(db, location, is_new=not self._exists)
        store = _Datastore(
            *("", "", "", "", ""),
            connect_timeout=2,
            max_overflow=_CONNECTIONS - 1,
            schema=SCHEMA,
            originator_id_type="text",
        )
        store.pool.kwargs = parameters(location) | {"row_factory": dict_row}
        super().__init__(store, events_table_name=TABLE)

    def last_state(self, stream: str) -> bytes | None:
        rows = self.select_last(stream) if self._exists else ()
        return rows[-1].state if rows else None

    def create_table(self) -> None:
        with self.datastore.get_connection() as db, db.transaction():
            if has_table(db, TABLE):
                return
            db.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
            for statement in self.sql_create_statements:  # but for those of its own insert
                if statement.as_string().startswith(("CREATE TABLE", "CREATE UNIQUE INDEX")):
                    db.execute(statement)
            db.execute(_SET_UP)

    # Writing

    def insert_rows(self, rows: Sequence[Row]) -> range:
        tries = 0

        def insert(db: psycopg.Connection[Any]) -> int:
            nonlocal tries
            tries += 1
            return int(_append(db, rows, only_new=False)[0])

        try:
            head = self._retry_until_connected(insert)
        except IntegrityError:
            # A try whose answer was lost may have been committed. A state holds its time.
            stream, seq, _, state = rows[-1]
            stored = self.select_stream(stream, seq, seq) if tries > 1 else ()
            if not (stored and stored[0].state == state):
                raise
            head = stored[0].id
        return range(head - len(rows) + 1, head + 1)

    def insert_new(self, rows: Sequence[Row]) -> set[str]:
        """Leave out the rows of streams that exist, and return the other streams."""
        return set(
            self._retry_until_connected(lambda db: _append(db, rows, only_new=True)[1]) or ()
        )

    def rewrite(self, states: Sequence[tuple[bytes, int]], new: Row) -> None:
        with self.datastore.get_connection() as db, db.transaction():
            self._check_if_new(db)
            update = f"UPDATE {TABLE} SET state = %s WHERE notification_id = %s"
            db.cursor().executemany(update, states)
            _append(db, [new], only_new=False)

    def scrub(self) -> bool:
        """Leave no old rows in the table's file. The server's own WAL is beyond our reach."""
        # The planner's statistics keep samples of the projections that have been dropped.
        # The server passes over that table, with a warning, unless this user owns the database.
        self._retry_until_connected(lambda db: db.execute(f"VACUUM FULL {TABLE}, pg_statistic"))
        return True

    # Reading

    def max_notification_id(self) -> int:
        return self._values(f"SELECT coalesce(max(notification_id), 0) FROM {TABLE}")[0]  # type: ignore[no-any-return]

    def select_after(
        self, after: int, limit: int, through: int | None, types: Sequence[str]
    ) -> Sequence[Notification]:
        where = "notification_id > %s AND notification_id <= %s" + " AND topic = ANY(%s)" * bool(
            types
        )
        given = [after, 2**62 if through is None else through, *[list(types)] * bool(types), limit]
        return self._select(f"{where} ORDER BY notification_id LIMIT %s", *given)

    def select_stream(self, stream: str, first: int, last: int) -> Sequence[Notification]:
        where = "originator_id = %s AND originator_version BETWEEN %s AND %s"
        return self._select(f"{where} ORDER BY originator_version", _named(stream), first, last)

    def select_at(self, positions: Sequence[int]) -> Sequence[Notification]:
        where = "notification_id = ANY(%s::bigint[]) ORDER BY notification_id"
        return self._select(where, list(positions))

    def select_last(self, stream: str) -> Sequence[Notification]:
        where = "originator_id = %s ORDER BY originator_version DESC LIMIT 1"
        return self._select(where, _named(stream))

    def select_containing(self, needle: bytes) -> Sequence[Notification]:
        return self._select("position(%b IN state) > 0 ORDER BY notification_id", needle)

    def select_stream_names(self, prefix: str, limit: int) -> list[str]:
        query = (
            f"SELECT originator_id FROM {TABLE} WHERE originator_id >= %s AND originator_id < %s "
            "AND originator_version = 1 ORDER BY originator_id LIMIT %s"
        )
        return self._values(query, _named(prefix), _named(prefix) + "\U0010ffff", limit)

    def _select(self, where: str, *given: object) -> list[Notification]:
        return self._retry_until_connected(lambda db: _select(db, where, given))

    def _values(self, query: str, *given: object) -> list[Any]:
        def select(db: psycopg.Connection[Any]) -> list[Any]:
            return [row[0] for row in db.cursor(row_factory=tuple_row).execute(query, given)]

        return self._retry_until_connected(select)

    def notify(self, channel: str, payloads: Sequence[str]) -> None:
        self._values(
            "SELECT pg_notify(%s, each) FROM unnest(%s::text[]) AS each", channel, payloads
        )

    def _check_if_new(self, db: psycopg.Connection[Any]) -> None:
        if db not in self._checked:
            self._check(lambda position: _select(db, "notification_id = %s", [position]))
            self._checked.add(db)

    def _retry_until_connected(self, work: Callable[[psycopg.Connection[Any]], T]) -> T:
        deadline = time.monotonic() + LOCK_SECONDS
        while not self.datastore.pool.closed:
            try:
                with self.datastore.get_connection() as db:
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


def _select(db: psycopg.Connection[Any], where: str, given: Sequence[object]) -> list[Notification]:
    cursor = db.cursor(row_factory=args_row(Notification), binary=True)
    return cursor.execute(f"{_SELECT} WHERE {where}", given).fetchall()


def _append(db: psycopg.Connection[Any], rows: Sequence[Row], *, only_new: bool) -> tuple[Any, ...]:
    columns = [list(column) for column in zip(*rows, strict=True)]
    return db.cursor(row_factory=tuple_row).execute(_APPEND, [*columns, only_new]).fetchall()[0]


def _named(stream: str) -> str:
    """No stream has a NUL in its name, and the server would refuse to look for one."""
    return stream.replace("\0", "\1")
