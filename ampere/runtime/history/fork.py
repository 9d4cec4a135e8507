"""Starts a run that shares the beginning of another."""

import asyncio
import secrets
from dataclasses import dataclass
from types import NoneType
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from ampere.bus.encoding.record import owner_of
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin, Event
from ampere.bus.events.messages import Message, Usage
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.journal.recording import Entry, Recording
from ampere.journal.writer import RunWriter
from ampere.propel.phases import as_text
from ampere.propel.spec import AgentSpec
from ampere.relay.model import Models, checked_chain
from ampere.relay.output_schema import members
from ampere.relay.router import Chain, no_model
from ampere.runtime.engine import Engine
from ampere.runtime.scheduling.execution import commit
from ampere.runtime.scheduling.scheduler import fork_lock

KEEP: Any = object()


@dataclass(frozen=True)
class TypedText:
    """A result as a person typed it. The call's own type says whether it is text or JSON."""

    text: str

    def as_result_of(self, call: Entry | None, spec: AgentSpec) -> Any:
        try:
            parsed = from_json(self.text, allow_inf_nan=False)
        except ValueError:
            return self.text
        return self.text if _gives_text(call, spec) and not isinstance(parsed, str) else parsed


def _gives_text(call: Entry | None, spec: AgentSpec) -> bool:
    if not (call and isinstance(called := call.start.event, builtin.ToolCalled)):
        return True
    declared = spec.tools[called.name].return_type if called.name in spec.tools else Any
    if declared is not Any:
        return set(members(declared)) - {NoneType} == {str}
    ending = (call.end and call.end.data) or {}
    return ending.get("status") == "ok" and isinstance(ending.get("result"), str)


async def fork(
    engine: Engine, run_id: str, at: str | None, model: Models | None, result: Any
) -> str:
    """Returns the id of the new run, which this process executes."""
    parent = await engine.recording(run_id)
    return await asyncio.shield(_start(engine, parent, at, checked_chain(model), result))


async def _start(
    engine: Engine, parent: Recording, at: str | None, model: Chain, result: Any
) -> str:
    parent.check_whole()
    consumer = engine.consumer(parent.started.agent or "")
    spec = consumer.spec
    if spec.needs_model and not (model or engine.services.relay.has_models):
        raise no_model(spec.name)
    at = [*parent.effects(), "perceive"][0] if at is None else parent.checked_point(at, "forked")
    names = tuple(name for name in model if isinstance(name, str))
    origin = builtin.Origin(parent.id, at, len(parent.own), names)
    run, owner = derive_id(parent.id, secrets.token_hex()), owner_of(parent.started)
    name, shared = spec.name, parent.before(at)
    kept = {"edition": parent.edition, "sparse": parent.is_sparse or None}
    writer = RunWriter.start(engine.bus, run, name, parent.trigger, owner, origin, shared, **kept)
    if result is not KEEP:
        call = parent.entries.get(at)
        result = result.as_result_of(call, spec) if isinstance(result, TypedText) else result
        for event in _replacement(call and call.start.event, at, result, spec):
            writer.append(event, at)
    engine.bus.log.locks.acquire(fork_lock(run))
    await commit(writer)
    consumer.scheduler.admit_fork(writer, model)
    return run


def _replacement(start: object, at: str, result: Any, spec: AgentSpec) -> list[Builtin]:
    if isinstance(start, builtin.ToolCalled):
        ending = builtin.ToolFinished(status="ok", result=to_jsonable_python(result), supplied=True)
        return [start.model_copy(update={"held": True}), ending]
    if isinstance(start, builtin.ModelCalled):
        text = spec.output.dump(result) if isinstance(result, Event) else as_text(result)
        reply = builtin.ModelReplied(
            message=Message("assistant", text), usage=Usage(), finish="stop"
        )
        return [start.model_copy(update={"model": builtin.SUPPLIED, "route": "fork"}), reply]
    raise UsageError(f"only a model's or a tool's result can be replaced, and {at} is neither")
