"""A failed run goes on from the call that failed, and ends as any other run does."""

import asyncio
from functools import partial

import pytest

from ampere import Agent, Event, Lesson, Limits, ModelError, Plan, Runtime, UsageError, tool
from ampere.arcs import Arc, Board, Role
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import Said, assert_every_call_ends_once, planning, using

pytestmark = pytest.mark.contract(slow_on_postgres=True)

HELLO = Said(text="refund my kettle")
DOWN = ModelError("the provider is down", code="unavailable")
AT_ONCE = Limits(model_retries=0)


class Settled(Event):
    note: str


class Payer(Agent[Said, Settled]):
    def __init__(self):
        self.paid = []

    def key(self, trigger):
        return "ada"

    @tool
    def refund(self, ctx) -> str:
        self.paid.append(ctx.idempotency_key)
        return "paid"


class Mailer(Agent[Settled, str]):
    async def plan(self, ctx, observation):
        return Plan("sent")


class Provider(ScriptedModel):
    """Gives these replies, but for the last while it is down."""

    def __init__(self, *replies):
        super().__init__(self._reply)
        self.replies, self.is_down, self.seconds = replies, True, 0

    async def _reply(self, request):
        await asyncio.sleep(self.seconds)
        is_last = request.step == len(self.replies)
        return DOWN if self.is_down and is_last else self.replies[request.step - 1]


def paying():
    return Provider(ToolCall("refund"), Settled(note="done"))


def opened(*agents, model=None, db=":memory:", **options):
    return Runtime(db, agents=agents, model=model, **{"limits": AT_ONCE} | options)


async def answered(runtime, run, value, text=""):
    (question,) = run.questions
    await runtime.answer(question.id, value, text)
    return await runtime.wait(run.id)


async def test_a_retried_run_pays_once_wakes_others_and_is_remembered_as_a_success(db, tmp_path):
    payer, model = Payer(), paying()
    async with opened(payer, Mailer(), model=model, db=db) as runtime:
        failed = await runtime.run(HELLO, id="one")
        assert (failed.status, failed.code) == ("failed", "unavailable")
        assert (await runtime.retry(failed.id)).status == "failed"
        (memory,) = await runtime.memory.entries("Payer", key="ada")
        assert (memory.failure, memory.times) == (True, 1)
    model.is_down = False
    async with opened(payer, Mailer(), model=model, db=db) as runtime:
        run = await runtime.retry(failed.id[:8])
        assert (run.id, run.status, run.code) == (failed.id, "completed", None)
        assert run == await runtime.get(run.id) == await runtime.run(HELLO, id="one")
        await runtime.idle()
        assert len(payer.paid) == 1 and [r.step for r in model.requests] == [1, 2, 2, 2]
        assert [it.output for it in await runtime.runs(agent="Mailer")] == ["sent"]
        for _ in "as built", "as rebuilt":
            assert [m.failure for m in await runtime.memory.entries("Payer", key="ada")] == [False]
            assert [o.succeeded for o in await runtime.memory.outcomes(agent="Payer")] == [True]
            roles = [message.role for message in await runtime.history("Payer", "ada")]
            assert roles == ["user", "assistant", "tool", "assistant"]
            await runtime.rebuild()
        trace = await runtime.trace(run.id)
        assert [call.status for call in trace.model_calls] == ["ok", "error", "error", "ok"]
        assert trace.retries == 2
        await assert_every_call_ends_once(runtime, run.id)
        await runtime.export(run.id, tmp_path / "run.jsonl")
        assert (await runtime.fork(run.id, "execute.2")).output == run.output
    assert replay(tmp_path / "run.jsonl", Payer()).output == Settled(note="done")


async def test_a_failure_that_another_run_shares_is_still_recalled():
    model = paying()
    async with opened(Payer(), model=model) as runtime:
        first, _ = await runtime.run(HELLO), await runtime.run(HELLO)
        model.is_down = False
        await runtime.retry(first.id)
        entries = await runtime.memory.entries("Payer", key="ada")
    assert [m.times for m in entries if m.failure] == [1]


async def test_two_processes_that_retry_at_once_retry_it_once(db):
    payer, model = Payer(), paying()
    async with opened(payer, model=model, db=db) as runtime, Runtime(db) as other:
        failed = await runtime.run(HELLO)
        model.is_down, model.seconds = False, 0.3
        runs = await asyncio.gather(other.retry(failed.id), runtime.retry(failed.id))
        assert [run.status for run in runs] == ["completed"] * 2
        assert len([r async for r in runtime.events("ampere.RunRetried")]) == 1


async def test_only_the_branches_that_failed_are_made_again():
    made, broken = [], {"b", "c"}

    async def send(name: str) -> str:
        made.append(name)
        if name in broken:
            raise ConnectionError(f"{name} is away")
        return name

    async def branch(ctx, name):
        return await ctx.step(partial(send, name.upper())) + await ctx.step(partial(send, name))

    agent = planning(lambda ctx: ctx.parallel(*(branch(ctx, name) for name in "abc")))
    async with opened(agent) as runtime:
        failed = await runtime.run(HELLO)
        broken.clear()
        assert (await runtime.retry(failed.id)).output == "['Aa', 'Bb', 'Cc']"
    assert sorted(made) == [*"ABCabbcc"]


async def test_a_bug_that_is_fixed_costs_no_call_and_a_caught_failure_stays_caught(db):
    def agent(divisor):
        async def plan(ctx):
            try:
                first = await ctx.ask("one")
            except ModelError:
                first = "fallback"
            return first, await ctx.ask("two"), 1 // divisor

        return planning(plan)

    model = ScriptedModel([DOWN, "second"])
    async with opened(agent(0), model=model, db=db) as runtime:
        failed = await runtime.run(HELLO)
    async with opened(agent(1), model=model, db=db) as runtime:
        assert (await runtime.retry(failed.id)).output == "('fallback', 'second', 1)"
    assert len(model.requests) == 2


async def test_what_the_code_did_on_its_way_out_does_not_hide_the_call_that_failed():
    model, pages = Provider("fine"), []

    async def plan(ctx):
        try:
            return await ctx.ask("Well?")
        except ModelError:
            await ctx.step(lambda: pages.append("paged"))
            raise

    async with opened(planning(plan), model=model) as runtime:
        failed = await runtime.run(HELLO)
        model.is_down = False
        assert (await runtime.retry(failed.id)).output == "fine"
    assert pages == ["paged"]


async def test_a_failure_in_learn_adds_the_turn_once():
    class Learner(Payer):
        async def learn(self, ctx, outcome):
            return Lesson("kettles", await ctx.ask("What did we learn?"))

    model = Provider(Settled(note="done"), "Refund them.")
    async with opened(Learner(), model=model) as runtime:
        failed, again = await runtime.run(HELLO), await runtime.run(HELLO)
        model.is_down = False
        assert (await runtime.retry(failed.id)).status == "completed"
        assert (await runtime.retry(again.id, at="plan.1")).status == "completed"
        assert len(await runtime.history("Learner", "ada")) == 4


@pytest.mark.parametrize("reasks", [0, 2])
async def test_invalid_answers_are_asked_for_afresh(reasks):
    answer = "nonsense"
    model = ScriptedModel(lambda request: ToolCall("refund") if request.step == 1 else answer)
    async with opened(payer := Payer(), model=model, limits=Limits(reasks=reasks)) as runtime:
        failed = await runtime.run(HELLO)
        assert failed.code == "invalid_output"
        answer = Settled(note="done")
        assert (await runtime.retry(failed.id)).output == answer
    assert len(payer.paid) == 1


async def test_a_raised_step_limit_runs_the_tools_that_it_had_held_back(db):
    payer, model = Payer(), ScriptedModel([[ToolCall("refund")] * 2, Settled(note="done")])
    async with opened(payer, model=model, db=db, limits=Limits(steps=1)) as runtime:
        failed = await runtime.run(HELLO)
        assert (failed.code, payer.paid) == ("limit", [])
    async with opened(payer, model=model, db=db) as runtime:
        assert (await runtime.retry(failed.id)).status == "completed"
    assert (len(payer.paid), len(model.requests)) == (2, 2)


@pytest.mark.parametrize("how", ["limit", "own timeout", "client's timeout"])
async def test_a_step_that_may_have_acted_is_put_to_a_person(how):
    paid = []

    async def pay() -> str:
        paid.append(1)
        if how == "client's timeout":
            raise TimeoutError
        await asyncio.Future()

    async def plan(ctx):
        async with asyncio.timeout(0.2 if how == "own timeout" else None):
            return await ctx.step(pay)

    limits = Limits(tool_seconds=0.05 if how == "limit" else 60)
    async with opened(planning(plan), limits=limits) as runtime:
        run = await runtime.retry((await runtime.run(HELLO)).id)
        assert "Outcome unknown: pay" in run.questions[0].surface.title
        assert (await answered(runtime, run, "supply", "paid")).output == "paid"
    assert paid == [1]


@pytest.mark.parametrize(("allowed", "payments"), [(True, 2), (False, 1)])
async def test_from_an_earlier_call_a_repeated_effect_is_put_to_a_person(allowed, payments, db):
    payer, model = Payer(), paying()
    async with opened(payer, model=model, db=db) as runtime:
        failed = await runtime.run(HELLO)
        model.is_down = False
        run = await runtime.retry(failed.id, at="plan.1")
        assert (run.questions[0].surface.title, len(payer.paid)) == ("Run refund again?", 1)
    async with opened(payer, model=model, db=db) as runtime:
        assert (await answered(runtime, run, allowed)).status == "completed"
        assert (await runtime.replay(run.id)).whole
    assert model.requests[-1].messages[-1].text == "paid"
    assert len(set(payer.paid)) == len(payer.paid) == payments


async def test_an_idempotent_call_keeps_its_key_and_another_call_gets_a_new_one():
    keys, orders = [], iter("ABA")

    class Booker(Agent[Said, str]):
        @tool(idempotent=True)
        def book(self, order: str, ctx) -> str:
            keys.append(ctx.idempotency_key)
            return "booked"

    model = ScriptedModel(
        lambda r: ToolCall("book", {"order": next(orders)}) if r.step == 1 else DOWN
    )
    async with opened(Booker(), model=model) as runtime:
        run = await runtime.run(HELLO)
        for _ in range(2):
            assert (await runtime.retry(run.id, at="plan")).status == "failed"
    assert keys[0] == keys[2] != keys[1]


async def test_an_old_answer_does_not_answer_a_question_that_is_asked_again():
    async def plan(ctx):
        if not await ctx.ask_person(Confirmation("Go on?")):
            raise ValueError("a person said no")
        return "gone on"

    async with opened(planning(plan)) as runtime:
        first = await runtime.run(HELLO)
        assert (await answered(runtime, first, False)).status == "failed"
        second = await runtime.retry(first.id, at="plan.1")
        with pytest.raises(UsageError, match="closed"):
            await runtime.answer(first.questions[0].id, True)
        assert await runtime.inbox() == list(second.questions)
        assert (await answered(runtime, second, True)).output == "gone on"


@pytest.mark.parametrize(("allowed", "woken"), [(True, 2), (False, 1)])
async def test_an_event_is_not_published_twice_unasked(allowed, woken):
    async def plan(ctx):
        await ctx.emit(Settled(note="early"))
        return await ctx.ask("Well?")

    model = Provider("fine")
    async with opened(planning(plan), Mailer(), model=model) as runtime:
        failed = await runtime.run(HELLO)
        model.is_down = False
        run = await answered(runtime, await runtime.retry(failed.id, at="plan"), allowed)
        await runtime.idle()
        assert (run.output, len(await runtime.runs(agent="Mailer"))) == ("fine", woken)
        assert (await runtime.replay(run.id)).whole


class Began(Event):
    pass


class Boss(Agent[Began, str]):
    is_broken = False

    async def plan(self, ctx, observation):
        note = (await ctx.ask_agent(HELLO, Settled)).note
        assert not self.is_broken
        return Plan(note)


async def test_an_asker_retries_the_run_that_it_asked():
    payer, model = Payer(), paying()
    async with opened(Boss(), payer, model=model) as runtime:
        failed = await runtime.run(Began())
        assert (await runtime.retry(failed.id)).status == "failed"
        model.is_down = False
        assert (await runtime.retry(failed.id)).output == "done"
        assert [run.status for run in await runtime.runs()] == ["completed"] * 2
        assert (await runtime.replay(failed.id)).runs == 2
        assert (await runtime.trace(failed.id)).team
    assert len(payer.paid) == 1


@pytest.mark.parametrize(("allowed", "payments"), [(True, 2), (False, 1)])
async def test_an_agent_is_not_asked_twice_unasked(allowed, payments):
    boss, payer, model = Boss(), Payer(), paying()
    boss.is_broken, model.is_down = True, False
    async with opened(boss, payer, model=model) as runtime:
        failed = await runtime.run(Began())
        boss.is_broken = False
        run = await runtime.retry(failed.id, at="plan.1")
        assert (await answered(runtime, run, allowed)).output == "done"
    assert len(payer.paid) == payments


async def test_at_frees_a_run_that_waits_for_code(db):
    async def old(ctx):
        return await ctx.now(), await ctx.ask_person(Confirmation("Old?"))

    async def new(ctx):
        await ctx.now()
        return (await ctx.ask_person(Confirmation("New?"))).value

    async with opened(planning(old), db=db) as runtime:
        run = await runtime.run(HELLO)
    async with opened(planning(new), db=db) as runtime:
        run = await answered(runtime, run, False)
        assert f"ampere retry APP {run.id} --at plan.2" in run.reason
        with pytest.raises(UsageError, match=r"such as plan\.2"):
            await runtime.retry(run.id)
    async with opened(planning(new), db=db) as runtime:
        run = await runtime.retry(run.id, at="plan.2")
        assert [question.surface.title for question in await runtime.inbox()] == ["New?"]
        assert (await answered(runtime, run, True)).output == "True"
        await assert_every_call_ends_once(runtime, run.id)


async def test_a_retried_run_waits_behind_the_later_runs_of_its_key(db):
    model = Provider("fine")

    async def plan(ctx):
        if ctx.trigger.text == "later":
            return await ctx.ask_person(Confirmation("Go on?"))
        return await ctx.ask("Well?")

    agent = planning(plan, key=lambda self, trigger: "ada")
    async with opened(agent, model=model, db=db) as runtime:
        failed, later = await runtime.run(HELLO), await runtime.run(Said(text="later"))
        model.is_down = False
        assert (await runtime.retry(failed.id)).waits_for == "turn"
    async with opened(agent, model=model, db=db) as runtime:
        await runtime.idle()
        assert (await runtime.get(failed.id)).waits_for == "turn"
        await answered(runtime, later, True)
        await runtime.idle()
        assert (await runtime.get(failed.id)).output == "fine"


async def test_what_cannot_be_retried_is_refused_by_name_and_left_as_it_was(db):
    async def plan(ctx):
        if ctx.trigger.text == "ask":
            await ctx.ask_person(Confirmation("Go on?"))
        return 1 // len(ctx.trigger.text)

    def key(self, trigger):
        return {"bad key": 7, "": "erased"}.get(trigger.text)

    async with opened(planning(plan, key=key), db=db) as runtime:
        runs = {text: await runtime.run(Said(text=text)) for text in ("ok", "ask", "bad key", "")}
        fork = await runtime.fork(runs[""].id)
        for run, at, why in [
            (runs["ok"], None, "is completed"),
            (runs["ask"], None, "is waiting"),
            (runs["bad key"], None, "before it began"),
            (runs[""], "plan.9", "cannot be retried at 'plan.9'"),
            (fork, None, "is a fork"),
        ]:
            with pytest.raises(UsageError, match=why):
                await runtime.retry(run.id, at)
    async with Runtime(db) as runtime:
        with pytest.raises(UsageError, match="no agent named Planner"):
            await runtime.retry(runs[""].id)
        assert [record async for record in runtime.events("ampere.RunRetried")] == []
    async with opened(planning(plan), db=db) as runtime:
        await runtime.forget("erased")
        with pytest.raises(UsageError, match="erased"):
            await runtime.retry(runs[""].id)


async def test_steps_that_differ_only_in_what_they_captured_keep_their_own_keys():
    keys = []

    def charge(ctx, who):
        def pay():
            keys.append((who, ctx.idempotency_key))
            assert len(keys) > 2

        return ctx.step(pay, idempotent=True)

    async with opened(
        planning(lambda ctx: ctx.parallel(charge(ctx, "ann"), charge(ctx, "bob")))
    ) as runtime:
        assert (await runtime.retry((await runtime.run(HELLO)).id)).status == "completed"
    assert sorted(keys[:2]) == sorted(keys[2:]) and keys[0][1] != keys[1][1]


async def test_what_a_person_refused_is_put_to_them_again_on_the_next_retry():
    paid, amounts = [], iter([10, 11, 11])

    @tool
    def refund(dollars: int) -> None:
        paid.append(dollars)

    model = ScriptedModel(
        lambda r: ToolCall("refund", {"dollars": next(amounts)}) if r.step == 1 else DOWN
    )
    async with opened(using(tools=[refund]), model=model) as runtime:
        run = await runtime.run(HELLO)
        for _ in range(2):
            run = await answered(runtime, await runtime.retry(run.id, at="plan"), False)
    assert paid == [10]


async def test_a_call_is_retried_though_the_code_raised_an_error_of_its_own():
    async def plan(ctx):
        try:
            return await ctx.ask("Well?")
        except ModelError as error:
            await ctx.now()
            raise RuntimeError("no luck") from error

    async with opened(planning(plan), model=(model := Provider("fine"))) as runtime:
        failed = await runtime.run(HELLO)
        model.is_down = False
        assert (await runtime.retry(failed.id)).output == "fine"


async def test_learn_acts_on_each_new_outcome_and_repeats_nothing_else():
    billed = []

    class Biller(Agent[Said, str]):
        async def learn(self, ctx, outcome):
            await ctx.step(Meter(billed).bill)
            await ctx.emit(Settled(note=outcome.output or "failed"))

    class Meter:
        def __init__(self, lines):
            self.lines = lines

        def bill(self):
            self.lines.append("billed")

    async with opened(Biller(), model=(model := Provider("fine"))) as runtime:
        failed = await runtime.retry((await runtime.run(HELLO)).id)
        model.is_down = False
        assert (await runtime.retry(failed.id)).status == "completed"
        assert [r.event.note async for r in runtime.events(Settled)] == ["failed", "fine"]
    assert billed == ["billed"]


async def test_a_team_goes_on_with_its_ticket_and_its_remaining_tasks():
    roles = [
        Role("poet", "Write.", plugins=["board"]),
        Role("editor", "Edit."),
        Role("printer", "Print."),
    ]
    arc, down = Arc("slogan", roles), {"slogan.editor"}
    model = ScriptedModel(lambda request: DOWN if request.agent in down else "Tea.")
    async with opened(*arc.agents, model=model) as runtime:
        failed = await runtime.run(arc.goal("Sell tea"))
        assert (await Board(runtime).get("T1")).status == "blocked"
        down.clear()
        report = (await runtime.retry(failed.id)).output
        ticket, tasks = await Board(runtime).get("T1"), await Board(runtime).tasks("T1")
    assert [work.role for work in report.work] == ["poet", "editor", "printer"]
    assert (ticket.status, {task.status for task in tasks}) == ("in_review", {"completed"})
    assert len(model.requests) == 4
