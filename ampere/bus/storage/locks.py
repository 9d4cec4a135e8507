"""Named locks beside a log. The system frees them when their process dies."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from filelock import BaseFileLock, FileLock, Timeout

from ampere.errors import StorageError


class Locks(Protocol):
    def acquire(self, name: str, wait_seconds: float = 0) -> bool:
        """Take the lock unless anyone, this process included, has it."""

    def release(self, name: str) -> None: ...

    def remove(self, name: str) -> None:
        """Release a lock that nobody will need to hold again."""

    def release_all(self) -> None: ...


class FileLocks:
    def __init__(self, log: Path | None) -> None:
        self._folder = Path(f"{log}-locks") if log else None
        self._held: dict[str, BaseFileLock | None] = {}

    def acquire(self, name: str, wait_seconds: float = 0) -> bool:
        if name in self._held:
            return False
        lock = None
        if self._folder:
            file = self._folder / hashlib.sha256(name.encode()).hexdigest()[:16]
            lock = FileLock(file, thread_local=False)
            try:
                lock.acquire(timeout=wait_seconds)
            except Timeout:
                return False
            except OSError as error:
                raise StorageError(f"cannot lock in {self._folder}: {error.strerror}") from None
        self._held[name] = lock
        return True

    def release(self, name: str) -> None:
        if lock := self._held.pop(name, None):
            lock.release()

    def remove(self, name: str) -> None:
        if lock := self._held.pop(name, None):
            lock.release()
            with suppress(OSError):
                Path(lock.lock_file).unlink()

    def release_all(self) -> None:
        for name in list(self._held):
            self.release(name)
