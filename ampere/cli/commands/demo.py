"""The README's first run."""

import inspect
import shutil
import sys
from typing import Annotated

import typer

from ampere.cli import demo_agents
from ampere.cli.commands.history import show_trace
from ampere.cli.output.live import live_output
from ampere.cli.output.terminal import complain, say
from ampere.cli.session import DEFAULT_DB, FAILED, Db, ModelName, db_option
from ampere.relay.catalogue import ModelInfo
from ampere.relay.config import Config
from ampere.relay.model import TINY_MODEL
from ampere.runtime.runtime import Runtime

LETTERS = (
    "Hi, the kettle in my order A17 arrived with a cracked lid.",
    "Is there any news about my cracked kettle?",
)
TINY = "It is tiny (270 MB, fetched once): it can extract and route, but hardly reason."


async def demo(
    letters: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LETTER]...", help="Your own, about order A17, B42, C08 or D63."),
    ] = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
) -> int:
    """Watch two agents handle a shop's letters."""
    model = model or TINY_MODEL
    say(
        "A Clerk turns each letter into a Ticket, and a Writer answers it. The model is ",
        (model, "bold"),
        ".",
    )
    if model == TINY_MODEL:
        say(
            (
                TINY,
                "dim",
            )
        )
    # The agents are tuned for the tiny model, and a large one may take no temperature.
    config = Config(model=model, models={model: ModelInfo(settings={"drop_params": True})})
    async with Runtime(
        db, agents=[demo_agents.Clerk(), demo_agents.Writer()], config=config
    ) as runtime:
        await runtime.load_models()  # fail, or download, before the first letter
        for letter in letters or LETTERS:
            say("\n", ("Letter: ", "bold"), letter)
            async with live_output(runtime):
                run = await runtime.run(demo_agents.Letter(text=letter))
                await runtime.idle()
            if run.status == "failed":
                complain(f"run {run.id}: {run.reason}", "failed")
                return FAILED
        say("\n", ("The last run's trace, rebuilt from the log:", "bold"))
        await show_trace(runtime, await runtime.trace(run.id))
    program = "ampere" if shutil.which("ampere") else sys.argv[0]
    if program.endswith(".py"):
        program = f"{sys.executable} -m ampere"
    say("\n", ("Next, try:", "bold"))
    for command, purpose in (
        ("demo 'The lamp from order B42 flickers.'", "a letter of your own"),
        (f"trace {run.id} --prompt plan.1", "the exact prompt"),
        (f"replay {demo_agents.__name__} {run.id}", "the run again, with no model"),
        ("grant Clerk native_action:refund", "offer the withheld tool"),
        ("demo --model ollama_chat/qwen3", "a larger model"),
    ):
        say(f"  {program} {command}{db_option(db)}", (f"  # {purpose}", "dim"))
    say((f"The two agents are in {inspect.getfile(demo_agents)}", "dim"))
    return 0
