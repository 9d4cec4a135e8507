"""The projections' tables in schemas of the log's own database, shared by every process."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.adapt import Buffer, Loader
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDDLCompiler

from ampere.bus.storage.log import Log
from ampere.bus.storage.postgres.connection import allow_nul, cause, connect, scrub
from ampere.errors import StorageError
from ampere.projections.store import (
    Disconnected,
    cursors,
    is_from_format_1,
    reset_cursors,
    upgrade_cursors,
)

_SCHEMA = "ampere_projections"
_SETTINGS = {
    "default_transaction_read_only": "on",  # so that a query changes nothing
    "synchronous_commit": "off",  # a commit that a crash loses is made again
    # A process that freezes in a transaction must not hold a projection for long.
    "idle_in_transaction_session_timeout": "10s",
}
_LOCK_ALL = "pg_advisory_xact_lock{}(hashtextextended('ampere projections' || {}, 0))"
_LOCK_ONE = "pg_advisory_xact_lock(hashtextextended('ampere projection ' || {}, 0))"

_generations = sa.Table("ampere_generation", sa.MetaData(), sa.Column("since", sa.BigInteger))
# After a crash the server may have lost commits that a process remembers, so its start counts too.
_GENERATION = (
    f"SELECT count(*) + extract(epoch FROM pg_postmaster_start_time())::bigint * 1000000 "
    f"FROM {_generations.name}"
)


# A projection written for SQLite must work here: with wide integers, and text in byte order.
_TYPES = {" SERIAL": " BIGSERIAL", " INTEGER": " BIGINT", " TEXT": ' TEXT COLLATE "C"'}


class _WideColumns(PGDDLCompiler):
    def get_column_specification(self, column: Any, **options: Any) -> str:
        written: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        for usual, as_in_sqlite in _TYPES.items():
            written = written.replace(usual, as_in_sqlite)
        return written


class _WideValues(PGCompiler):
    def render_bind_cast(self, type_: Any, dbapi_type: Any, sqltext: str) -> str:
        written: str = super().render_bind_cast(type_, dbapi_type, sqltext)  # type: ignore[no-untyped-call]
        return written.removesuffix("::INTEGER")


class _Number(Loader):
    """A sum of integers would otherwise be a `Decimal`."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class SchemaStore:
    def __init__(self, log: Log, name: str, elsewhere: Mapping[str, str]) -> None:
        self._location = log.location
        self._name = name
        self._schema = _schema_of(name)
        self._elsewhere = elsewhere
        self._db: sa.Connection | None = None

    @staticmethod
    def names(log: Log) -> list[str]:
        with connect(log.location) as db:
            query = "SELECT schemaname FROM pg_tables WHERE tablename = %s AND schemaname ^@ %s"
            found = db.execute(query, [cursors.name, _SCHEMA])
            return [name.removeprefix(_SCHEMA).removeprefix("_") for (name,) in found]

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self.failures():
            self._db = self._db or self._connect()
            yield self._db

    @contextmanager
    def writing(self, projection: str | None) -> Iterator[sa.Connection]:
        with self.reading() as db, _transaction(db, self._name, projection):
            yield db

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            why = cause(getattr(error, "orig", error))
            why = f"cannot use the projections in {self._location}: {why}"
            if self._db and (self._db.invalidated or _driver(self._db).closed):
                self.close()
                raise Disconnected(why) from None
            raise StorageError(why) from error

    def generation(self, db: sa.Connection) -> int:
        return int(db.exec_driver_sql(_GENERATION).scalar_one())

    def next_generation(self, db: sa.Connection) -> None:
        db.execute(_generations.insert(), {"since": None})

    def wipe(self) -> None:
        with self.writing(None) as db:
            self._drop_tables(db)
            db.execute(reset_cursors)

    def _drop_tables(self, db: sa.Connection) -> None:
        for table in self._tables(db):
            db.exec_driver_sql(f"DROP TABLE IF EXISTS {table} CASCADE")
        self.next_generation(db)

    def _tables(self, db: sa.Connection) -> list[str]:
        names = {*sa.inspect(db).get_table_names(self._schema)} - {cursors.name, _generations.name}
        return [f"{self._schema}.{db.dialect.identifier_preparer.quote(name)}" for name in names]

    def keep_no_samples(self, db: sa.Connection, metadata: sa.MetaData) -> None:
        for table in metadata.tables.values():
            texts = (
                c.name for c in table.c if isinstance(c.type, sa.Text | sa.JSON | sa.LargeBinary)
            )
            if changes := ", ".join(f'ALTER "{name}" SET STATISTICS 0' for name in texts):
                db.exec_driver_sql(f"ALTER TABLE {table.name} {changes}")

    def scrub(self, *, compact: bool) -> None:
        with self.reading() as db:
            tables = self._tables(db)
            if self._name:  # it has samples, which the server lets the database's owner clear
                for table in tables:
                    db.exec_driver_sql(f"ANALYZE {table}")
                tables.append("pg_statistic")
            scrub(_driver(db), tables, compact=compact)

    def shrink(self) -> None:
        with self.reading() as db:
            for table in self._tables(db):
                db.exec_driver_sql(f"VACUUM {table}")

    def close(self) -> None:
        if self._db:
            self._db.invalidate()
            self._db = None

    def _connect(self) -> sa.Connection:
        schemas = dict.fromkeys([self._schema, *map(_schema_of, [*self._elsewhere.values()])])
        _opening.location, _opening.schemas = self._location, ", ".join(schemas)
        db = _engine().connect()
        is_new = not sa.inspect(db).has_table(cursors.name, self._schema)
        if is_new or is_from_format_1(db, self._schema):
            with _transaction(db, self._name, None):
                db.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")
                for table in (_generations, cursors):
                    db.execute(sa.schema.CreateTable(table, if_not_exists=True))
                if is_from_format_1(db, self._schema):
                    self._drop_tables(db)
                    upgrade_cursors(db)
        return db


def _schema_of(store: str) -> str:
    return f"{_SCHEMA}_{store}" if store else _SCHEMA


_opening = threading.local()


@cache
def _engine() -> sa.Engine:
    """It holds no connection. It is kept for the statements that it has compiled."""

    def open_connection() -> psycopg.Connection[Any]:
        try:
            raw = connect(_opening.location, **_SETTINGS)
        except StorageError as error:
            raise Disconnected(str(error)) from None
        raw.execute(f"SET search_path = {_opening.schemas}")
        allow_nul(raw.adapters)
        raw.adapters.register_loader("numeric", _Number)
        return raw

    engine = sa.create_engine(
        "postgresql+psycopg://",
        creator=open_connection,
        poolclass=sa.NullPool,
        isolation_level="AUTOCOMMIT",
        use_native_hstore=False,
    )
    engine.dialect.statement_compiler = _WideValues
    engine.dialect.ddl_compiler = _WideColumns
    return engine


@contextmanager
def _transaction(db: sa.Connection, store: str, projection: str | None) -> Iterator[None]:
    raw, is_shared = _driver(db), projection and not store  # another store has only one
    locks = [_LOCK_ALL.format("_shared" if is_shared else "", f"'{store}'")]
    if is_shared:
        locks.append(_LOCK_ONE.format(psycopg.sql.quote(projection, raw)))
    try:
        raw.execute(f"BEGIN READ WRITE; SELECT {'; SELECT '.join(locks)}")
        yield
        raw.execute("COMMIT")
    except BaseException:
        if not raw.closed:
            raw.execute("ROLLBACK")
        raise


def _driver(db: sa.Connection) -> Any:
    return db.connection.driver_connection
