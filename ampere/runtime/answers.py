"""Checks a person's answer, and sends it to the run that asked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_jsonable_python

from ampere.bus.events import builtin
from ampere.errors import UsageError, describe
from ampere.propel.people.approvals import APPROVAL, check_approver, edited
from ampere.propel.people.surfaces import SURFACES, check_answer, secret_names
from ampere.propel.people.vault import names_variable
from ampere.runtime.engine import Engine

_LONGEST_NAME = 500


async def answer(
    engine: Engine,
    question_id: str,
    value: object,
    text: str,
    by: str | None,
    arguments: Mapping[str, Any] | None,
) -> str:
    question = await _question_for(engine, question_id, by)
    surface = SURFACES.validate_python(question.surface)
    checked = check_answer(surface, value, text)
    changes = (
        await _checked_changes(engine, question, arguments, by) if arguments and checked else None
    )
    consumer = engine.consumers.get(question.agent)
    runs_here = consumer is not None and (
        consumer.serving or question.run in consumer.scheduler.forks
    )
    for name in secret_names(surface) if question.open else ():
        if (secret := checked[name]) is None:
            continue
        if not (runs_here or names_variable(secret)):
            raise UsageError(
                f"{name} is a secret, and cannot pass through the log: answer in the process "
                f"that runs {question.agent}, or give env:NAME, a variable of that process"
            )
        checked[name] = engine.services.vault.keep(question.run, secret)
    verdict = builtin.QuestionAnswered(
        value=checked if question.open else None, text=text or None, by=by, arguments=changes
    )
    await engine.controls.decide(question, verdict)
    return str(question.run)


async def dismiss(engine: Engine, question_id: str, text: str, by: str | None) -> None:
    question = await _question_for(engine, question_id, by)
    await engine.controls.decide(question, builtin.QuestionDismissed(text=text or None, by=by))


async def _question_for(engine: Engine, question_id: str, by: object) -> Any:
    if not (
        by is None or (isinstance(by, str) and 0 < len(by) <= _LONGEST_NAME and by.isprintable())
    ):
        raise UsageError(f"`by` is a name of 1 to {_LONGEST_NAME} printable characters")
    question = await engine.controls.question(question_id)
    with _refusing():
        check_approver((question.approval or {}).get("approvers"), by)
    return question


async def _checked_changes(
    engine: Engine, question: Any, arguments: Mapping[str, Any], by: str | None
) -> dict[str, Any] | None:
    """The run checks them too. A mistake that is caught here leaves the question open."""
    if not (question.call.endswith(APPROVAL) and isinstance(arguments, Mapping)):
        raise UsageError("only an approval takes `arguments`, as a dict of those to change")
    shown = (question.approval or {}).get("arguments", {})
    with _refusing():
        given = to_jsonable_python(dict(arguments))
    changes = {name: it for name, it in given.items() if name not in shown or shown[name] != it}
    held = (await engine.recording(question.run)).entries.get(question.call.removesuffix(APPROVAL))
    consumer = engine.consumers.get(question.agent)
    if held and consumer and changes:
        called = held.start.expect(builtin.ToolCalled)
        if tool := consumer.spec.tools.get(called.name):
            with _refusing(f"bad arguments for {tool.name}: "):
                valid = tool.validate(edited(called.arguments, changes))
            with _refusing():
                check_approver(tuple(tool.approvers(valid)), by)
    return changes or None


@contextmanager
def _refusing(opening: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(opening + describe(error).removeprefix("ValueError: ")) from None
