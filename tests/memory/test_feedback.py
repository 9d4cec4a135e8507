"""Feedback on runs, and what an agent learns from it."""

import json
from typing import Literal

import pytest
from playwright.async_api import expect

from ampere import Agent, Blocked, Event, Lesson, Runtime, UsageError, UserMessage, tool
from ampere.testing import ScriptedModel
from tests.serving.support import served
from tests.support import browser
from tests.support.chat_app import Model, Shop
from tests.support.shop import Said, ampere, stored_bytes


class Routed(Event):
    desk: Literal["cards", "loans", "other"]


class Router(Agent[Said, Routed]):
    memory_mode = "shared"


class Asker(Agent[Said, str]):
    memory_mode = "shared"


async def held(runtime, agent="Asker", **whose):
    return {memory.lesson: memory.times for memory in await runtime.memory.entries(agent, **whose)}


def shown(request):
    return [message.text for message in request.messages]


@pytest.mark.contract
async def test_a_correction_replaces_the_lesson_and_says_where_it_came_from(db):
    async with Runtime(db, agents=[Asker()], model=(model := ScriptedModel(["Bergen"]))) as runtime:
        run = await runtime.run(Said(text="Norway's capital?"))
        await runtime.feedback(run.id, 0, comment="No.", expected="Oslo", by="ada")
        await runtime.run(Said(text="Norway's capital?"))
        assert (
            "=> Oslo" in shown(model.requests[1])[0] and "Bergen" not in shown(model.requests[1])[0]
        )
        await runtime.rebuild()
        (memory,) = await runtime.memory.entries("Asker")  # the second run cannot learn it again
        why = await runtime.memory.why(memory.id)
        trigger, verdict, _ = why.sources
        assert (trigger.event, verdict.event.by, len(why.corrects)) == (
            Said(text="Norway's capital?"),
            "ada",
            1,
        )
        assert [it.id for it in await runtime.runs(feedback="bad")] == [run.id]
        assert [it.feedback for it in await runtime.runs()] == [0, None]


@pytest.mark.parametrize(
    ("verdicts", "lessons"),
    [
        ([0], {"old": 1}),
        ([-1, 0], {"old": 1}),
        ([1], {"old": 2, "new": 2}),
        ([1, 1, True], {"old": 2, "new": 2}),
        ([0.5], {"old": 1, "new": 1}),
        ([1, 0], {"old": 1}),
        ([0, 1], {"old": 2, "new": 1}),
        ([0, 1, 1], {"old": 2, "new": 1}),
        (["a", "b"], {"old": 1, "b": 1}),
        (["a", "a"], {"old": 1, "a": 1}),
        (["a", 1], {"old": 2, "new": 1}),
        (["new"], {"old": 1, "new": 2}),
    ],
)
async def test_only_the_latest_feedback_counts(verdicts, lessons):
    async with Runtime(":memory:", agents=[Asker()], model=ScriptedModel(["new"])) as runtime:
        await runtime.memory.add("Asker", Lesson("kettle", "old"))
        run = await runtime.run(Said(text="kettle"))
        for it in verdicts:
            await (
                runtime.feedback(run.id, 0, expected=it)
                if isinstance(it, str)
                else runtime.feedback(run.id, it)
            )
        assert await held(runtime) == lessons


@pytest.mark.parametrize(
    ("verdicts", "lessons"),
    [
        ([("a", "Oslo"), ("b", "Oslo"), ("a", 0)], ["Oslo"]),
        ([("a", "Oslo"), ("b", "Oslo"), ("a", 0), ("b", 0)], []),
        ([("a", 0), ("b", 1), ("b", 1)], []),
        ([("a", 0), ("b", 0), ("a", None)], []),
    ],
)
async def test_feedback_on_one_run_does_not_undo_that_on_another(verdicts, lessons):
    class Sharer(Agent[UserMessage, str]):
        async def learn(self, ctx, outcome):
            return [Lesson("capital", outcome.output, scope="agent")]

    async with Runtime(":memory:", agents=[Sharer()], model=ScriptedModel(["Bergen"])) as runtime:
        runs = {key: await runtime.run(UserMessage(thread=key, text="capital")) for key in "ab"}
        for key, it in verdicts:
            given = (0, "", it) if isinstance(it, str) else (it,)
            await (runtime.forget(key) if it is None else runtime.feedback(runs[key].id, *given))
        assert [*await held(runtime, "Sharer")] == lessons


@pytest.mark.parametrize("expected", [{"dsk": "cards"}, {"desk": "card"}, "card"])
async def test_an_answer_that_the_agent_cannot_give_is_not_learned(expected):
    model = ScriptedModel([Routed(desk="other")])
    async with Runtime(":memory:", agents=[Router()], model=model) as runtime:
        with pytest.raises(UsageError, match="Router cannot give that answer"):
            await runtime.feedback((await runtime.run(Said(text="hi"))).id, 0, expected=expected)


async def test_a_retry_clears_the_score_of_the_failure():
    model = ScriptedModel(lambda _: "Oslo" if model.requests[1:] else ValueError("broken"))
    async with Runtime(":memory:", agents=[Asker()], model=model) as runtime:
        await runtime.feedback((run := await runtime.run(Said(text="capital"))).id, 0)
        assert (await runtime.retry(run.id)).output == "Oslo"
        assert (await runtime.get(run.id)).feedback is None


@pytest.mark.parametrize("text", ["hello", "fail"])
async def test_it_stays_in_its_runs_scope_and_is_erased_with_its_key(db, text):
    agent = type("Shop", (Shop,), {"tenant": lambda self, trigger: "acme"})()
    async with Runtime(db, agents=[agent], model=Model()) as runtime:
        run = await runtime.run(UserMessage(thread="ada", text=text))
        await runtime.feedback(run.id, 0, "Ada's view", "Ada's answer")
        assert "Ada's answer" in await held(runtime, "Shop", key="ada", tenant="acme")
        assert (
            await held(runtime, "Shop", tenant="acme")
            == await held(runtime, "Shop", key="ada")
            == {}
        )
        await runtime.forget("ada", tenant="acme")
        assert await runtime.runs(feedback="any") == []
        with pytest.raises(UsageError, match="erased"):
            await runtime.feedback(run.id, 1)
    assert b"Ada" not in stored_bytes(db)


async def refuse(self, ctx):
    raise Blocked("no")


@pytest.mark.parametrize("members", [{"memory_mode": "off"}, {"check_input": refuse}])
async def test_a_run_that_remembers_nothing_learns_nothing_from_it(members):
    agent = type("Asker", (Asker,), members)()
    async with Runtime(":memory:", agents=[agent], model=ScriptedModel(["x"])) as runtime:
        await runtime.feedback((await runtime.run(Said(text="hi"))).id, 0, expected="y")
        assert await held(runtime) == {}


@pytest.mark.parametrize(
    ("text", "given", "error"),
    [
        ("hi", (5,), "a score is"),
        ("hi", (float("nan"),), "a score is"),
        ("hi", (0, "x" * 20_001), "up to 20,000"),
        ("hi", (0, "", " "), "blank"),
        ("hi", (0, "", Said(text="")), "never gives a Said"),
        ("refund", (1,), "has not ended"),
    ],
)
async def test_wrong_feedback_is_refused(text, given, error):
    async with Runtime(":memory:", agents=[Shop()], model=Model()) as runtime:
        run = await runtime.run(UserMessage(thread="t", text=text))
        with pytest.raises(UsageError, match=error):
            await runtime.feedback(run.id, *given)


async def test_examples_come_as_exchanges_and_those_that_are_outvoted_are_left_out():
    model = ScriptedModel([Routed(desk="other")])
    async with Runtime(":memory:", agents=[Router()], model=model) as runtime:
        for text, desk in [
            ("a", "loans"),
            ("b", "cards"),
            ("c", '{"desk":"cards"}'),
            ("d", "cards"),
        ]:
            await runtime.memory.add("Router", Lesson(f"lost card {text * 4}", desk))
        await runtime.memory.add("Router", Lesson("lost card eeee", "Ask if it was stolen."))
        run = await runtime.run(Said(text="lost card"))
        await runtime.replay(run.id)
    *examples, request = shown(model.requests[0])
    assert examples[1::2] == ['{"desk": "cards"}'] * 3 and "aaaa" not in str(examples)
    assert request == "From earlier runs:\n- lost card eeee => Ask if it was stolen.\n\nlost card"


async def test_one_correction_outweighs_what_the_agent_has_only_guessed():
    model = ScriptedModel([Routed(desk="other")])
    async with Runtime(":memory:", agents=[Router()], model=model) as runtime:
        runs = [
            await runtime.run(Said(text=f"lost card {word}")) for word in ("aaaa", "bbbb", "cccc")
        ]
        await runtime.feedback(runs[1].id, 0, expected=Routed(desk="cards"))
        await runtime.run(Said(text="lost card"))
    assert shown(model.requests[-1])[-2] == '{"desk": "cards"}'


@pytest.mark.parametrize("members", [{"key": lambda self, it: "k"}, {"tools": [tool(lambda: 1)]}])
async def test_in_a_conversation_or_with_tools_an_example_stays_a_note(members):
    for function in members.get("tools", ()):
        function.__name__ = "one"
    model = ScriptedModel([Routed(desk="other")])
    async with Runtime(
        ":memory:", agents=[type("Router", (Router,), members)()], model=model
    ) as runtime:
        await runtime.memory.add("Router", Lesson("lost card", "cards"))
        await runtime.run(Said(text="lost card"))
    assert shown(model.requests[0]) == ["From earlier runs:\n- lost card => cards\n\nlost card"]


@pytest.mark.parametrize("mode", [None, "shared"])
async def test_a_chats_caller_judges_only_their_own_reply(mode):
    async with served(type("Shop", (Shop,), {"memory_mode": mode})()) as it:
        body = {"reply": (await it.ag_ui("hi"))[1]["messageId"], "score": 0, "expected": "Hello."}
        statuses = [
            (await it.post("agents/Shop/feedback", body, who)).status_code for who in ("bob", "ada")
        ]
        assert statuses == [404, 403 if mode else 200]
        assert await held(it.runtime, "Shop", key="ada/t") == ({} if mode else {"Hello.": 1})


@pytest.mark.slow
async def test_it_is_given_from_the_command_line(db):
    async with Runtime(
        db, agents=[Router()], model=ScriptedModel([Routed(desk="other")])
    ) as runtime:
        run = await runtime.run(Said(text="lost card"))
        ampere("feedback", run.id[:6], "bad", "--expected", '{"desk": "cards"}', cwd=db.parent)
        assert await held(runtime, "Router") == {'{"desk":"cards"}': 1}
    assert (
        json.loads(ampere("runs", "--feedback", "bad", "--json", cwd=db.parent).stdout)["feedback"]
        == 0
    )


@pytest.mark.slow
async def test_it_is_given_on_the_chat_page_and_changed_on_the_runs_page(page):
    async with browser.served(Shop(), model=Model()) as (runtime, url):
        await page.goto(url)
        await page.get_by_label("Message", exact=True).fill("hi")
        await page.keyboard.press("Enter")
        await page.get_by_role("button", name="Good").click()
        await expect(page.get_by_role("button", name="Good", pressed=True)).to_be_visible()
        await page.get_by_role("link", name="Trace").click()
        await expect(
            page.locator("header").get_by_role("button", name="Good", pressed=True)
        ).to_be_visible()
        await page.get_by_role("button", name="Bad").click()
        await page.get_by_label("The right answer").fill("Hello.")
        await page.get_by_role("button", name="Send").click()
        await expect(page.get_by_role("button", name="Bad", pressed=True)).to_be_visible()
        await page.goto(f"{url}#/runs?feedback=bad")
        await expect(page.locator("tbody tr")).to_contain_text("feedback 0")
        assert [it.lesson for it in await runtime.memory.search("hi")] == ["Hello."]
