"""The log as a whole: who is on it, who wakes whom, and what it has cost."""

import asyncio
from datetime import date
from functools import cache
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import PydanticUserError

from ampere.bus.events.base import Builtin, Event
from ampere.bus.storage.location import Location
from ampere.projections.questions import Questions, is_open, questions
from ampere.projections.runs import Runs, runs
from ampere.projections.spend import SUMS, Spending
from ampere.projections.spend import spend as hours
from ampere.serving.callers import OWNER, Caller
from ampere.ui.api.site import Site

_MOST_STREAMS = 100_000
_any_tenant = sa.select(runs.c.tenant).where(runs.c.tenant.is_not(None)).limit(1)


def trigger_types(site: Site) -> dict[str, type[Event]]:
    """The events that a visitor may publish: those that wake an agent of this process."""
    triggers = [
        kind for consumer in site.engine.consumers.values() for kind in consumer.spec.triggers
    ]
    named = tuple(kind for kind in triggers if kind is not Event and not issubclass(kind, Builtin))
    known = site.engine.bus.codec.registry.user_types()
    return {name: kind for name, kind in known.items() if issubclass(kind, named)}


@cache
def _schema_of(kind: type[Event]) -> dict[str, Any]:
    try:
        return kind.model_json_schema()
    except PydanticUserError:
        return {}


def _name_of(location: Location) -> str:
    if location.url:
        return str(location).partition("?")[0].rpartition("/")[2]
    return location.path.name if location.path else "in memory"


async def info(site: Site, caller: Caller) -> object:
    engine, log = site.engine, site.engine.bus.log
    streams = await asyncio.to_thread(log.stream_names, "agent:", _MOST_STREAMS)
    in_time = questions.c.deadline.is_(None) | (questions.c.deadline > engine.bus.now().timestamp())
    waiting = sa.select(sa.func.count()).where(is_open, in_time)
    waiting = waiting.where(questions.c.tenant == caller.tenant) if caller.tenant else waiting
    return {
        "log": _name_of(log.location),
        "instance": site.instance,
        "position": engine.bus.position,
        "questions": await engine.projector.read(lambda db: db.scalar(waiting), Questions),
        "has_tenants": await engine.projector.read(lambda db: db.scalar(_any_tenant), Runs)
        is not None,
        "agents": [name.removeprefix("agent:") for name in streams],
        "loaded": list(engine.consumers),
        "triggers": {name: _schema_of(kind) for name, kind in trigger_types(site).items()},
        "erasures": len(await asyncio.to_thread(log.stream_names, "forgotten:", _MOST_STREAMS)),
        "pages": site.pages,
        "chats": site.chats.names if caller.has("chat") else [],
        "caller": None if caller is OWNER else caller.name,
    }


async def graph(site: Site) -> object:
    waker = runs.alias("waker")
    keys = waker.c.agent.label("source"), runs.c.trigger, runs.c.agent
    query = (
        sa.select(*keys, sa.func.count().label("runs"))
        .add_columns(sa.func.count().filter(runs.c.status == "failed").label("failed"))
        .select_from(runs.outerjoin(waker, waker.c.id == runs.c.caused_by))
        .where(runs.c.fork_of.is_(None))
        .group_by(*keys)
        .order_by(sa.func.min(runs.c.position))
    )
    return {"edges": await site.runtime.query(Runs, query)}


async def spend(
    site: Site,
    caller: Caller,
    by: Literal["hour", "day", "month"] = "day",
    since: date | None = None,
    tenant: str | None = None,
    by_tenant: bool = False,
) -> object:
    period = sa.func.substr(hours.c.hour, 1, {"hour": 13, "day": 10, "month": 7}[by]).label(
        "period"
    )
    keys = (period, hours.c.tenant) if by_tenant else (period, hours.c.agent, hours.c.model)
    sums: list[Any] = [sa.func.sum(hours.c[name]).label(name) for name in SUMS]
    query = sa.select(*keys, *sums).where(hours.c.hour >= str(since or ""))
    query = query if tenant is None else query.where(hours.c.tenant == tenant)
    budgets = [
        {"budget": str(budget), "used": used}
        | {"cap": {name: getattr(budget, name) for name in ("calls", "tokens", "dollars")}}
        for budget, used in await site.engine.services.relay.budgets_used(tenant)
        if budget.each == "tenant" or not caller.tenant
    ]
    rows = await site.runtime.query(Spending, query.group_by(*keys).order_by(*keys))
    return {"rows": rows, "budgets": budgets}
