"""One run's text reaches another only on purpose, and what is retracted can go for good."""

import pytest

from ampere import Agent, Lesson, ModelError, Runtime, UsageError, run_sync, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.browser import served
from tests.support.shop import Said, ampere, run_once


def desk(**attributes):
    class Desk(Agent[Said, str]):
        pass

    return type("Desk", (Desk,), attributes)()


def model_failing_on(word):
    return ScriptedModel(
        lambda r: ModelError("no") if r.messages[-1].text.endswith(word) else "Sent."
    )


@pytest.mark.parametrize(
    ("attributes", "is_shared", "warnings"),
    [
        ({}, True, 1),
        ({"memory_mode": "shared"}, True, 0),
        ({"memory_mode": "off"}, False, 0),
        ({"key": lambda self, trigger: trigger.text}, False, 0),
    ],
)
def test_sharing_without_saying_so_is_warned_of_once(attributes, is_shared, warnings, db, caplog):
    model = ScriptedModel(["Sent."])
    for name in "Ada", "Bob", "Cy":
        run_sync(desk(**attributes), Said(text=f"A kettle for {name}"), db=db, model=model)
    assert ("Ada" in model.requests[1].messages[-1].text) == is_shared
    assert len(caplog.messages) == warnings
    assert all(word in text for text in caplog.messages for word in ("key", '"off"', '"shared"'))


async def test_what_its_owner_taught_an_agent_is_no_cause_for_a_warning(caplog):
    async with Runtime(":memory:", agents=[desk()], model=(model := ScriptedModel(["OK"]))) as it:
        await it.memory.add("Desk", Lesson("a kettle", "Descale it."))
        await it.run(Said(text="My kettle"))
    assert "Descale" in model.requests[0].messages[0].text and caplog.messages == []


@pytest.mark.contract
async def test_with_memory_off_nothing_is_stored_or_recalled_and_the_conversation_stays():
    agent, model = desk(memory_mode="off", key=lambda *_: "ada"), model_failing_on("broken")
    async with Runtime(":memory:", agents=[agent], model=model) as runtime:
        taught = await runtime.memory.add("Desk", Lesson("a kettle", "Descale it."))
        texts = "My kettle", "The kettle is broken", "A kettle again"
        runs = [await runtime.run(Said(text=text)) for text in texts]
        assert [memory.id for memory in await runtime.memory.search("kettle")] == [taught]
        assert [(await runtime.replay(run.id)).whole for run in runs] == [True] * 3
    assert [m.text for m in model.requests[-1].messages] == ["My kettle", "Sent.", "A kettle again"]


async def test_an_agent_may_still_have_a_memory_mode_of_its_own(caplog):
    @tool
    def memory_mode(self) -> str:
        return "eco"

    _, trace, _ = await run_once(desk(memory_mode=memory_mode), [ToolCall("memory_mode"), "OK"])
    assert (trace.tool_calls[0].result, caplog.messages) == ("eco", [])
    run, *_ = await run_once(desk(memory_mode="buffer"), ["OK"])
    assert run.output == "OK" and "is ignored" in caplog.text


async def teach_twins(runtime):
    lessons = [Lesson(situation, "Hit it.") for situation in ("a kettle", "a lamp", "a clock")]
    twins = [await runtime.memory.add("Desk", lesson) for lesson in lessons]
    await runtime.memory.add("Desk", Lesson("a vase", "Glue it."))
    await runtime.memory.add("Desk", lessons[0], key="ada")
    return twins


async def lessons_left(runtime):
    return [
        m.lesson for key in (None, "ada") for m in await runtime.memory.entries("Desk", key=key)
    ]


@pytest.mark.contract
async def test_a_retraction_names_its_twins_or_takes_them_along_and_a_blank_correction_is_refused():
    async with Runtime(":memory:") as runtime:
        first, second, third = await teach_twins(runtime)
        with pytest.raises(UsageError, match="blank"):
            await runtime.memory.correct(first, " \n")
        assert await runtime.memory.retract(first) == [second, third]
        assert (await runtime.memory.why(second)).twins == [third]
        await runtime.memory.retract(second, twins=True)
        assert await lessons_left(runtime) == ["Glue it.", "Hit it."]


@pytest.mark.slow
async def test_the_command_offers_to_retract_the_twins(db):
    async with Runtime(db) as runtime:
        first, *_ = await teach_twins(runtime)
        offer = ampere("knowledge", "retract", first, cwd=db.parent).stdout.splitlines()[-1]
        assert "with 1 twin." in ampere(*offer.split()[1:], cwd=db.parent).stdout
        assert await lessons_left(runtime) == ["Glue it.", "Hit it."]


@pytest.mark.slow
async def test_the_page_offers_to_retract_the_twins(page):
    async with served() as (runtime, url):
        first, *_ = await teach_twins(runtime)
        await page.goto(f"{url}#/memory/{first}")
        await page.get_by_role("button", name="Retract").click()
        await page.get_by_label("Also retract the 2 other entries").check()
        async with page.expect_response("**/retract"):
            await page.get_by_role("dialog").get_by_role("button", name="Retract").click()
        assert await lessons_left(runtime) == ["Glue it.", "Hit it."]
