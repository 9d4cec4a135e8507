"""Whatever a person can do about runs: start, answer, permit, retry, fork and cancel them."""

from typing import Any

from pydantic_core import to_json

from ampere.errors import UsageError, describe
from ampere.journal.call_ids import derive_id, run_id_for
from ampere.projections.otel.live import current_traceparent
from ampere.runtime.history.fork import KEEP
from ampere.runtime.history.fork import fork as start_fork
from ampere.runtime.history.retry import start_retry
from ampere.serving.callers import OWNER, Caller
from ampere.ui.api.overview import trigger_types
from ampere.ui.api.site import Site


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
    woken = [n for n, p in site.engine.consumers.items() if isinstance(event, p.spec.triggers)]
    runs = [run_id_for(agent, record.id) for agent in woken]
    return {"id": record.id, "position": record.position, "runs": runs}


async def fork(
    site: Site, run: str, at: str | None = None, model: str | None = None, result: Any = KEEP
) -> object:
    return {"id": await start_fork(site.engine, run, at, model, result)}


async def retry(site: Site, run: str, at: str | None = None) -> object:
    return {"id": await start_retry(site.engine, run, at)}


async def cancel(site: Site, run: str, reason: str = "cancelled by a person") -> object:
    closed = await site.runtime.cancel(run, reason)
    return {"id": closed.id, "status": closed.status}


async def feedback(
    site: Site, caller: Caller, run: str, score: float, comment: str = "", expected: Any = None
) -> object:
    await site.runtime.feedback(run, score, comment, expected, by=_name(caller, None))
    return {}


async def inbox(site: Site, run: str | None = None, tenant: str | None = None) -> object:
    position, runtime = site.engine.bus.position, site.runtime
    waiting = (
        await runtime.inbox(tenant=tenant) if run is None else (await runtime.get(run)).questions
    )
    return {"questions": waiting, "position": position}


async def answer(
    site: Site,
    caller: Caller,
    question: str,
    value: Any,
    text: str = "",
    by: str | None = None,
    arguments: dict[str, Any] | None = None,
) -> object:
    await site.runtime.answer(question, value, text, by=_name(caller, by), arguments=arguments)
    return {}


async def dismiss(
    site: Site, caller: Caller, question: str, text: str = "", by: str | None = None
) -> object:
    await site.runtime.dismiss(question, text, by=_name(caller, by))
    return {}


def _name(caller: Caller, claimed: str | None) -> str | None:
    """Only the server's own token, which has no name, may say who it acts for."""
    return claimed if caller is OWNER else caller.name


async def grants(site: Site) -> object:
    await site.engine.bus.refresh()
    rows = sorted(site.engine.services.grants)
    return {"grants": [{"subject": s, "permission": p, "granted": held} for s, p, held in rows]}


async def set_grant(site: Site, subject: str, permission: str, granted: bool) -> object:
    await (site.runtime.grant if granted else site.runtime.revoke)(subject, permission)
    return {}
