"""Named locks in the database. The server frees them when their connection ends."""

import threading
import time
from typing import Any

import psycopg

from ampere.bus.storage.location import Location
from ampere.bus.storage.postgres.connection import cause, connect
from ampere.errors import StorageError

_PAUSE_SECONDS = 0.02


class AdvisoryLocks:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._db: psycopg.Connection[Any] | None = None
        self._held: set[str] = set()
        self._turn = threading.Lock()

    def acquire(self, name: str, wait_seconds: float = 0) -> bool:
        deadline = time.monotonic() + wait_seconds
        while name not in self._held:
            if self._call("pg_try_advisory_lock", name):
                self._held.add(name)
                return True
            if time.monotonic() >= deadline:
                break
            time.sleep(_PAUSE_SECONDS)
        return False

    def release(self, name: str) -> None:
        if name in self._held:
            self._held.remove(name)
            self._call("pg_advisory_unlock", name)

    remove = release

    def release_all(self) -> None:
        self._held.clear()
        if self._db:
            self._db.close()

    def _call(self, function: str, name: str) -> bool:
        with self._turn:
            if self._db is None or self._db.closed:
                self._db = connect(self._location)
            try:
                query = f"SELECT {function}(hashtextextended(%s, 0))"
                return self._db.execute(query, (f"ampere {name}",)).fetchall() == [(True,)]
            except psycopg.Error as error:
                if self._db.closed:  # and whatever it held is free
                    return False
                raise StorageError(f"cannot lock in {self._location}: {cause(error)}") from None
