"""Starts a run that shares the beginning of another."""

import secrets
from typing import Any

from pydantic_core import to_jsonable_python

from ampere.bus import builtin
from ampere.bus.event import Builtin, Event
from ampere.bus.messages import Message, Usage
from ampere.errors import UsageError
from ampere.journal.calls import PHASES, derive_id
from ampere.journal.pen import Pen
from ampere.journal.recording import EFFECTS, Recording
from ampere.propel.blueprint import Blueprint
from ampere.propel.phases import as_text
from ampere.relay.router import Chain, no_model
from ampere.runtime.desk import fork_lock
from ampere.runtime.engine import Engine
from ampere.runtime.execution import commit

KEEP: Any = object()


async def fork(engine: Engine, parent: Recording, at: str | None, model: Chain, result: Any) -> str:
    """Returns the id of the new run, which this process executes."""
    parent.check_whole()
    desk = engine.post(parent.started.agent or "").desk
    if desk.blueprint.needs_model and not (model or engine.world.relay.has_models):
        raise no_model(desk.blueprint.name)
    at = _fork_point(parent, at)
    names = tuple(name for name in model if isinstance(name, str))
    origin = builtin.Origin(parent.id, at, len(parent.own), names)
    run, key = derive_id(parent.id, secrets.token_hex()), parent.started.key
    name, shared = desk.blueprint.name, parent.before(at)
    pen = Pen.start(engine.bus, run, name, parent.trigger, key, origin, shared, parent.edition)
    if result is not KEEP:
        start = parent.entries[at].start.event if at in parent.entries else None
        for event in _replacement(start, at, result, desk.blueprint):
            pen.write(event, at)
    engine.bus.log.locks.acquire(fork_lock(run))
    await commit(pen)
    desk.admit_fork(pen, model)
    return run


def _fork_point(parent: Recording, at: str | None) -> str:
    inner = parent.calls_inside(parent.entries)
    calls = [call for call in parent.entries if "." in call and call not in inner]
    effects = [call for call in calls if parent.entries[call].start.is_a(EFFECTS)]
    if at is None:
        return effects[0] if effects else "perceive"
    stalls = [(r.data or {}).get("diverged_at") for r in parent.own if r.is_a(builtin.RunWaiting)]
    if at in calls or at in stalls or at in parent.entries.keys() & PHASES:
        return at
    shown = ", ".join(effects[:12]) + ", …" * (len(effects) > 12)
    raise UsageError(f"run {parent.id} cannot be forked at {at!r}; name a phase or a call: {shown}")


def _replacement(start: object, at: str, result: Any, blueprint: Blueprint) -> list[Builtin]:
    if isinstance(start, builtin.ToolCalled):
        ending = builtin.ToolFinished(status="ok", result=to_jsonable_python(result), supplied=True)
        return [start.model_copy(update={"held": True}), ending]
    if isinstance(start, builtin.ModelCalled):
        text = blueprint.output.dump(result) if isinstance(result, Event) else as_text(result)
        reply = builtin.ModelReplied(
            message=Message("assistant", text), usage=Usage(), finish="stop"
        )
        return [start.model_copy(update={"model": builtin.SUPPLIED, "route": "fork"}), reply]
    raise UsageError(f"only a model's or a tool's result can be replaced, and {at} is neither")
