"""Commands that answer and stop runs, and need no app."""

from typing import Annotated

import typer

from ampere.cli.output import questions
from ampere.cli.output.render import run_json
from ampere.cli.output.terminal import say, say_json
from ampere.cli.session import DEFAULT_DB, Db, Json, RunId, Tenant, db_option, reading
from ampere.errors import UsageError
from ampere.propel.people.surfaces import SURFACES
from ampere.runtime.runtime import engine_of


async def inbox(tenant: Tenant = None, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """List the questions that wait for a person."""
    async with reading(db) as runtime:
        waiting = await runtime.inbox(tenant=tenant)
    for question in waiting:
        if as_json:
            say_json(
                vars(question) | {"surface": SURFACES.dump_python(question.surface, mode="json")}
            )
        else:
            questions.show_with_command(question, db_option(db))
    if not (waiting or as_json):
        say("Nothing waits for an answer.")


async def answer(
    question_id: Annotated[str, typer.Argument(metavar="QUESTION", help="From `ampere inbox`.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ANSWER", help="yes, no or an option, then any text; or NAME=VALUE…"
        ),
    ] = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Decline to answer.")] = False,
    by: Annotated[
        str | None, typer.Option(envvar=questions.LOGIN_NAMES, help="Who answers.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Approve with this argument changed."),
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Answer a question from the inbox."""
    async with reading(db) as runtime:
        asked = await engine_of(runtime).controls.question(question_id)
        if dismiss:
            await runtime.dismiss(asked.id, " ".join(words or ()), by=by)
        else:
            surface = SURFACES.validate_python(asked.surface)
            value, text = questions.from_words(surface, words or ())
            arguments = questions.changed_arguments(asked.approval, changes or ())
            await runtime.answer(asked.id, value, text, by=by, arguments=arguments)
    say(f"Recorded. Run {asked.run} goes on in its agent's process, or with `ampere resume APP`.")


async def cancel(
    run_id: RunId,
    reason: Annotated[str, typer.Option(help="Recorded with the run.")] = "cancelled by a person",
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Stop a run for good."""
    async with reading(db) as runtime:
        run = await runtime.cancel(run_id, reason)
    if run.status != "cancelled":
        raise UsageError(f"run {run.id} had already {run.status}")
    if as_json:
        say_json(run_json(run))
    else:
        say(f"Run {run.id} is cancelled.")
