import asyncio

import pytest

from ampere import Question, Run, Runtime, Text, ToolUse, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import A17, LOOK_UP, YES, Clerk

pytestmark = pytest.mark.contract


class Careful(Clerk):
    @tool(approval=True)
    def act(self) -> str:
        return "acted"


def summary(items):
    """The items with their text run together."""
    kinds = [
        (type(item), getattr(item, "status", None)) for item in items if not isinstance(item, Text)
    ]
    return kinds, "".join(item.text for item in items if isinstance(item, Text))


WITH_TOOL = (
    [(Run, "running"), (ToolUse, "unfinished"), (ToolUse, "ok"), (Run, "completed")],
    YES.model_dump_json(),
)


async def test_a_stream_gives_the_run_its_tools_and_text_and_the_same_when_attached_later():
    async with Runtime(
        ":memory:", agents=[Clerk()], model=ScriptedModel([LOOK_UP, YES])
    ) as runtime:
        live = [item async for item in runtime.stream(A17, id="1")]
        again = [item async for item in runtime.stream(live[0].id)]
        repeated = [item async for item in runtime.stream(A17, id="1")]
    assert summary(live) == summary(again) == summary(repeated) == WITH_TOOL
    assert sum(isinstance(item, Text) for item in live) > 1


async def test_a_reader_that_leaves_cancels_nothing_and_another_process_can_attach(db):
    go_on = asyncio.Event()

    async def reply(request):
        await go_on.wait()
        return [LOOK_UP, YES][request.step - 1]

    async with (
        Runtime(db, agents=[Clerk()], model=ScriptedModel(reply)) as runtime,
        Runtime(db) as elsewhere,
    ):
        stream = runtime.stream(A17)
        run = await anext(stream)
        await stream.aclose()
        items = []
        async for item in elsewhere.stream(run.id):
            go_on.set()
            items.append(item)
    assert summary(items) == WITH_TOOL


async def test_a_stream_ends_at_a_question_unless_the_reader_answers_it():
    async with Runtime(
        ":memory:", agents=[Careful()], model=ScriptedModel([ToolCall("act"), YES])
    ) as runtime:
        *_, question, run = [item async for item in runtime.stream(A17)]
        assert (run.status, run.questions) == ("waiting", [question])
        async for item in runtime.stream(run.id):
            if isinstance(item, Question):
                await runtime.answer(item.id, True)
        assert item.output == YES
        assert [item async for item in runtime.stream(run.id) if isinstance(item, Question)] == []


async def test_a_reader_that_falls_far_behind_misses_nothing():
    clerk = Clerk()
    clerk.max_steps = 400
    async with Runtime(
        ":memory:", agents=[clerk], model=ScriptedModel([LOOK_UP] * 300 + [YES])
    ) as runtime:
        items = []
        async for item in runtime.stream(A17):
            items.append(item)
            if len(items) == 1:
                await runtime.idle()
    kinds, text = summary(items)
    assert (kinds.count((ToolUse, "ok")), text) == (300, YES.model_dump_json())
