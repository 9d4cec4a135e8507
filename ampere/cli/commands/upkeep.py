"""Commands that look after a log: copy, check, prune, restore and rebuild."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress as Bars

from ampere.arcs.board.tables import BoardTables
from ampere.bus.bus import system_clock
from ampere.bus.encoding.codec import Codec
from ampere.bus.storage import log_copy
from ampere.bus.storage.audit import Audit, Progress
from ampere.bus.storage.location import Location
from ampere.bus.storage.log import Log
from ampere.bus.storage.tree import HeadDigest
from ampere.cli.app_loader import App
from ampere.cli.output.render import count
from ampere.cli.output.terminal import err, say, say_json
from ampere.cli.session import DEFAULT_DB, FAILED, Db, Json, existing, reading
from ampere.errors import UsageError
from ampere.journal.integrity import faults
from ampere.journal.lost_history import mark_lost_history
from ampere.limits import Limits
from ampere.projections.projector import Projector
from ampere.runtime.history.lookup import PRUNING, locked
from ampere.runtime.restores import CONSEQUENCE, WENT_BACK, has_gone_back
from ampere.runtime.runtime import Runtime, engine_of

_MOST_FAULTS = 100


def _opened(db: str) -> closing[Log]:
    return closing(Log(db, Codec((), Limits()), system_clock()))


def _reading(app: str | None, db: str) -> Runtime:
    return App(app).runtime(existing(db), None, None, execute=False) if app else reading(db)


@contextmanager
def _progress() -> Iterator[Progress]:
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
    salvage: Annotated[bool, typer.Option("--salvage", help="Leave out what is damaged.")] = False,
) -> None:
    """Copy a log to a file or to PostgreSQL, and verify the copy."""
    if not (Location(target).path or Location(target).url):
        raise UsageError("a copy in memory would be gone at once")
    with _opened(existing(source, "")) as old, _opened(target) as new, _progress() as progress:
        async with locked(old, PRUNING):
            if salvage:
                lost = await asyncio.to_thread(log_copy.salvage, old, new, progress, system_clock())
            else:
                events = await asyncio.to_thread(log_copy.copy, old, new, progress)
    if not salvage:
        copied = count(events, "event")
        say(f"{Location(target)} holds the {copied} of {Location(source)}, verified.")
        return
    for row in lost.damaged[:_MOST_FAULTS]:
        say(("lost ", "red"), f"the content of event {row.position}, {row.type} in {row.stream}")
    damaged = count(len(lost.damaged), "event")
    say(f"{Location(target)} holds the rest: {damaged} damaged, {lost.missing:,} missing.")


async def verify(
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    digest: Annotated[
        str | None, typer.Option(help="One that it printed earlier, to check the log against.")
    ] = None,
) -> int:
    """Check a log's integrity, and print its head digest. Exits with 1 if it has a fault."""
    kept = None if digest is None else HeadDigest.parse(digest)
    with _opened(existing(db)) as log:
        async with locked(log, PRUNING):
            with _progress() as progress:
                audit = Audit(log, kept)
                found = await asyncio.to_thread(
                    list, islice(faults(log, audit, progress), _MOST_FAULTS)
                )
        projector = Projector(log, ())
        try:
            found[:0] = [f"it {WENT_BACK}"] * await has_gone_back(log, projector)
        finally:
            await projector.close()
    head = None if found else str(audit.digest)
    if as_json:
        counts = {"events": audit.events, "erased": audit.erased, "pruned": audit.removed}
        say_json(counts | {"faults": found, "digest": head})
        return FAILED * bool(found)
    for fault in found:
        say(("fault ", "red"), fault)
    how_many = "at least " * (len(found) >= _MOST_FAULTS) + count(len(found), "fault")
    say(f"{count(audit.events, 'event')}, {how_many if found else 'all sound'}.")
    if head and (audit.erased or audit.removed):
        say(f"{audit.erased:,} are erased and {audit.removed:,} more were removed, all on record.")
    if head and kept:
        say(f"Up to event {kept.position:,}, it is the log of the given digest.")
    if head:
        print(f"Head digest: {head}")  # on one line, to be copied
    return FAILED * bool(found)


async def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 30d, 12h or 2w.")],
    archive: Annotated[
        Path | None, typer.Option(help="A folder to write each run to first.")
    ] = None,
    app: Annotated[
        str | None, typer.Option(help="Keep what its projections are built from.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Remove finished runs, and give back their space."""
    async with _reading(app, db) as runtime:
        pruned = await runtime.prune(older_than=older_than, archive=archive)
    if as_json:
        say_json(pruned)
        return
    where = f" Their files are in {archive}." if archive and pruned.runs else ""
    say(f"Removed {count(pruned.runs, 'run')} and {count(pruned.events, 'event')}.{where}")
    for reason, runs in pruned.kept.items():
        say(f"Kept {count(runs, 'run')} {reason}.")


async def restored(db: Db = DEFAULT_DB) -> None:
    """Record that the log has lost its latest events, in a restore or a fail-over."""
    await asyncio.to_thread(mark_lost_history, existing(db), "a person", system_clock())
    say(CONSEQUENCE)


async def rebuild(
    app: Annotated[str | None, typer.Argument(help="Also this app's own projections.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Drop every projection, and build them again from the log."""
    async with _reading(app, db) as runtime:
        projector = engine_of(runtime).projector
        projector.ensure(BoardTables)
        await projector.start_over()  # any that are unknown here are built when they are next read
        if app:  # it has no others, so pruning need not keep their events
            await projector.drop_others()
        await runtime.rebuild()
        say(f"Rebuilt from {count(engine_of(runtime).bus.position, 'event')}.")
