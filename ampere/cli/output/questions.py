"""Questions on a terminal: showing them, and reading their answers."""

import asyncio
import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ampere.cli.output.render import aside
from ampere.cli.output.terminal import complain, safe, say
from ampere.errors import UsageError
from ampere.propel.people.fields import FormField, SecretField, SelectionField, as_options
from ampere.propel.people.surfaces import Card, Choice, Confirmation, Form, Surface, options_of
from ampere.runtime.results import Question
from ampere.runtime.runtime import Runtime


def show(question: Question) -> None:
    surface = question.surface
    until = f"until {question.deadline.astimezone():%Y-%m-%d %H:%M:%S}" if question.deadline else ""
    say(
        ("? ", "yellow"),
        (surface.title, "bold"),
        aside(question.agent, f"run {question.run}", until),
    )
    if isinstance(surface, Card):
        for slot in surface.slots:
            _indented(f"{slot.label}: {slot.text}" if slot.label else slot.text)
    elif surface.details:
        _indented(surface.details)
    for option in options_of(surface):
        if option.enabled:
            say("    ", (option.id, "cyan"), " TEXT" * option.needs_text, aside(option.label))
    for field in surface.fields if isinstance(surface, Form) else ():
        say("    ", (field.name, "cyan"), aside(field.label, _expects(field)))


def show_with_command(question: Question, options: str) -> None:
    show(question)
    say(f"  ampere answer {question.id} {usage(question.surface)}{options}")


def _indented(text: str) -> None:
    say("  " + text.replace("\n", "\n  "))


def _expects(field: FormField) -> str:
    kind: str = {"toggle": "yes or no"}.get(field.kind, field.kind)
    if isinstance(field, SelectionField):
        kind = " | ".join(option.id for option in as_options(field.options) if option.enabled)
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


def at_keyboard() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


async def ask_inline(runtime: Runtime, question: Question) -> bool:
    """Returns false if the person leaves the question for later."""
    show(question)
    while any(open_one.id == question.id for open_one in await runtime.inbox()):
        try:
            await runtime.answer(question.id, *await _read_answer(question.surface))
        except EOFError:
            return False
        except KeyboardInterrupt:
            raise asyncio.CancelledError from None
        except UsageError as error:
            complain(str(error))
    return True


async def _read_answer(surface: Surface) -> tuple[Any, str]:
    from prompt_toolkit import PromptSession  # slow to import, and seldom needed

    async def read(label: str, *, hidden: bool = False) -> str:
        return await PromptSession[str]().prompt_async(safe(f"  {label}: "), is_password=hidden)

    async def fill(field: FormField) -> str:
        while True:
            value = await read(field.name, hidden=isinstance(field, SecretField))
            try:
                Form(surface.title, [field]).check({field.name: value})
            except ValueError as error:
                complain(str(error))
            else:
                return value

    if isinstance(surface, Form):
        return {field.name: await fill(field) for field in surface.fields}, ""
    if not (line := (await read(f"{usage(surface)} (Enter to leave it for later)")).strip()):
        raise EOFError
    with suppress(ValueError):  # an apostrophe is no quotation mark
        return from_words(surface, shlex.split(line))
    return from_words(surface, line.split())
