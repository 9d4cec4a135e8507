"""Questions on a terminal: showing them, and reading their answers."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ampere.bus.encoding.plain import brief
from ampere.cli.output.render import aside
from ampere.cli.output.terminal import complain, safe, say
from ampere.errors import UsageError
from ampere.propel.people.fields import FormField, SecretField, SelectionField, as_options
from ampere.propel.people.surfaces import Card, Choice, Confirmation, Form, Surface, options_of
from ampere.runtime.results import Question
from ampere.runtime.runtime import Runtime

LOGIN_NAMES = ["USER", "USERNAME"]


def show(question: Question) -> None:
    surface = question.surface
    until = f"until {question.deadline.astimezone():%Y-%m-%d %H:%M:%S}" if question.deadline else ""
    tenant = f"tenant {question.tenant}" if question.tenant else ""
    say(
        ("? ", "yellow"),
        (surface.title, "bold"),
        aside(question.agent, f"run {question.run}", tenant, until),
    )
    if question.description:
        _indented(question.description)
    if isinstance(surface, Card):
        for slot in surface.slots:
            _indented(f"{slot.label}: {slot.text}" if slot.label else slot.text)
    elif surface.details:
        _indented(surface.details)
    if question.approvers:
        _indented(f"Only {' or '.join(question.approvers)} may answer.")
    for option in options_of(surface):
        if option.enabled:
            say("    ", (option.id, "cyan"), " TEXT" * option.needs_text, aside(option.label))
    for field in surface.fields if isinstance(surface, Form) else ():
        say("    ", (field.name, "cyan"), aside(field.label, _expects(field)))


def show_with_command(question: Question, options: str) -> None:
    show(question)
    by = f" --by {shlex.quote(question.approvers[0])}" if question.approvers else ""
    say(f"  ampere answer {question.id} {usage(question.surface)}{by}{options}")


def _indented(text: str) -> None:
    say("  " + text.replace("\n", "\n  "))


def _expects(field: FormField) -> str:
    kind: str = {"toggle": "yes or no"}.get(field.kind, field.kind)
    if isinstance(field, SelectionField):
        kind = " | ".join(option.id for option in as_options(field.options) if option.enabled)
    if field.default is not None:
        return f"{kind}, {brief(field.default)} by default"
    return kind if field.required else f"{kind}, optional"


def usage(surface: Surface) -> str:
    """How the answer is written after `ampere answer ID`."""
    if isinstance(surface, Form):
        return " ".join(
            f"{f.name}={'env:NAME' if isinstance(f, SecretField) else '…'}" for f in surface.fields
        )
    ids = [shlex.quote(option.id) for option in options_of(surface) if option.enabled]
    if isinstance(surface, Choice) and surface.max > 1:
        return f"[{surface.min} to {surface.max} of: {' '.join(ids)}]"
    return "yes|no" if isinstance(surface, Confirmation) else "|".join(ids)


def from_words(surface: Surface, words: Sequence[str]) -> tuple[Any, str]:
    """An answer's value and text, from the command line."""
    if not words:
        raise UsageError(f"give an answer: {usage(surface)}")
    if not isinstance(surface, Form):
        ids = [option.id for option in options_of(surface)]
        if " ".join(words) in ids:
            return " ".join(words), ""
        chosen = [*takewhile(ids.__contains__, words)]
        if isinstance(surface, Choice) and surface.max > 1 and chosen:
            return chosen, " ".join(words[len(chosen) :])
        return words[0], " ".join(words[1:])
    with suppress(ValueError):
        if isinstance(values := json.loads(words[0]), dict):
            return values, " ".join(words[1:])
    if not all("=" in word for word in words):
        raise UsageError(f"a form is answered as {usage(surface)}")
    return dict(word.split("=", 1) for word in words), ""


def changed_arguments(approval: dict[str, Any] | None, pairs: Sequence[str]) -> dict[str, Any]:
    """From NAME=VALUE. A value is read as JSON, unless it replaces text."""
    changes: dict[str, Any] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not (name and equals):
            raise UsageError(f"--set takes NAME=VALUE, not {name + equals + value!r}")
        changes[name] = value
        if not isinstance((approval or {}).get("arguments", {}).get(name), str):
            with suppress(ValueError):
                changes[name] = json.loads(value)
    return changes


def at_keyboard() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


async def ask_inline(runtime: Runtime, question: Question) -> bool:
    """Returns false if the person leaves the question for later."""
    show(question)
    while any(open_one.id == question.id for open_one in await runtime.inbox()):
        try:
            value, text = await _read_answer(question.surface)
            by = next(filter(None, map(os.environ.get, LOGIN_NAMES)), None)
            if question.approvers and by not in question.approvers:
                by = (await _read("your name")).strip() or None
            await runtime.answer(question.id, value, text, by=by)
        except EOFError:
            return False
        except KeyboardInterrupt:
            raise asyncio.CancelledError from None
        except UsageError as error:
            complain(str(error))
    return True


async def _read(label: str, *, hidden: bool = False) -> str:
    from prompt_toolkit import PromptSession  # slow to import, and seldom needed

    return await PromptSession[str]().prompt_async(safe(f"  {label}: "), is_password=hidden)


async def _read_answer(surface: Surface) -> tuple[Any, str]:
    async def fill(field: FormField) -> str:
        while True:
            value = await _read(field.name, hidden=isinstance(field, SecretField))
            try:
                Form(surface.title, [field]).check({field.name: value})
            except ValueError as error:
                complain(str(error))
            else:
                return value

    if isinstance(surface, Form):
        return {field.name: await fill(field) for field in surface.fields}, ""
    if not (line := (await _read(f"{usage(surface)} (Enter to leave it for later)")).strip()):
        raise EOFError
    with suppress(ValueError):  # an apostrophe is no quotation mark
        return from_words(surface, shlex.split(line))
    return from_words(surface, line.split())
