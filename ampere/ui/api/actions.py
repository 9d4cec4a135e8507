"""Whatever a person can do about runs: start, permit, retry, fork and cancel them."""

import asyncio
from typing import Any

from pydantic_core import to_json

from ampere.errors import UsageError, describe
from ampere.journal.call_ids import derive_id, run_id_for
from ampere.projections.otel.live import current_traceparent
from ampere.runtime.history.fork import KEEP, TypedText
from ampere.runtime.history.fork import fork as start_fork
from ampere.runtime.history.retry import start_retry
from ampere.runtime.standings import standings
from ampere.serving.callers import Caller
from ampere.ui.api.overview import trigger_types
from ampere.ui.api.site import Site, name_of


async def publish(
    site: Site, caller: Caller, type: str, data: dict[str, Any], id: str | None = None
) -> object:
    known = trigger_types(site)
    if type not in known:
        these = f"only {', '.join(known)} do" if known else "serve the log with its APP"
        raise UsageError(f"{type} wakes no agent here; {these}")
    try:
        event = known[type].model_validate_json(to_json(data))
    except Exception as error:  # its validators may raise anything
        raise UsageError(f"that is not a valid {type}: {describe(error)}") from None
    id = f"{derive_id(caller.tenant)}-{id}" if caller.tenant and id else id  # each has its own ids
    record = await site.engine.bus.publish(event, id, current_traceparent(), caller.tenant)
    listening = [it for it in site.engine.consumers.values() if isinstance(event, it.spec.triggers)]
    declined = [it.name for it in listening if it.spec.declines(lambda: event)]
    runs = [run_id_for(it.name, record.id) for it in listening if it.name not in declined]
    return {"id": record.id, "position": record.position, "runs": runs, "declined": declined}


async def fork(
    site: Site,
    run: str,
    at: str | None = None,
    model: str | None = None,
    result: Any = KEEP,
    result_text: str | None = None,
) -> object:
    result = result if result_text is None else TypedText(result_text)
    return {"id": await start_fork(site.engine, run, at, model, result)}


async def retry(site: Site, run: str, at: str | None = None) -> object:
    return {"id": await start_retry(site.engine, run, at)}


async def cancel(site: Site, run: str, reason: str = "cancelled by a person") -> object:
    closed = await site.runtime.cancel(run, reason)
    return {"id": closed.id, "status": closed.status}


async def feedback(
    site: Site, caller: Caller, run: str, score: float, comment: str = "", expected: Any = None
) -> object:
    await site.runtime.feedback(run, score, comment, expected, by=name_of(caller, None))
    return {}


async def grants(site: Site) -> object:
    await site.engine.bus.refresh()
    found = await asyncio.to_thread(standings, site.engine)
    return {"grants": [it.as_json() for it in found]}


async def set_grant(site: Site, subject: str, permission: str, granted: bool) -> object:
    await (site.runtime.grant if granted else site.runtime.revoke)(subject, permission)
    return {}
