import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ampere import Runtime, UsageError, tool
from ampere.plugins import ModelAccess, NativeAction, NetworkDomain, Permission
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import A17, MAY_REFUND, REFUND, YES, Clerk, planning, run_once


async def test_a_tool_that_is_not_allowed_is_neither_offered_nor_run():
    clerk = Clerk()
    _, trace, requests = await run_once(clerk, [REFUND, YES])

    assert [[tool.name for tool in request.tools] for request in requests] == [["look_up"]] * 2
    assert clerk.done == []
    assert [(d.call, d.target, d.permission, d.reason) for d in trace.denials] == [
        (call, "refund", "native_action:refund", "missing") for call in ("plan.1", "execute.1")
    ]
    assert "not granted" in requests[1].messages[-1].text


async def test_a_grant_is_for_one_agent_and_exactly_one_value():
    near_misses = {
        "Other": [NativeAction("refund")],
        "Clerk": ["native_action:Refund", NetworkDomain("refund")],
    }
    for grants, status in ((near_misses, "denied"), (MAY_REFUND, "ok")):
        _, trace, _ = await run_once(Clerk(), [REFUND, YES], grants=grants)
        assert trace.tool_calls[0].status == status


async def test_a_revocation_outlasts_restarts_and_grants_in_code_until_granted_again(db):
    async def attempt():
        return (await run_once(Clerk(), [REFUND, YES], db=db, grants=MAY_REFUND))[1]

    await attempt()
    async with Runtime(db) as runtime:
        await runtime.revoke("Clerk", "native_action:refund")
    assert {denial.reason for denial in (await attempt()).denials} == {"revoked"}
    async with Runtime(db) as runtime:
        await runtime.grant("Clerk", NativeAction("refund"))
    assert (await attempt()).denials == []


async def test_a_revocation_from_elsewhere_bites_at_the_very_next_call(db):
    async def revoke():
        async with Runtime(db) as other:
            await other.revoke("Clerk", "native_action:refund")

    def reply(request):
        if request.step == 1:  # blocks the loop, so that no poll can come between
            with ThreadPoolExecutor() as thread:
                thread.submit(asyncio.run, revoke()).result()
        return REFUND if request.step == 1 else YES

    clerk = Clerk()
    _, trace, _ = await run_once(clerk, reply, db=db, grants=MAY_REFUND)
    assert (clerk.done, trace.tool_calls[0].status) == ([], "denied")
    assert [call.offered for call in trace.model_calls] == [["look_up", "refund"], ["look_up"]]


async def test_a_revoked_model_is_never_called():
    model = ScriptedModel([YES])
    async with Runtime(":memory:", agents=[Clerk()], model=model) as runtime:
        await runtime.revoke("Clerk", ModelAccess("scripted"))
        run = await runtime.run(A17)
        denials = (await runtime.trace(run.id)).denials
    assert (run.status, model.requests) == ("failed", [])
    assert [denial.permission for denial in denials] == ["model:scripted"]


async def test_a_hook_goes_through_the_gate_too():
    @tool(requires=[NativeAction("launch")])
    def launch():
        raise AssertionError

    run, _, _ = await run_once(planning(lambda ctx: ctx.use(launch), tools=[launch]))
    assert run.reason == "launch needs native_action:launch, which is not granted"


class Payer(Clerk):
    @tool(approval=lambda amount: 100 / amount < 1)
    def pay(self, amount: float, note=None) -> str:
        self.done.append(amount)
        return "paid"


@pytest.mark.parametrize(
    "arguments",
    [
        '{"amount": 50',
        "null",
        "[]",
        "NaN",
        '{"amount": NaN}',
        '{"amount": "inf"}',
        '{"amount": 1e999}',
        '{"amount": 5, "note": NaN}',
        '{"amount": null}',
        '{"amount": 5, "argument_0": 500}',
        "[" * 5000,
    ],
    ids=lambda arguments: arguments[:32],
)
async def test_validation_comes_before_approval(arguments):
    payer = Payer()
    run, trace, _ = await run_once(payer, [ToolCall("pay", arguments), YES])
    assert (run.status, payer.done) == ("completed", [])
    assert (trace.tool_calls[0].status, trace.tool_calls[0].arguments) == ("error", arguments)


@pytest.mark.parametrize("arguments", ['{"amount": "500"}', '{"amount": 5, "amount": 500}'])
async def test_the_rule_the_person_and_the_tool_see_the_same_value(arguments):
    payer = Payer()
    async with Runtime(
        ":memory:", agents=[payer], model=ScriptedModel([ToolCall("pay", arguments), YES])
    ) as runtime:
        (question,) = (await runtime.run(A17)).questions
        assert question.surface.details == '{"amount": 500.0, "note": null}'
        await runtime.answer(question.id, True)
        await runtime.idle()
    assert payer.done == [500.0]


async def test_an_approval_rule_that_raises_denies():
    payer = Payer()
    _, trace, _ = await run_once(
        payer, [ToolCall("pay", {"amount": 0}), ToolCall("pay", {"amount": 5}), YES]
    )
    assert (payer.done, trace.denials[-1].reason) == ([5], "error")


def test_the_set_of_permissions_is_closed():
    class Sudo(Permission):
        kind = "sudo"

    for attempt in (
        lambda: Sudo("all"),
        lambda: Permission.parse("sudo:all"),
        lambda: Permission.parse("native_action:"),
    ):
        with pytest.raises(UsageError):
            attempt()
