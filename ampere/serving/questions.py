"""Which questions a chat's caller is asked, and how their answers are read."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json, to_json

from ampere.bus.encoding.record import is_request
from ampere.bus.events.builtin import EscalationConsidered, HookCalled
from ampere.bus.storage.log import Log
from ampere.errors import UsageError
from ampere.journal.call_ids import enclosing
from ampere.journal.recording import Recording
from ampere.propel.client_tools import RESULT
from ampere.propel.loop.hooks import is_in_hook
from ampere.propel.people.approvals import APPROVAL
from ampere.propel.people.surfaces import Choice, Confirmation, Form, options_of
from ampere.runtime.engine import Engine
from ampere.runtime.results import Question
from ampere.serving.callers import Caller

_TYPES = {"number": "number", "toggle": "boolean"}


@dataclass(frozen=True)
class OpenQuestion:
    question: Question
    call: str
    position: int

    @property
    def id(self) -> str:
        return self.question.id

    @property
    def is_client_tool(self) -> bool:
        return self.call.endswith(RESULT)

    @property
    def text(self) -> str:
        """The whole question, for a protocol that has only words."""
        surface = self.question.surface
        slots = (
            f"{it.label}: {it.text}".removeprefix(": ") for it in getattr(surface, "slots", ())
        )
        if isinstance(surface, Form):
            how = f"Give {', '.join(field.name for field in surface.fields)}."
        else:
            how = f"Answer {' or '.join([it.id for it in options_of(surface)] or ['yes', 'no'])}."
        return "\n".join(
            filter(None, [surface.title, getattr(surface, "details", ""), *slots, how])
        )

    @property
    def schema(self) -> dict[str, Any]:
        """Of what `Response.of` takes."""
        surface = self.question.surface
        if isinstance(surface, Confirmation):
            properties = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
            return {"type": "object", "properties": properties, "required": ["approved"]}
        if isinstance(surface, Form):
            fields = {it.name: {"type": _TYPES.get(it.kind, "string")} for it in surface.fields}
            fields |= {it.name: _choices(it) for it in surface.fields if it.kind == "selection"}
            required = [it.name for it in surface.fields if it.required and it.default is None]
            return {"type": "object", "properties": fields, "required": required}
        return _choices(surface)


def _choices(among: Any) -> dict[str, Any]:
    one = {"type": "string", "enum": [it.id for it in options_of(among) if it.enabled]}
    return {"type": "array", "items": one} if getattr(among, "max", 1) > 1 else one


@dataclass(frozen=True)
class Response:
    """An answer that is yet to be checked. With no `value` it dismisses the question."""

    to: OpenQuestion
    value: Any = None
    text: str = ""
    arguments: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, to: OpenQuestion, given: Any) -> "Response":
        surface = to.question.surface
        if to.is_client_tool:
            return cls(to, {"result": given if isinstance(given, str) else to_json(given).decode()})
        if isinstance(surface, Form) and isinstance(given, str):
            given = {surface.fields[0].name: given} if len(surface.fields) == 1 else _loaded(given)
        elif isinstance(surface, Choice) and surface.max > 1 and isinstance(given, str):
            given = [option.strip() for option in given.split(",")]
        elif isinstance(surface, Confirmation) and isinstance(given, str):
            given = given.strip(" \r\n.!")
        details = given if isinstance(given, dict) and not isinstance(surface, Form) else None
        value = given if details is None else details.get("approved", details.get("value"))
        if value is None:
            raise UsageError(f"the answer to {surface.title!r} has no value")
        details = details or {}
        return cls(to, value, str(details.get("reason") or ""), details.get("editedArgs"))


def _loaded(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        raise UsageError("a form with several fields is answered with a JSON object") from None


async def for_caller(
    engine: Engine, caller: Caller, questions: Iterable[Question]
) -> list[OpenQuestion]:
    """Approvals that name others, and what Ampere or a guard asks, are for whoever runs the app."""
    found = []
    for question in {question.id: question for question in questions}.values():
        row = await engine.controls.question(question.id)
        is_asked = row.call.endswith((APPROVAL, RESULT)) or row.call.rpartition(".")[2].isdigit()
        if is_asked and caller.name in (question.approvers or [caller.name]):
            shown = await asyncio.to_thread(_as_shown, engine.bus.log, question, row.call)
            found += [OpenQuestion(shown, row.call, row.position)] if shown else []
    return found


def _as_shown(log: Log, question: Question, call: str) -> Question | None:
    """Without the arguments that `around_tool` has added, which may be the app's secrets."""
    recording = Recording.load(log, question.run)
    if _is_private(log, recording, call):
        return None
    wrapper = recording.entries.get(enclosing(enclosing(call)))
    if not (question.arguments and wrapper and wrapper.start.is_a(HookCalled)):
        return question
    replies = (it for entry in recording.entries.values() for it in entry.messages)
    request = wrapper.start.expect(HookCalled).request
    asked = {name for it in replies for c in it.calls if c.id == request for name in c.values}
    kept = {name: it for name, it in question.arguments.items() if name in asked or not request}
    surface = Confirmation(question.surface.title, json.dumps(kept, ensure_ascii=False), "warning")
    return replace(question, arguments=kept, surface=surface)


def _is_private(log: Log, recording: Recording, call: str) -> bool:
    last = next((r for r in reversed(recording.own) if r.is_a(EscalationConsidered)), None)
    is_review = last and (last.data or {}).get("fired") and call.startswith("execute")
    if is_review or is_in_hook(recording.entries, call):
        return True
    request = recording.trigger
    asker = Recording.load(log, request.run or "") if is_request(request) else None
    return asker is not None and _is_private(log, asker, request.call or "")
