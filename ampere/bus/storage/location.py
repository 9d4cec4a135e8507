"""Where a log is: in a file, in memory, or in a PostgreSQL database."""

import importlib
import re
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ampere.bus.storage import sqlite
from ampere.bus.storage.locks import FileLocks, Locks
from ampere.errors import UsageError, needs_extra

MEMORY = ":memory:"

# A URL that is mistyped, quoted or in libpq's other form must not become a file with that name.
_LOOKS_LIKE_URL = re.compile(
    r"(?P<scheme>\w[\w+.-]{1,30})://|^\W*postgres(ql)?:|(^|[\s'\"])(host|dbname|password) *=", re.I
)
_PASSWORD = re.compile(r"(?<=://)(?!USER:)([^\s:/@]*):\S*@|(password *= *)('[^']*'|[^\s&]+)", re.I)
_URL = re.compile(
    r"""(?P<scheme>postgres(ql)?://) ((?P<user>[^:@/?]*) (:(?P<password>[^@/]*))? @)?
    (?P<place> ((\[[\w:]+\]|[^:@/?,]*) (:\d+)? ,?){0,20}+ (/[^@?]*)?) (\?(?P<options>[^@]*))?""",
    re.VERBOSE,
)


class Location:
    """`str()` gives it without its password."""

    def __init__(self, db: str | PathLike[str]) -> None:
        self.url: str | None = None
        self.path: Path | None = None
        self._shown = str(db)
        if start := _LOOKS_LIKE_URL.search(str(db)):
            self.url = str(db).strip()
            self._shown = _without_password(self.url, start["scheme"] or "postgresql")
        elif db != MEMORY:
            self.path = Path(db).expanduser().resolve()

    def __str__(self) -> str:
        return self._shown

    @property
    def password(self) -> str:
        parts = _URL.fullmatch(self.url or "")
        return unquote(parts["password"] or "") if parts else ""

    def holds_a_log(self) -> bool:
        if self.url:
            return bool(postgres("bus.storage.postgres.connection").holds_a_log(self))
        return self.path is not None and self.path.exists()

    def locks(self) -> Locks:
        if self.url:
            found: Locks = postgres("bus.storage.postgres.locks").AdvisoryLocks(self)
            return found
        if self.path:
            sqlite.check_place(self.path)
        return FileLocks(self.path)


def postgres(module: str) -> Any:
    """One of the modules that need the extra."""
    try:
        return importlib.import_module(f"ampere.{module}")
    except ImportError:
        raise UsageError(needs_extra("PostgreSQL needs", "postgres")) from None


def hide_passwords(text: str) -> str:
    """For a message that may repeat a URL which was given in the wrong place."""
    return _PASSWORD.sub(lambda found: f"{found[2]}…" if found[2] else f"{found[1]}@", text)


def _without_password(url: str, scheme: str) -> str:
    """No error repeats the URL, since in a wrong one any part may be the password."""
    if scheme.lower() not in ("postgres", "postgresql"):
        raise UsageError(f"a log is a file or a postgresql:// URL; {scheme}:// is not supported")
    if not (parts := _URL.fullmatch(url)):
        raise UsageError(
            "write the URL as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @ or / in the password as %40 or %2F"
        )
    given = (parts["options"] or "").split("&")
    options = "&".join(each for each in given if re.match(r"(?!\w*pass)\w+=", each, re.I))
    user = f"{parts['user']}@" if parts["user"] else ""
    return f"{parts['scheme']}{user}{parts['place']}?{options}".removesuffix("?")
