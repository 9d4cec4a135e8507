"""The projections' tables in a schema of the log's own database, shared by every process."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.adapt import Buffer, Loader
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDDLCompiler

from ampere.bus.storage.location import Location
from ampere.bus.storage.log import Log
from ampere.bus.storage.postgres.connection import allow_nul, cause, connect
from ampere.errors import StorageError
from ampere.projections.store import Disconnected, cursors

_SCHEMA = "ampere_projections"
_SETTINGS = {
    "search_path": _SCHEMA,
    "default_transaction_read_only": "on",  # so that a query changes nothing
    "synchronous_commit": "off",  # a commit that a crash loses is made again
    # A process that freezes in a transaction must not hold a projection for long.
    "idle_in_transaction_session_timeout": "10s",
}
_LOCK_ALL = "pg_advisory_xact_lock{}(hashtextextended('ampere projections', 0))"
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
    def __init__(self, log: Log) -> None:
        self._location = log.location
        self._db: sa.Connection | None = None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self.failures():
            self._db = self._db or self._connect()
            yield self._db

    @contextmanager
    def writing(self, projection: str | None) -> Iterator[sa.Connection]:
        with self.reading() as db, _transaction(db, projection):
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
            for name in sa.inspect(db).get_table_names(_SCHEMA):
                if name not in (cursors.name, _generations.name):
                    quoted = db.dialect.identifier_preparer.quote(name)
                    db.exec_driver_sql(f"DROP TABLE IF EXISTS {quoted} CASCADE")
            db.execute(cursors.delete())
            self.next_generation(db)

    def close(self) -> None:
        if self._db:
            self._db.invalidate()
            self._db = None

    def _connect(self) -> sa.Connection:
        db = _engine(self._location.url).connect()
        if not sa.inspect(db).has_table(cursors.name, _SCHEMA):
            with _transaction(db, None):
                db.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {_SCHEMA}")
                for table in (_generations, cursors):
                    db.execute(sa.schema.CreateTable(table, if_not_exists=True))
        return db


@lru_cache(8)
def _engine(url: str) -> sa.Engine:
    """It holds no connection. It is kept for the statements that it has compiled."""

    def open_connection() -> psycopg.Connection[Any]:
        try:
            raw = connect(Location(url), **_SETTINGS)
        except StorageError as error:
            raise Disconnected(str(error)) from None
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
def _transaction(db: sa.Connection, projection: str | None) -> Iterator[None]:
    raw, locks = _driver(db), [_LOCK_ALL.format("_shared" if projection else "")]
    if projection:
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
