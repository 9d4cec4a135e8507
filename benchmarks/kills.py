"""Kills a busy process with SIGKILL again and again, then audits its log against its effects.

Each life is a fork of this process, so it pays for no imports, and dies at a random moment,
start-up included. Every model call and tool appends a line to a file, which a kill cannot undo.
A quarter of the runs fail at their last model call, and are retried: a mailer's from its tool.
"""

import argparse
import asyncio
import itertools
import os
import random
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from ampere import Agent, Context, Event, ModelError, Question, Runtime, tool
from ampere.testing import ModelRequest, ScriptedModel, ToolCall

LONGEST_LIFE_SECONDS = 0.4
ORDERS_AT_ONCE = 4
EFFECTS = Path("effects.txt")


def mark(kind: str, name: str) -> None:
    # A kill can end a write between two pages, and lines of this length never span two.
    with EFFECTS.open("a") as effects:
        effects.write(f"{kind} {name} {time.time()}".ljust(127) + "\n")


def marks() -> dict[str, dict[str, list[float]]]:
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind, name, moment in map(str.split, EFFECTS.read_text().splitlines()):
        found[kind][name].append(float(moment))
    return found


async def effect(kind: str, name: str) -> str:
    await asyncio.sleep(random.uniform(0, 0.002))
    mark(kind, name)
    await asyncio.sleep(random.uniform(0, 0.002))
    return "done"


class Ordered(Event):
    customer: str


class Paid(Event):
    customer: str


class Shop(Agent[Ordered, Paid]):
    memory_mode = "shared"

    async def perceive(self, ctx: Context[Ordered]):
        await ctx.step(lambda: effect("repeatable", ctx.idempotency_key), idempotent=True)
        return await super().perceive(ctx)

    @tool(idempotent=True)
    async def reserve(self, ctx: Context) -> str:
        return await effect("repeatable", ctx.idempotency_key)

    @tool(approval=True)
    async def charge(self, ctx: Context) -> str:
        return await effect("once", ctx.idempotency_key)


class Mailer(Agent[Paid, str]):
    def key(self, trigger: Paid) -> str:
        return trigger.customer

    @tool
    async def send(self, ctx: Context) -> str:
        return await effect("once", ctx.idempotency_key)


SCRIPTS = {
    "Shop": [[ToolCall("reserve")] * 2, ToolCall("charge"), Paid(customer="Ada")],
    "Mailer": [ToolCall("send"), "Sent."],
}


async def reply(request: ModelRequest):
    await effect("model", f"{request.run}:{request.step}")
    script = SCRIPTS[request.agent]
    if (
        request.step == len(script)
        and request.run[0] in "abcdefgh"
        and not retried(request.run).exists()
    ):
        return ModelError("the provider is down")
    if isinstance(step := script[request.step - 1], Paid):
        # A new customer every few seconds. One with thousands of turns takes a whole life to read.
        return Paid(customer=f"{step.customer} {time.time() // 5:.0f}")
    return step


def retried(run: str) -> Path:
    return Path("retried", run)


def shop(db: str = "ampere.db") -> Runtime:
    return Runtime(db, agents=[Shop(), Mailer()], model=ScriptedModel(reply))


async def finish_everything(runtime: Runtime) -> None:
    """Plays the person, who retries runs and answers questions."""
    while True:
        await runtime.idle()
        questions, failed = await runtime.inbox(), await runtime.runs(status="failed")
        if not (questions or failed):
            return
        for question in questions:
            await runtime.answer(question.id, await answer_to(question, runtime), "done")
        for run in failed:
            retried(run.id).touch()
        await asyncio.gather(
            *(
                runtime.retry(run.id, "execute.1" if run.agent == "Mailer" else None)
                for run in failed
            )
        )


async def answer_to(question: Question, runtime: Runtime) -> object:
    """Approves, lets no effect be repeated, and looks up what became of an interrupted tool."""
    if question.surface.kind == "confirmation":
        return not question.surface.title.endswith("again?")
    if question.surface.title.startswith("Parked"):
        return "retry"
    call = (await runtime.trace(question.run)).tool_calls[-1].call
    return "supply" if f"once {question.run}:{call} " in EFFECTS.read_text() else "retry"


async def warm_up() -> None:
    """Builds what is built on first use, or most lives would end before their first call."""
    async with shop(":memory:") as runtime:
        await runtime.publish(Ordered(customer="Ada"))
        await finish_everything(runtime)
    EFFECTS.write_text("")


async def live(life: int) -> None:
    async with shop() as runtime:
        for number in itertools.count():
            if number % ORDERS_AT_ONCE == 0:
                await finish_everything(runtime)
            record = await runtime.publish(Ordered(customer="Ada"), id=f"{life}-{number}")
            mark("acknowledged", record.id)


def live_and_die(life: int, seconds: float) -> None:
    if not (child := os.fork()):
        try:
            asyncio.run(live(life))
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        raise SystemExit(f"Life {life} ended by itself.")


async def audit() -> tuple[Counter[str], Counter[str]]:
    """What happened, and what should not have."""
    async with shop() as runtime:
        await finish_everything(runtime)
        runs = await runtime.runs(limit=None)
        records = [record async for record in runtime.events()]
    made = marks()
    orders = {record.id for record in records if record.type == "Ordered"}
    steps, finished, open_calls = {}, defaultdict(list), Counter[str]()
    for record in records:
        name, kind = f"{record.run}:{record.call}", record.type.removeprefix("ampere.")
        open_calls[name] += kind in ("ModelCalled", "ToolCalled")
        open_calls[name] -= kind in ("ModelReplied", "ModelFailed", "ToolFinished")
        if kind == "ModelCalled":
            steps[name] = f"{record.run}:{record.data['step']}"
        elif kind == "ToolFinished" and finished[name] and record.data.get("supplied"):
            pass  # a person kept the result from before a retry
        elif kind in ("ModelReplied", "ToolFinished"):
            finished[steps.get(name, name)].append(record.time.timestamp())
    calls = made["model"] | made["repeatable"] | made["once"]
    questions = (record for record in records if record.type == "ampere.QuestionAsked")
    asked = Counter(record.call.rpartition(".")[2].rstrip("0123456789") for record in questions)
    facts = {
        "orders": len(orders),
        "events": len(records),
        "model and tool calls": len(calls),
        "retries": sum(record.type == "ampere.RunRetried" for record in records),
        "repeats put to a person": asked["again"],
        "runs parked": asked["crash"],
        "failed or unfinished calls made again": sum(
            len(moments) - 1 for moments in calls.values()
        ),
        "unknown outcomes put to a person": asked["unknown"],
    }
    completed = sum(run.status == "completed" for run in runs)
    faults = {
        "acknowledged orders lost": len(made["acknowledged"].keys() - orders),
        "runs missing, surplus or not completed": abs(2 * len(orders) - completed)
        + (len(runs) - completed),
        "unrepeatable effects missing": abs(2 * len(orders) - len(made["once"])),
        "unrepeatable effects repeated": sum(len(m) - 1 for m in made["once"].values()),
        "finished calls made again": sum(
            len(finished[name]) != 1 or moments[-1] > finished[name][0]
            for name, moments in calls.items()
        ),
        "calls without exactly one ending": sum(map(bool, open_calls.values())),
    }
    return Counter(facts), Counter(faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lifetimes = random.Random(arguments.seed)
    os.chdir(folder := tempfile.mkdtemp(prefix="ampere-kills-"))
    print(f"Working in {folder}, which stays if the audit fails.", flush=True)
    Path("retried").mkdir()
    asyncio.run(warm_up())
    for life in range(arguments.kills):
        live_and_die(life, lifetimes.uniform(0, LONGEST_LIFE_SECONDS))
    facts, faults = asyncio.run(audit())
    for name, count in {"kills": arguments.kills, **facts, **faults}.items():
        print(f"{count:>9,}  {name}")
    if faults.total() or not facts["retries"]:
        raise SystemExit("The audit failed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
