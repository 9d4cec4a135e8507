"""Code changes while a run waits. It goes on safely, or else it waits for code."""

import itertools
import uuid
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pytest

from ampere import Agent, Event, Runtime, tool
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, ampere, planning

HELLO = Said(text="hello")
GO_ON = Confirmation("Go on?")
PAID = []


@pytest.fixture(autouse=True)
def nothing_paid():
    PAID.clear()


def pay(who: str, *_) -> str:
    PAID.append(who)
    return "paid"


async def deploy(db, old, new, model=None, answer=True):
    async with Runtime(db, agents=[old], model=model) as runtime:
        run = await runtime.run(HELLO)
    async with Runtime(db, agents=[new], model=model) as runtime:
        await runtime.answer(run.questions[0].id, answer)
        run = await runtime.wait(run.id)
        if run.status == "completed":
            assert (await runtime.replay(run.id)).whole
        return run


class Payment(Event):
    who: str


class Account:
    def __init__(self, owner):
        self.owner = owner

    def credit(self) -> str:
        return pay(self.owner)


@dataclass(slots=True)
class Slotted:
    owner: str

    def credit(self) -> str:
        return pay(self.owner)


def pay_to(payment) -> str:
    return pay(payment["who"])


WAYS_TO_PAY = {
    "partial": lambda ctx, who: ctx.step(partial(pay, who)),
    "keyword": lambda ctx, who: ctx.step(partial(pay, who=who)),
    "dict": lambda ctx, who: ctx.step(partial(pay_to, {"who": who})),
    "closure": lambda ctx, who: ctx.step(lambda: pay(who)),
    "literal": lambda ctx, who: ctx.step(
        (lambda: pay("ann")) if who == "ann" else lambda: pay("bob")
    ),
    "method": lambda ctx, who: ctx.step(Account(who).credit),
    "dataclass": lambda ctx, who: ctx.step(partial(Slotted.credit, Slotted(who))),
    "event": lambda ctx, who: ctx.emit(Payment(who=who)),
}


def payer(way, first, second):
    async def plan(ctx):
        await WAYS_TO_PAY[way](ctx, first)
        await ctx.ask_person(GO_ON)
        await WAYS_TO_PAY[way](ctx, second)

    return planning(plan)


@pytest.mark.parametrize("way", WAYS_TO_PAY)
async def test_swapped_effects_are_noticed_and_the_old_code_finishes_the_run(way, db):
    run = await deploy(db, payer(way, "ann", "bob"), payer(way, "bob", "ann"))
    assert run.waits_for == "code" and "at plan.1" in run.reason
    async with Runtime(db, agents=[payer(way, "ann", "bob")]) as runtime:
        assert (await runtime.wait(run.id)).status == "completed"
        assert PAID + [r.event.who async for r in runtime.events(Payment)] == ["ann", "bob"]


async def test_a_step_that_would_be_dropped_is_noticed(db):
    run = await deploy(db, payer("partial", "ann", "bob"), payer("partial", "cy", "bob"))
    assert (run.waits_for, PAID) == ("code", ["ann"])


async def test_a_client_a_clock_or_a_list_that_changes_by_itself_strands_nothing(db):
    ticks = itertools.count(0.5)

    async def plan(ctx):
        fresh = str(uuid.uuid4()), datetime.now().isoformat()
        token = str(next(ticks))
        await ctx.step(partial(pay, "ann", object(), next(ticks), PAID, *fresh))
        await ctx.step(lambda: pay("bob", token))
        await ctx.step(partial(len, token), read_only=True)
        await ctx.ask_person(GO_ON)
        await ctx.step(partial(pay, "ann", object(), next(ticks), PAID))

    assert (await deploy(db, planning(plan), planning(plan))).status == "completed"
    assert PAID == ["ann", "bob", "ann"]


async def test_swapped_timers_are_noticed(db):
    def timing(first, second):
        async def plan(ctx):
            await ctx.schedule(Payment(who=first), after=60)
            await ctx.ask_person(GO_ON)
            await ctx.schedule(Payment(who=second), after=60)

        return planning(plan)

    assert (await deploy(db, timing("ann", "bob"), timing("bob", "ann"))).waits_for == "code"


async def test_state_that_a_restart_resets_is_not_taken_for_a_swap(db):
    def reminding():
        sent = []

        async def plan(ctx):
            for number in range(4):
                await ctx.step(lambda: sent.append("reminder"))
                if number == 1:
                    await ctx.ask_person(GO_ON)

        return planning(plan)

    assert (await deploy(db, reminding(), reminding())).status == "completed"


def clerk(function):
    class Clerk(Agent[Said, str]):
        tools = [tool(approval=True)(function)]

    return Clerk()


def refund(who: str) -> str:
    return pay(who)


def pay_back(who: str) -> str:
    return pay(who)


def other_parameter():
    def refund(customer: str) -> str:
        return pay(customer)

    return refund


@pytest.mark.parametrize("changed", [pay_back, other_parameter()])
async def test_an_approved_call_is_not_dropped_with_its_tool(changed, db):
    model = ScriptedModel([ToolCall("refund", {"who": "ann"}), "Done."])
    run = await deploy(db, clerk(refund), clerk(changed), model)
    assert run.waits_for == "code" and "refund" in run.reason
    async with Runtime(db, agents=[clerk(refund)], model=model) as runtime:
        assert ((await runtime.wait(run.id)).status, PAID) == ("completed", ["ann"])


async def test_a_refused_call_needs_no_tool(db):
    model = ScriptedModel([ToolCall("refund", {"who": "ann"}), "Done."])
    async with Runtime(db, agents=[clerk(refund)], model=model) as runtime:
        run = await runtime.run(HELLO)
    async with Runtime(db, agents=[clerk(pay_back)], model=model) as runtime:
        await runtime.answer(run.questions[0].id, False)
        assert ((await runtime.wait(run.id)).status, PAID) == ("completed", [])


def auditing(is_patched):
    async def plan(ctx):
        before = is_patched and ctx.patched("audit") and await ctx.step(partial(pay, "audit"))
        await ctx.parallel(branch(ctx), ctx.now())
        await ctx.ask_person(GO_ON)
        return before, is_patched and ctx.patched("audit"), is_patched and ctx.patched("later")

    async def branch(ctx):
        await ctx.now()
        if is_patched and ctx.patched("tail"):
            await ctx.step(partial(pay, "tail"))

    return planning(plan)


@pytest.mark.contract
async def test_a_patch_is_taken_only_by_runs_that_have_not_passed_it(db):
    assert (await deploy(db, auditing(False), auditing(True))).output == "(False, False, True)"
    assert PAID == []
    assert (await deploy(db, auditing(True), auditing(True))).output == "('paid', True, True)"
    assert PAID == ["audit", "tail"]


async def test_a_patch_can_be_removed_once_every_run_has_taken_it(db):
    async def old(ctx):
        if ctx.patched("audit"):
            await ctx.step(partial(pay, "audit"))
        await ctx.ask_person(GO_ON)

    async def new(ctx):
        await ctx.step(partial(pay, "audit"))
        await ctx.ask_person(GO_ON)

    assert ((await deploy(db, planning(old), planning(new))).status, PAID) == (
        "completed",
        ["audit"],
    )


APP = '''
from functools import partial
from pathlib import Path
from ampere import Agent, Event, tool
from ampere.testing import ScriptedModel, ToolCall

class Due(Event):
    order: int = 0

def pay(who: str) -> str:
    with Path("effects").open("a") as effects:
        effects.write(who)
    return "paid"

class Clerk(Agent[Due, str]):
    """Be kind."""

    async def perceive(self, ctx):
        await ctx.step(partial(pay, "ann"))
        return await super().perceive(ctx)

    @tool(approval=True)
    def refund(self) -> str:
        return pay("bob")

model = ScriptedModel([ToolCall("refund"), "Done."])
'''
STEP = "await ctx.step(partial(pay"


@pytest.mark.slow
def test_the_check_lists_what_a_deploy_would_strand_and_changes_nothing(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    run = ampere("run", "app.py", "Due", "--json", cwd=tmp_path).stdout.split('"')[3]
    events = ampere("events", "--json", cwd=tmp_path).stdout
    for old, new, why in [
        ("Be kind", "Be brief", None),
        (STEP, f'if ctx.patched("x"): await ctx.now()\n        {STEP}', None),
        (STEP, f"await ctx.now()\n        {STEP}", "the code makes a read"),
        ('pay, "ann"', 'pay, "cy"', "the step pay is given other values"),
        ("def refund", "def pay_back", "refund, which the agent no longer has"),
        ("class Clerk", "class Teller", "there is no agent named Clerk"),
        ("order: int = 0", "order: str", "order"),
    ]:
        (tmp_path / "new.py").write_text(APP.replace(old, new))
        done = ampere(
            "resume", "new.py", "--check", cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"}
        )
        assert done.returncode == bool(why), done.stdout + done.stderr
        assert (run in done.stdout and why in done.stdout) if why else "none of 1" in done.stdout
    assert ampere("events", "--json", cwd=tmp_path).stdout == events
    assert (tmp_path / "effects").read_text() == "ann"
