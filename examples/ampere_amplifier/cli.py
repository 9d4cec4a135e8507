"""`ampere amplifier`."""

import asyncio
import io
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from ampere import Runtime
from ampere.cli import DEFAULT_DB, Db, ModelName, command, complain, existing, say
from ampere_amplifier import boundaries
from ampere_amplifier.amplifier import LONGEST_INPUT, Amplifier
from ampere_amplifier.distillation import DOMAINS, topics_of
from ampere_amplifier.files import JournalFiles
from ampere_amplifier.journal import Entry, Journal
from ampere_amplifier.modes import MODES

FAILED = 1

ModeName = Literal["think", "reporter", "advocate", "mirror", "watcher", "connector", "simulator"]
JournalDir = Annotated[Path, Option(help="Where the journals go.")]
CloudModel = Annotated[str | None, Option(help="The model to escalate to.")]
CloudBudget = Annotated[float, Option(min=0, help="Dollars a day, for all models together.")]

_JOURNALS = Path("journals")
_COLOURS = {"thought": "magenta", "directive": "yellow", "mode_output": "cyan"}

app = typer.Typer(
    help="A model that thinks continuously, and a supervisor that steers it.",
    rich_markup_mode=None,
)


# `--sources A B` leaves B where the name of a subcommand would be.
class _Group(typer.core.TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--sources"] and not word.startswith("-"):
                spread.append("--sources")
            spread.append(word)
        return super().parse_args(ctx, spread)


@app.callback(invoke_without_command=True, cls=_Group)
@command
async def amplify(
    ctx: typer.Context,
    mode: Annotated[ModeName, Option("--mode", "-m")] = "think",
    context: Annotated[str, Option("--context", "-c", help="What to think about.")] = "",
    interval: Annotated[float, Option("--interval", "-i", min=0, help="In seconds.")] = 5,
    temperature: Annotated[float, Option(min=0, max=2)] = 0.9,
    supervise: Annotated[bool, Option("--supervise", help="Score and steer it.")] = False,
    supervisor_interval: Annotated[float, Option(min=0.01, help="In seconds.")] = 30,
    model_directives: Annotated[
        bool, Option("--model-directives", help="Supervise, with a model's directives.")
    ] = False,
    max_thoughts: Annotated[int | None, Option(min=1, help="Stop after so many.")] = None,
    viewer: Annotated[bool, Option("--viewer", help="Serve the browser UI.")] = False,
    port: Annotated[int, Option("--port", "-p", min=0, max=65535)] = 8770,
    url: Annotated[str, Option(help="For reporter and watcher.")] = "",
    claim: Annotated[str, Option(help="For advocate, or else standard input.")] = "",
    theme: Annotated[str, Option(help="For mirror.")] = "",
    sources: Annotated[list[str] | None, Option(help="For connector: URLs or texts.")] = None,
    premise: Annotated[str, Option(help="For simulator.")] = "",
    num_thoughts: Annotated[int, Option(min=1, help="A mode's steps, of up to six.")] = 5,
    max_checks: Annotated[int, Option(min=1, help="For watcher.")] = 5,
    model: ModelName = None,
    cloud_model: CloudModel = None,
    cloud_budget: CloudBudget = 1,
    ollama_model: str = "granite3.1-dense:2b",
    glm_model: str = "glm-4-flash",
    deepseek_model: str = "deepseek-chat",
    retention: Annotated[str | None, Option(help="Prune runs older than this, as 7d.")] = None,
    journal_dir: JournalDir = _JOURNALS,
    db: Db = DEFAULT_DB,
) -> int:
    if mode == "advocate" and not claim and sys.stdin and not sys.stdin.isatty():
        piped = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
        claim = piped.read(LONGEST_INPUT + 1)
    flag = MODES[mode].input if mode in MODES else "url"
    texts = {"url": [url], "claim": [claim], "theme": [theme], "premise": [premise]}
    texts["sources"] = sources or []
    inputs = [text for text in texts[flag] if text.strip()]
    for name, given in texts.items():
        if any(given) and (mode == "think" or name != flag):
            complain(f"--{name} is for another --mode, and is ignored", "warning")
    if mode != "think" and len(inputs) < (2 if mode == "connector" else 1):
        complain(f"{mode} needs --{flag}" + ", two or more" * (mode == "connector"))
        return FAILED

    def work(amplifier: Amplifier) -> AsyncIterator[Entry]:
        if mode == "watcher":
            return amplifier.watch(url, interval=interval, max_checks=max_checks)
        if mode != "think":
            return amplifier.explore(mode, *inputs, steps=num_thoughts)
        return amplifier.think(
            context,
            interval=interval,
            temperature=temperature,
            supervise=supervise,
            supervisor_interval=supervisor_interval,
            max_thoughts=max_thoughts,
            model_directives=model_directives,
        )

    return await _show(
        work,
        port if viewer else None,
        db=db,
        model=model,
        cloud_model=cloud_model,
        cloud_budget=cloud_budget,
        journal_dir=journal_dir,
        ollama_model=ollama_model,
        glm_model=glm_model,
        deepseek_model=deepseek_model,
        retention=retention,
    )


@app.command()
@command
async def ask(
    question: str,
    model: ModelName = None,
    cloud_model: CloudModel = None,
    cloud_budget: CloudBudget = 1,
    journal_dir: JournalDir = _JOURNALS,
    db: Db = DEFAULT_DB,
) -> int:
    """Put one question through the router."""
    models = {"model": model, "cloud_model": cloud_model, "cloud_budget": cloud_budget}
    return await _show(lambda it: it.ask(question), None, db=db, journal_dir=journal_dir, **models)


@app.command()
@command
async def distill(
    domain: Annotated[str, Option(help=f"{', '.join(DOMAINS)}, all, or any subject.")] = "all",
    iterations: Annotated[int, Option(min=1, help="Trials in each domain.")] = 5,
    promote_threshold: Annotated[int, Option(min=1, help="Wins in a row.")] = 3,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the topics.")] = False,
    model: ModelName = None,
    cloud_model: CloudModel = None,
    cloud_budget: CloudBudget = 1,
    journal_dir: JournalDir = _JOURNALS,
    db: Db = DEFAULT_DB,
) -> int:
    """Have the cloud model teach the local one, and keep the lessons that help."""
    if dry_run:
        for each in DOMAINS if domain == "all" else [domain]:
            say((each, "bold"), f": {iterations} trials, on {'; '.join(topics_of(each))}")
        return 0

    def work(amplifier: Amplifier) -> AsyncIterator[Entry]:
        return amplifier.distill(domain, iterations=iterations, promote_threshold=promote_threshold)

    models = {"model": model, "cloud_model": cloud_model, "cloud_budget": cloud_budget}
    return await _show(work, None, db=db, journal_dir=journal_dir, **models)


@app.command()
@command
async def journal(journal_dir: JournalDir = _JOURNALS, db: Db = DEFAULT_DB) -> None:
    """Write every session's files again, from the log."""
    async with Runtime(existing(db), projections=[Journal()]) as runtime:
        files = JournalFiles(runtime, journal_dir)
        for session in (sessions := await files.sessions()):
            await files.write(session)
    say(f"Sessions written to {journal_dir}: {len(sessions)}")


@app.command()
@command
async def routing(db: Db = DEFAULT_DB) -> None:
    """Print, as JSON, where the router has sent prompts and how well it judged."""
    async with Runtime(existing(db), projections=[boundaries.Boundaries()]) as runtime:
        print(json.dumps(await boundaries.report(runtime), indent=2))


async def _show(
    work: Callable[[Amplifier], AsyncIterator[Entry]], port: int | None, **options: Any
) -> int:
    """The exit status is that of the last thing tried."""
    failure = None
    with suppress(asyncio.CancelledError):  # being stopped is how endless thinking ends
        async with AsyncExitStack() as stack:
            amplifier = await stack.enter_async_context(Amplifier(**options))
            entries = work(amplifier)
            say((f"Journal: {amplifier.journal}", "dim"))
            if port is not None:
                say("Viewer: ", (await stack.enter_async_context(amplifier.viewer(port)), "bold"))
            async for entry in entries:
                if entry.metadata.get("failed") or entry.metadata.get("step") == "error":
                    if entry.content != failure:  # the journal has every repeat
                        complain(failure := entry.content)
                else:
                    failure = failure if entry.type in ("summary", "directive") else None
                    _print(entry)
            return FAILED if failure else 0
    return 0


def _print(entry: Entry) -> None:
    facts = entry.metadata
    title = f"thought {facts['thought_number']}" if entry.type == "thought" else entry.type
    source = ", ".join(facts[name] for name in ("model", "route") if name in facts)
    heading = (facts.get("step", title), f"bold {_COLOURS.get(entry.type, 'dim')}")
    say(
        "\n",
        heading,
        (source and f"  {source}", "dim"),
        "\n" if "\n" in entry.content or source else "  ",
        entry.content,
    )
    for lead in facts.get("changes", {}).get("context", ()):
        say((f"  {lead}", "dim"))
