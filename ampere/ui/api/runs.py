"""Finding runs, and reading them whole."""

import asyncio
from types import SimpleNamespace

import sqlalchemy as sa

from ampere.bus.encoding.record import FEEDBACK
from ampere.errors import UsageError
from ampere.projections.comparison import compare
from ampere.projections.run_summaries import RunSummaries, has_word, summaries
from ampere.projections.runs import (
    FeedbackFilter,
    Runs,
    StatusFilter,
    is_queued,
    runs,
    with_feedback,
    with_status,
)
from ampere.projections.spend import SUMS, Spending, run_spend
from ampere.runtime.feedback import latest_feedback
from ampere.runtime.history.retry import failed_runs, start_retry
from ampere.ui.api.site import Count, Position, Site, Words

_INTERNAL = (
    "citations",
    "isolated",
    "output",
    "controls",
    "queued",
    "queues",
    "slots",
    "wait",
    "due",
    "begun",
)
_LISTED = sa.select(
    *(column for column in runs.c if column.name not in _INTERNAL),
    is_queued.label("queued"),
    *summaries.c["given", "result", "ended"],
    *(sa.func.coalesce(run_spend.c[name], 0).label(name) for name in SUMS),
).select_from(
    runs.join(summaries, summaries.c.run == runs.c.id).outerjoin(
        run_spend, run_spend.c.run == runs.c.id
    )
)


async def listing(
    site: Site,
    q: Words = "",
    agent: str | None = None,
    status: StatusFilter | None = None,
    key: str | None = None,
    trigger: str | None = None,
    caused_by: str | None = None,
    fork_of: str | None = None,
    code: str | None = None,
    before: Position | None = None,
    limit: Count = 50,
    tenant: str | None = None,
    feedback: FeedbackFilter | None = None,
    source: str | None = None,
    outside: bool = False,
    forks: bool = True,
) -> object:
    exactly = {"agent": agent, "key": key, "trigger": trigger, "code": code}
    exactly |= {"caused_by": caused_by, "fork_of": fork_of, "tenant": tenant}
    query = _LISTED.where(
        *_matching(q, exactly),
        _woken_by(source, outside=outside),
        sa.true() if forks else runs.c.fork_of.is_(None),
        sa.true() if before is None else runs.c.position < before,
    )
    query = (
        query.where(with_feedback(feedback), with_status(status))
        .order_by(runs.c.position.desc())
        .limit(limit + 1)
    )
    position = site.engine.bus.position
    rows = await site.engine.projector.read(
        lambda db: [*map(dict, db.execute(query).mappings())], Runs, RunSummaries, Spending
    )
    alone = await site.engine.unattended([SimpleNamespace(**row) for row in rows])
    rows = [row | {"unattended": row["id"] in alone} for row in rows]
    return {"runs": rows[:limit], "more": len(rows) > limit, "position": position}


def _matching(words: str, exactly: dict[str, str | None]) -> list[sa.ColumnElement[bool]]:
    return [
        *(runs.c[name] == value for name, value in exactly.items() if value is not None),
        *map(has_word, words.split()),
    ]


def _woken_by(source: str | None, *, outside: bool) -> sa.ColumnElement[bool]:
    """As the graph counts them."""
    waker = runs.alias("waker")
    its_waker = sa.exists().where(waker.c.id == runs.c.caused_by).correlate(runs)
    return (
        its_waker.where(waker.c.agent == source) if source else ~its_waker if outside else sa.true()
    )


async def retry_failed(
    site: Site,
    q: Words = "",
    agent: str | None = None,
    key: str | None = None,
    trigger: str | None = None,
    caused_by: str | None = None,
    code: str | None = None,
    dry_run: bool = False,
    tenant: str | None = None,
    source: str | None = None,
    outside: bool = False,
) -> object:
    exactly = {"agent": agent, "key": key, "trigger": trigger, "caused_by": caused_by, "code": code}
    chosen = *_matching(q, exactly | {"tenant": tenant}), _woken_by(source, outside=outside)
    found, skipped = await failed_runs(site.engine, *chosen), {}
    for run in () if dry_run else found:
        try:
            await start_retry(site.engine, run)
        except UsageError as error:
            skipped[run] = str(error)
    return {"runs": [run for run in found if run not in skipped], "skipped": skipped}


async def trace(site: Site, run: str) -> object:
    return await site.runtime.trace(run)


async def feedback(site: Site, run: str) -> object:
    given = await site.engine.bus.stream(FEEDBACK + await site.engine.resolve(run))
    return {"feedback": latest_feedback(given)}


async def team(site: Site, run: str) -> object:
    return {"team": (await site.runtime.trace(run)).team}


async def executor(site: Site, run: str) -> object:
    return {"present": await site.engine.has_executor(await site.runtime.get(run))}


async def diff(site: Site, first: str, second: str) -> object:
    traces = await site.runtime.trace(first), await site.runtime.trace(second)
    return await asyncio.to_thread(compare, *traces)
