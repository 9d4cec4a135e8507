"""What agents have learned, where they learned it, and amending it."""

from typing import Literal

import sqlalchemy as sa

from ampere.memory.episodes import Episodes, runs_that_recalled
from ampere.memory.knowledge import Knowledge, entries
from ampere.memory.search import as_memory
from ampere.ui.api.events import as_json
from ampere.ui.api.site import Count, Position, Site, Words


async def listing(
    site: Site,
    q: Words = "",
    agent: str | None = None,
    limit: Count = 50,
    tenant: str | None = None,
    status: Literal["current", "corrected", "retracted"] = "current",
    before: Position | None = None,
) -> object:
    if q.strip() and status == "current":
        found = await site.runtime.memory.search(q, agent=agent, limit=limit, tenant=tenant)
        return {"memories": found}
    text = entries.c.situation + " " + entries.c.lesson  # only current entries are indexed
    query = entries.select().where(*(text.icontains(word, autoescape=True) for word in q.split()))
    query = query.filter_by(status=status).order_by(entries.c.position.desc()).limit(limit + 1)
    query = query if before is None else query.where(entries.c.position < before)
    query = query.where(entries.c.agent == agent) if agent else query
    query = query.where(entries.c.tenant == tenant) if tenant else query
    rows = await site.engine.projector.read(lambda db: db.execute(query).all(), Knowledge)
    onward = rows[limit - 1].position if len(rows) > limit else None
    return {"memories": [*map(as_memory, rows[:limit])], "before": onward}


async def why(site: Site, entry: str, times: Position = 10, recalls: Position = 100) -> object:
    found = await site.runtime.memory.why(entry, times=times, recalls=recalls)
    count = sa.select(sa.func.count()).select_from(runs_that_recalled(found.memory.id).subquery())
    in_all = await site.engine.projector.read(lambda db: db.scalar(count), Episodes)
    readers = [
        {name: getattr(run, name) for name in ("id", "agent", "status", "started")}
        for run in found.recalled_by
    ]
    sources = [as_json(record, clip=True) for record in found.sources]
    return vars(found) | {"sources": sources, "recalled_by": readers, "recalls": in_all}


async def correct(site: Site, entry: str, lesson: str) -> object:
    return {"id": await site.runtime.memory.correct(entry, lesson)}


async def retract(site: Site, entry: str, reason: str = "", twins: bool = False) -> object:
    return {"twins": await site.runtime.memory.retract(entry, reason, twins=twins)}
