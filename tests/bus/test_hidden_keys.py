"""A password in the environment that is also an ordinary word."""

import pytest

from ampere import Agent, Runtime, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, stored_bytes


@pytest.mark.contract
@pytest.mark.parametrize(("approval", "by_timer"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(
    ("text", "to", "is_sent"),
    [
        ("hi", "administrator@example.com", False),
        ("write to administrator@example.com", "[hidden]@example.com", False),
        ("write to the administrator", "ada@example.com", True),
        ("hi", "a[hidden]", True),
    ],
)
async def test_no_tool_gets_altered_arguments_and_hiding_is_reported(
    db, monkeypatch, caplog, approval, by_timer, text, to, is_sent
):
    class Mailer(Agent[Said, str]):
        @tool(approval=approval)
        def mail(self, to: str) -> None:
            sent.append(to)

    monkeypatch.setenv("DB_PASSWORD", "administrator")
    sent, model = [], ScriptedModel([ToolCall("mail", {"to": to}), "ok"])
    async with Runtime(db, agents=[Mailer()], model=model, execute=False) as runtime:
        event = Said(text=text)
        await (runtime.schedule(event, after=0) if by_timer else runtime.publish(event))
    async with Runtime(db, agents=[Mailer()], model=model) as runtime:
        await runtime.idle()
        for question in await runtime.inbox():
            await runtime.wait(await runtime.answer(question.id, True))
        assert (await runtime.replay((await runtime.runs())[0].id)).whole
    assert sent == [to] * is_sent
    assert ("was not run" in model.requests[-1].messages[-1].text) != is_sent
    assert ("DB_PASSWORD" in caplog.text) == ("administrator" in text + to)
    assert b"administrator" not in stored_bytes(db) + caplog.text.encode()
