"""What agents have learned, where they learned it, and amending it."""

from ampere.memory.knowledge import Knowledge, entries, is_current
from ampere.memory.search import as_memory
from ampere.ui.api.events import as_json
from ampere.ui.api.site import Count, Site, Words


async def listing(
    site: Site,
    q: Words = "",
    agent: str | None = None,
    limit: Count = 50,
    tenant: str | None = None,
) -> object:
    if q.strip():
        found = await site.runtime.memory.search(q, agent=agent, limit=limit, tenant=tenant)
        return {"memories": found}
    latest = entries.select().where(is_current).order_by(entries.c.position.desc()).limit(limit)
    query = latest.where(entries.c.agent == agent) if agent else latest
    query = query.where(entries.c.tenant == tenant) if tenant else query
    rows = await site.engine.projector.read(lambda db: db.execute(query).all(), Knowledge)
    return {"memories": [*map(as_memory, rows)]}


async def why(site: Site, entry: str) -> object:
    found = await site.runtime.memory.why(entry)
    readers = [
        {name: getattr(run, name) for name in ("id", "agent", "status", "started")}
        for run in found.recalled_by
    ]
    sources = [as_json(record, clip=True) for record in found.sources]
    return vars(found) | {"sources": sources, "recalled_by": readers}


async def correct(site: Site, entry: str, lesson: str) -> object:
    return {"id": await site.runtime.memory.correct(entry, lesson)}


async def retract(site: Site, entry: str, reason: str = "", twins: bool = False) -> object:
    return {"twins": await site.runtime.memory.retract(entry, reason, twins=twins)}
