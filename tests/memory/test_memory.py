import pytest

from ampere import Agent, Runtime, UsageError, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, run_once

pytestmark = pytest.mark.contract


class Helper(Agent[Said, str]):
    pass


class Personal(Agent[Said, str]):
    def key(self, trigger):
        return trigger.text.partition(":")[0]

    @tool
    def peek(self) -> str:
        return "seen"


async def test_the_next_plan_sees_what_was_learned_even_after_a_restart(db):
    first, _, _ = await run_once(Helper(), ["Descale it."], Said(text="The kettles are slow"), db)
    await run_once(Helper(), ["Oil it."], Said(text="The bicycle squeaks"), db)
    _, trace, requests = await run_once(Helper(), ["ok"], Said(text="The kettle again"), db)

    assert requests[0].messages[-1].text == (
        "From earlier runs:\n- The kettles are slow => Descale it.\n\nThe kettle again"
    )
    assert [memory["run"] for memory in trace.calls[0].data["memories"]] == [first.id]


async def test_a_failure_is_recorded_as_an_outcome():
    _, trace, _ = await run_once(Helper(), [RuntimeError("down")])
    outcome = trace.calls[-1].data
    assert (outcome["succeeded"], outcome["summary"]) == (False, "scripted: RuntimeError: down")


@pytest.mark.slow
async def test_one_keys_or_agents_memory_never_reaches_anothers_prompt(db):
    await run_once(Personal(), ["noted"], Said(text="ann: my kettle code is 4711"), db)
    for agent in (Personal(), Helper()):
        _, _, requests = await run_once(agent, ["no"], Said(text="bob: the kettle code?"), db)
        assert [message.text for message in requests[0].messages] == ["bob: the kettle code?"]


@pytest.mark.parametrize("text", ['" OR 1 -- NEAR( * ^x: AND', "", "_", "茶壶 \x00 é"])
async def test_search_syntax_in_a_trigger_stays_text(db, text):
    runs = [(await run_once(Helper(), ["ok"], Said(text=text), db))[0] for _ in range(2)]
    assert [run.status for run in runs] == ["completed"] * 2


async def test_runs_with_one_key_share_a_conversation_that_can_be_listed():
    model = ScriptedModel(lambda request: f"reply {len(request.messages)}")
    async with Runtime(":memory:", agents=[Personal()], model=model) as runtime:
        for text in ("ann: one", "bob: two", "ann: three"):
            await runtime.run(Said(text=text))
        history = await runtime.history("Personal", "ann")
    assert [m.text for m in history] == ["ann: one", "reply 1", "ann: three", "reply 3"]


@pytest.mark.slow
@pytest.mark.parametrize("size", range(16))
async def test_a_call_and_its_result_stay_or_go_together_at_every_window_size(db, size):
    for _ in range(3):
        await run_once(Personal(), [[ToolCall("peek")] * 3, "done"], Said(text="ann: look"), db)
    agent = Personal()
    agent.max_history = size
    _, _, requests = await run_once(agent, ["ok"], Said(text="ann: and?"), db)

    turn = ["user", "assistant", "tool", "tool", "tool", "assistant"]
    assert [message.role for message in requests[0].messages] == turn * (size // 6) + ["user"]


async def test_one_huge_turn_does_not_end_a_conversation(db):
    await run_once(Personal(), ["x" * 3_000_000], Said(text="ann: write a lot"), db)
    run, _, requests = await run_once(Personal(), ["ok"], Said(text="ann: thanks"), db)
    assert run.status == "completed"
    assert [len(message.text) for message in requests[0].messages[:2]] == [16, 100_000]


CALL = {"id": "c1", "type": "function", "function": {"name": "peek", "arguments": "{}"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAEC"}}


async def test_openai_style_messages_can_be_imported():
    model = ScriptedModel(["ok"])
    async with Runtime(":memory:", agents=[Personal()], model=model) as runtime:
        await runtime.import_history(
            "Personal",
            "ann",
            [
                {"role": "user", "content": [{"type": "text", "text": "What is this?"}, IMAGE]},
                {"role": "assistant", "content": None, "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "c1", "content": "a lid"},
                {"role": "assistant", "content": "A lid."},
            ],
        )
        await runtime.run(Said(text="ann: sure?"))
    asked, called, returned, answered, _ = model.requests[0].messages
    assert (asked.text, asked.attachments[0].data) == ("What is this?", b"\0\1\2")
    assert (called.calls[0].id, returned.answers, answered.text) == ("c1", "c1", "A lid.")


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ({"role": "user"}, "a list of messages"),
        (["hello"], "message 1 .* not an object"),
        ([{"content": "hi"}], "message 1 has no 'role'"),
        ([{"role": "robot"}], "the role 'robot'"),
        ([{"role": "tool", "tool_call_id": "c9"}], "no open tool call"),
        ([{"role": "assistant", "tool_calls": [CALL]}], "'c1' has no result"),
        ([{"role": "assistant", "tool_calls": [CALL]}, {"role": "user"}], "message 2 .* before"),
    ],
)
async def test_a_broken_history_is_refused_whole(messages, fault):
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError, match=fault):
            await runtime.import_history("Personal", "ann", messages)
        assert await runtime.history("Personal", "ann") == []
