"""Who approved what, and with which arguments."""

import json

import pytest

from ampere import Agent, Plan, Runtime, UsageError, tool
from ampere.events import QuestionAsked
from ampere.plugins import NativeAction
from ampere.projections import PersonCall
from ampere.surfaces import Form, NumberField, SecretField, SelectionField, TextField, ToggleField
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import Said, ampere, planning

PAY = ToolCall("pay", {"to": "ann", "amount": 80})
GRANTS = {"Payer": ["native_action:pay_ann", "native_action:pay_bob"]}


class Payer(Agent[Said, str]):
    def __init__(self):
        self.paid = []

    @tool(
        requires=[NativeAction.of(lambda to: f"pay_{to}")],
        approval=True,
        approvers=lambda amount: ["finance", "boss"] if amount < 1000 else ["boss"],
    )
    def pay(self, to: str, amount: int) -> str:
        """Send money."""
        self.paid.append((to, amount))
        return "sent"


@pytest.fixture
async def asked(db):
    """The runtime, the agent, its model and the open approval."""
    agent, model = Payer(), ScriptedModel([PAY, "ok"])
    async with Runtime(db, agents=[agent], model=model, grants=GRANTS, clock=ManualClock()) as it:
        (question,) = (await it.run(Said(text="pay"))).questions
        yield it, agent, model, question


async def test_a_question_carries_its_tool_as_data(asked):
    runtime, _, _, question = asked
    about = question.tool, question.description, question.arguments, question.approvers
    assert about == ("pay", "Send money.", PAY.arguments, ("finance", "boss"))
    assert await runtime.inbox() == [question]


@pytest.mark.parametrize("by", [None, "intern", "Finance"])
async def test_nobody_but_an_approver_may_answer_or_dismiss(asked, by):
    runtime, agent, _, question = asked
    for value in True, False:
        with pytest.raises(UsageError, match="only finance or boss may approve"):
            await runtime.answer(question.id, value, by=by)
    with pytest.raises(UsageError, match="only finance or boss"):
        await runtime.dismiss(question.id, by=by)
    assert (await runtime.inbox(), agent.paid) == ([question], [])


@pytest.mark.contract
async def test_an_edited_approval_runs_as_edited_and_the_log_and_the_model_are_told(asked):
    runtime, agent, model, question = asked
    await runtime.answer(question.id, True, by="finance", arguments={"amount": 50})
    trace = await runtime.trace((await runtime.wait(question.run)).id)
    (answer,), (used,) = [c for c in trace.calls if isinstance(c, PersonCall)], trace.tool_calls
    assert (answer.by, answer.at, answer.arguments) == ("finance", ManualClock()(), {"amount": 50})
    assert (json.loads(used.arguments)["amount"], json.loads(used.requested)["amount"]) == (50, 80)
    assert agent.paid == [("ann", 50)]
    assert '"amount": 50' in model.requests[1].messages[-1].text
    assert (await runtime.replay(question.run)).whole


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"amount": "lots"}, "bad arguments for pay: amount"),
        ({"ammount": 5}, "ammount"),
        ({"amount": 5000}, "only boss may approve"),
        ([50], "as a dict"),
    ],
)
async def test_a_bad_edit_leaves_the_question_open(asked, arguments, why):
    runtime, _, _, question = asked
    with pytest.raises(UsageError, match=why):
        await runtime.answer(question.id, True, by="finance", arguments=arguments)
    assert await runtime.inbox() == [question]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [({"to": "eve"}, "pay_eve"), ({"amount": "lots"}, "amount"), ({"amount": 5000}, "only boss")],
)
async def test_an_edit_from_a_process_without_the_code_is_checked_before_the_tool_runs(
    asked, db, arguments, why
):
    runtime, agent, model, question = asked
    async with Runtime(db) as elsewhere:
        await elsewhere.answer(question.id, True, by="finance", arguments=arguments)
    await runtime.idle()
    told = model.requests[1].messages[-1].text
    assert (agent.paid, told.startswith("Error"), why in told) == ([], True, True)


async def test_an_agent_that_is_woken_by_a_question_can_answer_it():
    class Pager(Agent[QuestionAsked, str]):
        async def plan(self, ctx, observation):
            return Plan(f"{ctx.trigger.id} {ctx.trigger.run} {ctx.trigger.approval.tool}")

    model = ScriptedModel([PAY, "ok"])
    async with Runtime(
        ":memory:", agents=[Payer(), Pager()], model=model, grants=GRANTS
    ) as runtime:
        run = await runtime.run(Said(text="pay"))
        await runtime.idle()
        (paged,) = await runtime.runs(agent="Pager")
    assert paged.output == f"{run.questions[0].id} {run.id} pay"


async def test_a_field_that_is_left_empty_has_its_default():
    fields = [
        TextField("name", default="Ada"),
        NumberField("seats", integer=True, default=2),
        ToggleField("news", default=True),
        SelectionField("plan", options=["free", "paid"], default="paid"),
    ]

    async def ask(ctx):
        answer = await ctx.ask_person(Form("Join", fields))
        return answer.value, answer.by

    async with Runtime(":memory:", agents=[planning(ask)]) as runtime:
        (question,) = (await runtime.run(Said(text=""))).questions
        run = await runtime.wait(await runtime.answer(question.id, {"news": False}, by="ada"))
    assert run.output == str(({"name": "Ada", "seats": 2, "news": False, "plan": "paid"}, "ada"))


def test_a_default_must_be_valid_and_no_secret():
    with pytest.raises(UsageError, match="the default of seats is not valid"):
        NumberField("seats", max=3, default=4)
    with pytest.raises(UsageError, match="cannot have a default"):
        SecretField("token", default="abc")


@pytest.mark.slow
async def test_an_approval_is_edited_from_the_command_line(asked, db):
    runtime, agent, _, question = asked

    def run(*words):
        return ampere(*words, cwd=db.parent, env={"USER": "intern"})

    assert f"answer {question.id} yes|no --by finance" in run("inbox").stdout
    assert (
        "only finance or boss may approve this, not intern"
        in run("answer", question.id, "yes").stderr
    )
    run("answer", question.id, "yes", "--by", "boss", "--set", "amount=1200", "--set", "to=bob")
    await runtime.idle()
    assert agent.paid == [("bob", 1200)]
    shown = run("trace", question.run).stdout
    assert "by boss" in shown and 'changed from {"to": "ann", "amount": 80}' in shown


async def test_a_retry_tells_the_person_and_the_model_what_really_ran(db):
    replies = [PAY, ValueError("down")]
    model = ScriptedModel(replies)
    async with Runtime(db, agents=[Payer()], model=model, grants=GRANTS) as runtime:
        (question,) = (await runtime.run(Said(text="pay"))).questions
        await runtime.answer(question.id, True, by="boss", arguments={"amount": 50})
        await runtime.wait(question.run)
        replies[1] = "ok"
        (again,) = (await runtime.retry(question.run, "plan.1")).questions
        assert 'it ran pay with {"to": "ann", "amount": 50}' in again.surface.details
        await runtime.wait(await runtime.answer(again.id, False))
    assert model.requests[-1].messages[-1].text.endswith('{"amount": 50}.')
