"""Commands that look after a log: copy, check and restore it, and rebuild its projections."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Annotated

import typer
from rich.progress import Progress as Bars

from ampere.arcs.board.tables import BoardTables
from ampere.bus.bus import system_clock
from ampere.bus.encoding.codec import Codec
from ampere.bus.storage import log_copy
from ampere.bus.storage.location import Location
from ampere.bus.storage.log import Log
from ampere.cli.app_loader import App
from ampere.cli.output.render import count
from ampere.cli.output.terminal import err, say, say_json
from ampere.cli.session import DEFAULT_DB, FAILED, Db, Json, existing, reading
from ampere.errors import UsageError
from ampere.journal.integrity import faults
from ampere.journal.lost_history import mark_lost_history
from ampere.limits import Limits
from ampere.projections.projector import Projector
from ampere.runtime.restores import CONSEQUENCE, WENT_BACK, has_gone_back
from ampere.runtime.runtime import engine_of

_MOST_FAULTS = 100


def _opened(db: str) -> closing[Log]:
    return closing(Log(db, Codec((), Limits()), system_clock()))


@contextmanager
def _progress() -> Iterator[log_copy.Progress]:
    """A bar in a terminal, and elsewhere a line for each tenth of a long job."""
    with Bars(console=err, transient=True, disable=not sys.stderr.isatty()) as bars:
        bar, told = bars.add_task(""), set()

        def report(doing: str, done: int, total: int) -> None:
            bars.update(bar, description=doing, completed=done, total=total)
            if (
                bars.disable
                and total > 10_000
                and (tenth := (doing, 10 * done // total)) not in told
            ):
                told.add(tenth)
                err.print(f"{doing}: {done:,} of {total:,}")

        yield report


async def copy(
    source: Annotated[str, typer.Argument(metavar="SRC", help="A log, which may be in use.")],
    target: Annotated[str, typer.Argument(metavar="DST", help="A new one, or an earlier copy.")],
) -> None:
    """Copy a log to a file or to PostgreSQL, and verify the copy."""
    if not (Location(target).path or Location(target).url):
        raise UsageError("a copy in memory would be gone at once")

    def work() -> int:
        with _opened(existing(source, "")) as old, _opened(target) as new, _progress() as progress:
            return log_copy.copy(old, new, progress)

    events = await asyncio.to_thread(work)
    say(f"{Location(target)} holds the {count(events, 'event')} of {Location(source)}, verified.")


async def verify(db: Db = DEFAULT_DB, as_json: Json = False) -> int:
    """Check a log's integrity. Exits with 1 if it has a fault."""

    def work(log: Log) -> tuple[int, list[str]]:
        with _progress() as progress:
            return log.head(), list(islice(faults(log, progress), _MOST_FAULTS))

    with _opened(existing(db)) as log:
        events, found = await asyncio.to_thread(work, log)
        projector = Projector(log, ())
        try:
            found[:0] = [f"it {WENT_BACK}"] * await has_gone_back(log, projector)
        finally:
            await projector.close()
    if as_json:
        say_json({"events": events, "faults": found})
        return FAILED * bool(found)
    for fault in found:
        say(("fault ", "red"), fault)
    how_many = "at least " * (len(found) >= _MOST_FAULTS) + count(len(found), "fault")
    say(f"{count(events, 'event')}, {how_many if found else 'all sound'}.")
    return FAILED * bool(found)


async def restored(db: Db = DEFAULT_DB) -> None:
    """Record that the log has lost its latest events, in a restore or a fail-over."""
    await asyncio.to_thread(mark_lost_history, existing(db), "a person", system_clock())
    say(CONSEQUENCE)


async def rebuild(
    app: Annotated[str | None, typer.Argument(help="Also this app's own projections.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Drop every projection, and build them again from the log."""
    runtime = App(app).runtime(existing(db), None, None, execute=False) if app else reading(db)
    async with runtime:
        projector = engine_of(runtime).projector
        projector.ensure(BoardTables)
        await projector.wipe()  # any that are unknown here are built when they are next read
        await runtime.rebuild()
        say(f"Rebuilt from {count(engine_of(runtime).bus.position, 'event')}.")
