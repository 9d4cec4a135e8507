"""Agents and helpers that many tests share."""

import asyncio
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ampere import Agent, Event, Plan, Runtime, tool
from ampere.bus.storage.location import Location
from ampere.plugins import NativeAction
from ampere.testing import ScriptedModel, ToolCall

ROOT = Path(__file__).parents[2]
PYTHONPATH = os.pathsep.join([str(ROOT), str(ROOT / "tests/support/guard")])
MAY_REFUND = {"Clerk": [NativeAction("refund")]}

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
needs_embedded = pytest.mark.skipif(
    not importlib.util.find_spec("mistralrs"), reason='needs the extra "local"'
)


class RefundRequested(Event):
    order: str


class RefundDecided(Event):
    approved: bool
    reason: str


class Said(Event):
    text: str


class Clerk(Agent[RefundRequested, RefundDecided]):
    """Decide refunds under the shop's policy."""

    def __init__(self):
        self.done = []

    @tool(read_only=True)
    async def look_up(self, order: str) -> str:
        """Fetch an order."""
        self.done.append(("look_up", order))
        return f"{order} is a kettle"

    @tool(requires=[NativeAction("refund")])
    def refund(self, order: str) -> str:
        """Pay the money back."""
        self.done.append(("refund", order))
        return "paid"


class Echo(Agent[Said, str]):
    async def plan(self, ctx, observation):
        return Plan(ctx.trigger.text)


A17 = RefundRequested(order="A17")
YES = RefundDecided(approved=True, reason="broken")
LOOK_UP = ToolCall("look_up", {"order": "A17"})
REFUND = ToolCall("refund", {"order": "A17"})


def planning(function, **attributes):
    """An agent whose Plan phase returns what `function(ctx)` does."""

    class Planner(Agent[Said, str]):
        async def plan(self, ctx, observation):
            return Plan(str(await function(ctx)))

    return type("Planner", (Planner,), attributes)()


def using(*listed, **attributes):
    """An agent named User, with these plugins."""

    class User(Agent[Said, str]):
        plugins = listed

    return type("User", (User,), attributes)()


async def results_of(plugin, grants, *calls, **attributes):
    """Each call's status and result, made one after another."""
    agent = using(plugin, **attributes)
    _, trace, _ = await run_once(agent, [*calls, "ok"], grants={"User": grants})
    return [(call.status, call.result) for call in trace.tool_calls]


async def run_once(agent, replies=(), event=None, db=":memory:", **options):
    """Returns the run, its trace, and what the model was asked."""
    model = ScriptedModel(replies)
    event = event or (A17 if isinstance(agent, Clerk) else Said(text="hello"))
    async with Runtime(db, agents=[agent], model=model, **options) as runtime:
        run = await runtime.run(event)
        return run, await runtime.trace(run.id), model.requests


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def assert_every_call_ends_once(runtime, run_id):
    starts = ("PhaseEntered", "ModelCalled", "ToolCalled", "QuestionAsked", "AgentAsked")
    ends = ("PhaseExited", "ModelReplied", "ModelFailed", "ToolFinished", "QuestionClosed")
    starts, ends = (*starts, "HookCalled"), (*ends, "AgentAnswered", "HookReturned")
    open_calls = set()
    async for record in runtime.events(run=run_id):
        if record.type.removeprefix("ampere.") in starts:
            assert record.call not in open_calls
            open_calls.add(record.call)
        elif record.type.removeprefix("ampere.") in ends:
            open_calls.remove(record.call)
    assert open_calls == set()


def stored_bytes(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*") if path.is_file())


def start(*arguments, cwd, prefix=(), env=None, **options):
    """`ampere ...` as a process of its own, on the store that this test is using."""
    url = Location(Path(cwd, "ampere.db")).url
    env = ({"AMPERE_DB": url} if url else {}) | (env or {})
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "ampere", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "200", **env},
        **{
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            **options,
        },
    )


def ampere(*arguments, **options):
    with start(*arguments, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
