"""Questions for people: those that wait, answering them, and what became of one."""

from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import CONTROL
from ampere.bus.events import builtin
from ampere.projections.questions import Questions, is_open, questions
from ampere.projections.run_summaries import RunSummaries, summaries
from ampere.projections.runs import Runs, runs
from ampere.serving.callers import Caller
from ampere.ui.api.site import Position, Site, name_of

_BACKGROUND = (
    sa.select(questions.c.id, questions.c.asked, runs.c.trigger, summaries.c.given)
    .select_from(questions.join(runs, runs.c.id == questions.c.run))
    .join(summaries, summaries.c.run == runs.c.id)
    .where(is_open)
)
_ENDINGS: dict[type, str] = {
    builtin.QuestionAnswered: "answered",
    builtin.QuestionDismissed: "dismissed",
    builtin.QuestionTimedOut: "timed_out",
    builtin.QuestionSuperseded: "superseded",
    builtin.CancelRequested: "cancelled",
}


async def listing(
    site: Site,
    caller: Caller,
    run: str | None = None,
    tenant: str | None = None,
    limit: Position | None = None,
) -> object:
    position, runtime = site.engine.bus.position, site.runtime
    waiting = (
        await runtime.inbox(tenant=tenant) if run is None else (await runtime.get(run)).questions
    )
    about = await site.engine.projector.read(
        lambda db: {row.id: row._asdict() for row in db.execute(_BACKGROUND)},
        Questions,
        Runs,
        RunSummaries,
    )
    hidden = {} if caller.has("read") else {"given": None}
    shown = [vars(question) | about.get(question.id, {}) | hidden for question in waiting[:limit]]
    return {"questions": shown, "count": len(waiting), "position": position}


async def verdict(site: Site, question: str) -> object:
    row = await site.engine.controls.question(question)
    for record in await site.engine.bus.stream(CONTROL + row.run):
        status = _ENDINGS.get(type(record.event))
        if status and (record.call, record.cause) in ((row.call, row.cause), (None, None)):
            names = "value", "text", "by", "arguments"
            said = {name: (record.data or {}).get(name) for name in names}
            return said | {"status": status, "at": record.time}
    is_late = row.deadline is not None and row.deadline <= site.engine.bus.now().timestamp()
    return {"status": "abandoned" if not row.open else "timed_out" if is_late else "open"}


async def answer(
    site: Site,
    caller: Caller,
    question: str,
    value: Any,
    text: str = "",
    by: str | None = None,
    arguments: dict[str, Any] | None = None,
) -> object:
    await site.runtime.answer(question, value, text, by=name_of(caller, by), arguments=arguments)
    return {}


async def dismiss(
    site: Site, caller: Caller, question: str, text: str = "", by: str | None = None
) -> object:
    await site.runtime.dismiss(question, text, by=name_of(caller, by))
    return {}
