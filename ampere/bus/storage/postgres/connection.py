"""Connections to the server, all set up alike."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap, Buffer
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumperUnknown, TextLoader

from ampere.bus.storage.location import Location
from ampere.bus.storage.table import SMALL_BYTES, TABLE
from ampere.errors import StorageError, UsageError

SCHEMA = "ampere"

_DEFAULTS = {
    "connect_timeout": 10,
    "application_name": "ampere",
    # So that a server which has gone without a word is noticed within half a minute.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 25_000,
}
# An append reads the head after taking its lock, which a stricter isolation would show it stale.
_SESSION = {"search_path": SCHEMA, "default_transaction_isolation": "read committed"}
# The server's text cannot hold a NUL, so it holds a code point that Unicode keeps for such uses.
_NUL, _STAND_IN = "\0", "\ufdd0"


class _NulDumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace(_NUL, _STAND_IN))


class _NulLoader(TextLoader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace(_STAND_IN, _NUL)


def allow_nul(adapters: AdaptersMap) -> None:
    adapters.register_dumper(str, _NulDumper)
    for name in ("text", "varchar"):
        adapters.register_loader(name, _NulLoader)


def parameters(location: Location) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(location.url or "")
    except psycopg.Error:  # which may quote the password
        raise UsageError(f"{location} has an unknown option, or a % that is not %25") from None
    return _DEFAULTS | given | {"client_encoding": "utf8", "autocommit": True}


def session_settings(**settings: str) -> str:
    """The statement to run on a new connection. A pooler refuses them as start-up options."""
    return "; ".join(f"SET {name} = '{value}'" for name, value in (_SESSION | settings).items())


def connect(location: Location, **settings: str) -> psycopg.Connection[Any]:
    try:
        db = psycopg.connect(**parameters(location))
        db.execute(session_settings(**settings))
        return db
    except psycopg.Error as error:
        raise StorageError(f"cannot connect to {location}: {cause(error)}") from None


def cause(error: BaseException) -> str:
    """The first line, without libpq's repetition of where the server is."""
    line = str(error).strip().partition("\n")[0]
    return " ".join(line.rpartition(" failed: ")[2].removeprefix("FATAL:").split())


def holds_a_log(location: Location) -> bool:
    with connect(location) as db:
        return has_table(db, TABLE)


def has_table(db: psycopg.Connection[Any], name: str) -> bool:
    found = "SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = %s"
    return db.execute(found, (SCHEMA, name)).fetchone() is not None


def scrub(db: psycopg.Connection[Any], tables: Sequence[str], *, compact: bool) -> None:
    """Remove the old versions of rows. Only VACUUM FULL is sure to clear their bytes."""
    for table in tables:
        if compact:
            db.execute(f"VACUUM FULL {table}")
            continue
        ((size,),) = db.execute("SELECT pg_total_relation_size(%s)", [table])
        how = "FULL" if size <= SMALL_BYTES else "INDEX_CLEANUP OFF, TRUNCATE OFF"
        db.execute("SET lock_timeout = '1s'")
        try:
            with suppress(psycopg.errors.LockNotAvailable):
                db.execute(f"VACUUM ({how}) {table}")
        finally:
            db.execute("RESET lock_timeout")
