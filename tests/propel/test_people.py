import asyncio
import gc
import weakref

import pytest
from pydantic import SecretStr

from ampere import Agent, Event, Runtime, UsageError, tool
from ampere.surfaces import (
    Card,
    Choice,
    Confirmation,
    DateTimeField,
    Form,
    NumberField,
    Option,
    SecretField,
    SelectionField,
    Slot,
    TextField,
    ToggleField,
)
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import Said, assert_every_call_ends_once, planning, run_once, stored_bytes

pytestmark = pytest.mark.contract

HELLO = Said(text="hello")
FORM = Form(
    "Return",
    [
        TextField("code", pattern="[A-Z]+", max_length=4),
        NumberField("count", min=1, max=9, integer=True),
        ToggleField("terms", required=True),
        DateTimeField("when", earliest="2030-01-01T00:00Z", required=False),
        SelectionField("why", options=["late", "broken"], max=2),
    ],
)
FILLED = {"code": "AB", "count": "3", "terms": "yes", "why": "late, broken"}
SIZES = Choice("Size?", ["s", "m", Option("xl", enabled=False)])


def asking(surface, **options):
    return planning(lambda ctx: ctx.ask_person(surface, **options))


class Payer(Agent[Said, str]):
    def __init__(self):
        self.paid = []

    def key(self, trigger):
        return "ann"

    @tool(approval=True, approval_timeout=60)
    def pay(self, amount: int) -> str:
        self.paid.append(amount)
        return f"paid {amount}"


def paying(db, payer, *amounts, **options):
    script = [[ToolCall("pay", {"amount": amount}) for amount in amounts], "done"]
    return Runtime(db, agents=[payer], model=ScriptedModel(script), **options)


@pytest.mark.parametrize(
    ("surface", "given", "value"),
    [
        (Confirmation("Sure?", severity="destructive"), "no", False),
        (SIZES, "m", "m"),
        (Choice("Toppings?", ["a", "b", "c"], max=2), ["c", "a"], ["c", "a"]),
        (Card("Report", [Slot("key_value", "3", "Late")], ["file", "drop"]), "file", "file"),
        (
            FORM,
            FILLED,
            {"code": "AB", "count": 3, "terms": True, "when": None, "why": ["late", "broken"]},
        ),
    ],
)
async def test_each_surface_survives_a_restart_and_is_answered_from_elsewhere(
    db, surface, given, value
):
    run, _, _ = await run_once(asking(surface), db=db)
    async with Runtime(db) as elsewhere:
        (question,) = await elsewhere.inbox()
        assert (run.status, question.surface) == ("waiting", surface)
        await elsewhere.answer(question.id, given, "because")
    async with Runtime(db, agents=[asking(surface)]) as runtime:
        assert (
            await runtime.wait(run.id)
        ).output == f"Answer(status='answered', value={value!r}, text='because')"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("surface", "given", "fault"),
    [
        (Confirmation("Sure?"), "maybe", "yes or no"),
        (SIZES, "xl", "choose from s, m$"),
        (SIZES, ["s", "m"], "choose 1"),
        (SIZES, None, "choose from"),
        (Choice("How?", [Option("other", "Say how", needs_text=True)]), "other", "needs some text"),
        (FORM, "AB", "give values for code"),
        (
            FORM,
            FILLED | {"code": "ab", "count": 2.5, "cuont": 1},
            "cuont: no such.*code: must match.*count: ",
        ),
        (FORM, FILLED | {"count": "nan"}, "count: "),
        (FORM, FILLED | {"terms": False}, "terms: must be yes"),
        (FORM, FILLED | {"when": "2029-01-01T00:00Z"}, "when: .*greater"),
        (FORM, {}, "code: is required"),
    ],
)
async def test_a_wrong_answer_is_refused_and_the_question_stays_open(surface, given, fault):
    async with Runtime(":memory:", agents=[asking(surface)]) as runtime:
        (question,) = (await runtime.run(HELLO)).questions
        with pytest.raises(UsageError, match=fault):
            await runtime.answer(question.id, given)
        assert await runtime.inbox() == [question]


async def test_each_answer_binds_to_its_own_call_across_restarts(db):
    payer = Payer()
    async with paying(db, payer, 1, 2, 3) as runtime:
        run = await runtime.run(HELLO)
    for question, verdict in zip(run.questions[::-1], (True, False, True), strict=True):
        async with paying(db, payer, 1, 2, 3) as runtime:
            await runtime.answer(question.id, verdict, "too odd")
            await runtime.wait(run.id)
            trace = await runtime.trace(run.id)
    assert [question.surface.details for question in run.questions] == [
        f'{{"amount": {n}}}' for n in (1, 2, 3)
    ]
    assert (trace.status, payer.paid) == ("completed", [3, 1])
    assert [m.text for m in trace.prompt("execute.2")[1][2:]] == [
        "paid 1",
        "Error: pay was not run: a person said no. too odd",
        "paid 3",
    ]


async def test_cancelling_closes_open_calls_refuses_late_answers_and_frees_the_key(db):
    payer = Payer()
    async with paying(db, payer, 1, 2) as runtime:
        run = await runtime.run(HELLO)
        assert (await runtime.cancel(run.id, "enough")).reason == "enough"
        await assert_every_call_ends_once(runtime, run.id)
        with pytest.raises(UsageError, match="its run is cancelled"):
            await runtime.answer(run.questions[0].id, True)
        assert await runtime.inbox() == []
        assert (await runtime.run(HELLO)).waits_for == "person"
    assert payer.paid == []


async def test_the_first_answer_wins(db):
    payer = Payer()
    async with paying(db, payer, 1) as runtime, Runtime(db) as other:
        run = await runtime.run(HELLO)
        answers = (r.answer(run.questions[0].id, True) for r in (runtime, other) * 3)
        results = await asyncio.gather(*answers, return_exceptions=True)
        await runtime.wait(run.id)
    assert (results.count(run.id), payer.paid) == (1, [1])
    assert all("already answered" in str(result) for result in results if result != run.id)


async def test_an_approval_that_times_out_is_a_refusal(db):
    clock, payer = ManualClock(), Payer()
    async with paying(db, payer, 1, clock=clock) as runtime:
        run = await runtime.run(HELLO)
        clock.advance(59)
        await runtime.idle()
        assert len(await runtime.inbox()) == 1
        clock.advance(1)
        await runtime.idle()
        trace = await runtime.trace(run.id)
    assert (trace.status, trace.tool_calls[0].status, payer.paid) == ("completed", "denied", [])


async def test_an_answer_after_the_deadline_is_refused_though_no_runtime_was_up(db):
    clock, agent = ManualClock(), asking(SIZES, timeout=5)
    run, _, _ = await run_once(agent, db=db, clock=clock)
    clock.advance(5)
    async with Runtime(db, clock=clock) as elsewhere:
        with pytest.raises(UsageError, match="timed out"):
            await elsewhere.answer(run.questions[0].id, "s")
    async with Runtime(db, agents=[agent], clock=clock) as runtime:
        assert "status='timed_out'" in (await runtime.wait(run.id)).output


async def test_a_question_can_be_dismissed():
    async with Runtime(":memory:", agents=[asking(SIZES)]) as runtime:
        run = await runtime.run(HELLO)
        await runtime.dismiss(run.questions[0].id, "not mine")
        assert (
            await runtime.wait(run.id)
        ).output == "Answer(status='dismissed', value=None, text='not mine')"


@pytest.mark.slow
async def test_a_waiting_run_holds_no_task_or_context():
    contexts = weakref.WeakSet()

    def plan(ctx):
        contexts.add(ctx)
        return ctx.ask_person(SIZES)

    async with Runtime(":memory:", agents=[planning(plan)]) as runtime:
        for _ in range(20):
            await runtime.run(HELLO)
        await runtime.idle()  # a caller may hear of the wait just before the run's task ends
        gc.collect()
        assert (len(await runtime.inbox()), len(contexts)) == (20, 0)
        assert len(asyncio.all_tasks()) < 30


@pytest.mark.parametrize(("idempotent", "status"), [(True, "waiting"), (False, "completed")])
async def test_only_a_repeatable_tool_may_wait_for_a_person(idempotent, status):
    @tool(idempotent=idempotent)
    async def consult(ctx):
        return (await ctx.ask_person(SIZES)).value

    class Consulter(Agent[Said, str]):
        tools = [consult]

    async with Runtime(
        ":memory:", agents=[Consulter()], model=ScriptedModel([ToolCall("consult"), "ok"])
    ) as runtime:
        run = await runtime.run(HELLO)
        assert run.status == status
        for question in run.questions:
            await runtime.answer(question.id, "s")
        await runtime.wait(run.id)
        (call,) = (await runtime.trace(run.id)).tool_calls
    assert call.result == "s" if idempotent else "must be idempotent" in call.result


class Verdict(Event):
    text: str
    confidence: float


class Judge(Agent[Said, Verdict]):
    escalate_below = 0.7


@pytest.mark.parametrize(
    ("confidence", "answers", "text"),
    [
        (0.7, [], "mine"),
        (0.69, [("accept",)], "mine"),
        (0.1, [("reject", "wrong")], None),
        (
            0.1,
            [("replace", "not JSON"), ("replace", '{"text": "yours", "confidence": 1}')],
            "yours",
        ),
    ],
)
async def test_an_unsure_output_goes_to_a_person(confidence, answers, text):
    model = ScriptedModel([Verdict(text="mine", confidence=confidence)])
    async with Runtime(":memory:", agents=[Judge()], model=model) as runtime:
        run = await runtime.run(HELLO)
        for answer in answers:
            await runtime.answer(run.questions[0].id, *answer)
            run = await runtime.wait(run.id)
        (check,) = [record.data async for record in runtime.events("ampere.EscalationConsidered")]
    assert (run.status, run.output and run.output.text) == ("completed" if text else "failed", text)
    assert check["fired"] == bool(answers)


def logging_in(seen, *, approval=False):
    @tool(approval=approval)
    def log_in(password: SecretStr) -> str:
        seen.append(password.get_secret_value())
        return f"accepted {password.get_secret_value()}"

    async def plan(ctx):
        answer = await ctx.ask_person(Form("Log in", [SecretField("password")]))
        return await ctx.use(log_in, password=answer.value["password"])

    return planning(plan, tools=[log_in])


async def test_a_secret_reaches_its_tool_and_never_the_log_and_is_asked_again_once_lost(db):
    seen = []
    async with Runtime(db, agents=[logging_in(seen, approval=True)]) as runtime:
        run = await runtime.run(HELLO)
        await runtime.answer(run.questions[0].id, {"password": "first-hunter2"})
        run = await runtime.wait(run.id)
    async with Runtime(db, agents=[logging_in(seen, approval=True)]) as runtime:
        for answer in (True, {"password": "second-hunter2"}):
            await runtime.answer(run.questions[0].id, answer)
            run = await runtime.wait(run.id)
    assert (seen, run.output) == (["second-hunter2"], "accepted [hidden]")
    assert b"hunter2" not in stored_bytes(db)


async def test_from_another_process_a_secret_is_named_and_not_sent(db, monkeypatch):
    seen = []
    monkeypatch.setenv("SHOP_PIN", "hunter2")
    async with Runtime(db, agents=[logging_in(seen)]) as runtime, Runtime(db) as elsewhere:
        run = await runtime.run(HELLO)
        with pytest.raises(UsageError, match="give env:NAME") as raised:
            await elsewhere.answer(run.questions[0].id, {"password": "hunter2"})
        await elsewhere.answer(run.questions[0].id, {"password": "env:SHOP_PIN"})
        assert (await elsewhere.wait(run.id)).output == "accepted [hidden]"
    assert seen == ["hunter2"]
    assert b"hunter2" not in stored_bytes(db) + str(raised.value).encode()


async def test_a_model_cannot_make_up_a_handle():
    seen = []

    class Forger(Agent[Said, str]):
        tools = logging_in(seen).tools

    _, trace, _ = await run_once(Forger(), [ToolCall("log_in", {"password": "env:PATH"}), "no"])
    assert (seen, trace.tool_calls[0].status) == ([], "error")
