"""Evaluating a change on recorded runs."""

import asyncio
import json
from functools import partial

import pytest

from ampere import (
    Agent,
    Attachment,
    Lesson,
    ModelError,
    Plan,
    Runtime,
    Summarize,
    UsageError,
    UserMessage,
)
from ampere.config import Budget, Config, ModelInfo
from ampere.evals import Case, Judge, evaluate
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.chat_app import Model, Shop, delegating
from tests.support.shop import Clerk, RefundDecided, RefundRequested, Said, until

PRICED = Config(models={"scripted": ModelInfo(input_price=1e6, output_price=0)})


class Asker(Agent[Said, str]):
    memory_mode = "shared"


def said(text, thread="t"):
    return UserMessage(thread=thread, text=text)


async def recorded(db, events, agents=None, model=None, **options):
    """Every question is answered with yes. The cases are read with no agent at hand."""
    async with Runtime(db, agents=agents or [Shop()], model=model or Model(), **options) as runtime:
        for event in events:
            for question in (await runtime.run(event)).questions:
                await runtime.wait(
                    await runtime.answer(question.id, question.tool is not None or "red")
                )
            await runtime.idle()
    async with Runtime(db) as runtime:
        return await Case.from_log(runtime, agent=agents and agents[0].name)


def quiz(count):
    return [Case(Said(text=str(number)), "yes") for number in range(count)]


def right_below(limit, **options):
    return ScriptedModel(
        lambda r: "Yes." if int(r.messages[-1].text.split()[-1]) < limit else "No.", **options
    )


@pytest.mark.contract
async def test_unchanged_code_is_sent_the_very_prompts_and_touches_nothing(db):
    async with Runtime(db) as runtime:
        await runtime.memory.add("Shop", Lesson("hello again", "be warm"))
    texts = "hello", "look refund", "colour", "break", "again"
    cases = await recorded(db, map(said, texts), model=(before := Model()))
    async with Runtime(db) as runtime:
        await runtime.memory.retract((await runtime.memory.search("warm"))[0].id)
        head = len([_ async for _ in runtime.events()])
        report = await evaluate(agent := Shop(), cases, model=(after := Model()))
        assert len([_ async for _ in runtime.events()]) == head
    sent = [
        sorted(repr((r.instructions, r.messages)) for r in it.requests) for it in (before, after)
    ]
    assert sent[0] == sent[1] and "be warm" in str(sent[1])
    assert report and agent.paid == [] and {case.change for case in report.cases} == {"same"}


@pytest.mark.parametrize("members", [{}, {"compaction": Summarize()}, {"max_history": 4}])
async def test_a_long_conversation_is_sent_as_it_was_compacted(db, members):
    def answer(request):
        is_sought = request.tools and request.messages[-1].text.endswith("?")
        return ToolCall("reread_history", {"query": "w2"}) if is_sought else "word " * 150

    agent = type("Chat", (Shop,), members)()
    config = Config(models={"scripted": ModelInfo(context_tokens=3000)})
    events = [*(said(f"w{number} " * 200) for number in range(14)), said("w2?")]
    before, after = ScriptedModel(answer), ScriptedModel(answer)
    cases = await recorded(db, events, [agent], before, config=config)
    await evaluate(agent, cases, model=after, config=config, at_once=1)
    sent = [
        [([m.text for m in r.messages], r.tools) for r in it.requests] for it in (before, after)
    ]
    assert sent[0] == sent[1] and len(sent[0][-1][0]) < 28


async def test_an_agent_that_was_asked_twice_alike_has_the_history_of_each_time(db):
    class Front(Agent[UserMessage, str]):
        async def plan(self, ctx, observation):
            return Plan(" ".join([await ctx.ask_agent(Said(text="more")) for _ in "ab"]))

    agents, model = [Front(), Asker()], ScriptedModel(lambda request: str(len(request.messages)))
    report = await evaluate(agents, await recorded(db, [said("hi")], agents, model), model=model)
    assert report.cases[0].output == "1 3"


async def test_a_new_call_runs_only_if_it_is_read_only_and_any_other_is_reported(db):
    calls = [ToolCall("look_up", {"order": "A17"}), *[ToolCall("refund", '{ "dollars":80 }')] * 2]
    calls += [ToolCall("refund", {"dollars": 81}), ToolCall("pick_colour")]
    model = ScriptedModel([*calls, "ok"])
    report = await evaluate(agent := Shop(), await recorded(db, [said("refund")]), model=model)
    results = [m.text[:14] for m in model.requests[-1].messages if m.role == "tool"]
    assert results == ["a kettle", "paid 80", "Error: It was ", "Error: It was ", "none"]
    assert [call.split()[0] for call in report.cases[0].not_run] == [
        "refund",
        "refund",
        "question:",
    ]
    assert agent.paid == []


async def test_steps_the_time_files_and_asked_agents_are_as_recorded_and_nobody_is_woken(db):
    class Sender(Agent[UserMessage, Said]):
        to = "ada"

        async def plan(self, ctx, observation):
            await ctx.step(partial(sent.append, self.to))
            size, echo = (
                len(ctx.trigger.attachments[0].data),
                await ctx.ask_agent(RefundRequested(order="A17")),
            )
            return Plan(Said(text=f"{await ctx.now()} {size} {echo}"))

    class Back(Agent[RefundRequested, str]):
        paid, refund = [], Shop.refund

    def back(request):
        heard.append(request.agent)
        return (
            ToolCall("refund", {"dollars": 5})
            if request.step == 1 and request.agent == "Back"
            else "ok"
        )

    sent, heard, agents = [], [], [Sender(), Back(), Asker()]
    event = UserMessage(thread="t", text="hi", attachments=[Attachment(b"abc", "text/plain")])
    cases = await recorded(db, [event], agents, ScriptedModel(back), clock=ManualClock())
    heard.clear()
    (case,) = (await evaluate(agents, cases, model=ScriptedModel(back))).cases
    assert (case.output, set(heard)) == ({"text": "2030-01-01 00:00:00+00:00 3 ok"}, {"Back"})
    agents[0].to = "bob"
    (case,) = (await evaluate(agents, cases, model=ScriptedModel(back))).cases
    assert (case.change, case.not_run, sent, Back.paid) == ("worse", ["append {}"], ["ada"], [5])


async def test_an_agent_as_a_tool_is_asked_anew_but_has_no_effect():
    front, back, model = delegating()
    (case,) = (await evaluate([front, back], [Case(said("hi"))], model=model)).cases
    assert (case.not_run, back.paid, case.scores["steps"]) == (['refund {"dollars": 80}'], [], 4)


@pytest.mark.parametrize(
    ("right", "verdict"),
    [(20, "no change"), (18, "within noise"), (8, "worse"), (0, "worse"), (32, "better")],
)
async def test_the_verdict_tells_a_real_difference_from_noise(right, verdict):
    baseline = await evaluate(Asker(), quiz(40), model=right_below(20))
    report = await evaluate(Asker(), quiz(40), model=right_below(right), against=baseline)
    score = report.scores["equals"]
    assert (score.mean, score.baseline, score.verdict) == (right / 40, 0.5, verdict)
    assert bool(report) == (verdict != "worse")
    assert sum(case.change != "same" for case in report.cases) == abs(right - 20)
    if right == 8:  # by hand: a mean of -0.3, a standard error of 0.0734, and t = 2.023
        assert score.interval == pytest.approx((-0.4484, -0.1516), abs=1e-4)


async def test_feedback_chooses_cases_and_says_what_they_expect(db):
    async with Runtime(
        db, agents=[Asker()], model=right_below(1), clock=(clock := ManualClock())
    ) as runtime:
        runs = []
        for number in range(4):
            runs.append(await runtime.run(Said(text=str(number))))
            clock.advance(60)
        await runtime.feedback(runs[0].id, 1)
        await runtime.feedback(runs[1].id, 0, expected="yes")
        await runtime.feedback(runs[2].id, 0)

        async def expected(**filters):
            return [case.expected for case in await Case.from_log(runtime, **filters)]

        assert await expected() == ["Yes.", "yes", None, None]
        assert (
            await expected(feedback="bad")
            == await expected(since=runs[1].started, until=runs[3].started)
            == ["yes", None]
        )
        assert await expected(status="failed") == await expected(agent="Other") == []
        cases = await Case.from_log(runtime)
    score = (await evaluate(Asker(), cases, model=ScriptedModel(["yes"]))).scores["equals"]
    assert (score.cases, score.baseline, score.mean, score.verdict) == (2, 0.5, 1, "within noise")


async def test_each_kind_of_score():
    replies = [
        ToolCall("look_up", {"order": "A17"}),
        RefundDecided(approved=True, reason="It broke"),
    ]
    case = Case(
        RefundRequested(order="A17"), {"approved": "yes"}, contains=["BROKE", "x"], tools="look_up"
    )
    scores = {
        "max_calls": 1,
        "own": lambda output, trace, case: len(output.reason + case.input.order),
    }
    report = await evaluate(
        Clerk(), [case], scores, model=ScriptedModel(replies, tokens=(2, 0)), config=PRICED
    )
    assert report.cases[0].scores == {
        "completed": 1,
        "equals": 1,
        "contains": 0.5,
        "tools": 1,
        "max_calls": 0,
        "own": 11,
        "cost": 4,
        "steps": 2,
    }
    assert report.dollars == 4
    assert (await evaluate(Asker(), quiz(4), model=right_below(3), minimum=0.8)).faults == [
        "equals is below 0.8"
    ]


async def test_a_scorer_that_raises_fails_its_case_and_the_others_are_scored():
    scores = {"inverse": lambda output, trace, case: 1 / int(case.input.text)}
    report = await evaluate(Asker(), quiz(3), scores, model=right_below(3))
    assert [case.scores["inverse"] for case in report.cases] == [0, 1, 0.5]
    assert [bool(case.error) for case in report.cases] == [True, False, False]
    assert "1 of 3 cases could not be scored: inverse: ZeroDivisionError" in report.faults[0]


async def test_a_baseline_that_cannot_be_scored_makes_the_variant_no_better(db):
    cases = await recorded(db, [it.input for it in quiz(4)], [Asker()], ScriptedModel(["nine"]))
    scores = {"number": lambda output, trace: int(output)}
    score = (await evaluate(Asker(), cases, scores, model=ScriptedModel(["2"]))).scores["number"]
    assert (score.mean, score.baseline, score.verdict) == (2, None, None)


async def test_cases_are_paired_by_their_input_when_rows_have_moved():
    baseline = await evaluate(Asker(), quiz(6), model=right_below(6))
    report = await evaluate(Asker(), quiz(12)[::-1], model=right_below(6), against=baseline)
    assert (report.scores["equals"].cases, report.scores["equals"].verdict) == (6, "no change")


async def test_an_agent_that_completes_nothing_does_not_pass():
    agent = type("Asker", (Asker,), {"budgets": [Budget(calls=1, per="run")]})()
    report = await evaluate(agent, quiz(2), model=ScriptedModel([ToolCall("look")]))
    assert report.faults[0].startswith("no run completed") and report.cases[0].was_tried


async def test_feedback_that_does_not_fit_the_agent_is_reported(db):
    (case,) = await recorded(db, [Said(text="0")], [Asker()], right_below(1))
    async with Runtime(db) as runtime:
        await runtime.feedback(case.id, 0, expected={"desk": "cards"})
        cases = await Case.from_log(runtime)
    assert "does not fit" in (await evaluate(Asker(), cases, model=right_below(1))).faults[0]


async def test_by_default_the_agents_own_model_judges_and_a_new_rubric_is_judged_anew(tmp_path):
    def verdict(request):
        return json.dumps({"reason": "", "meets_rubric": "Lenient" in request.instructions})

    agent = type("Asker", (Asker,), {"model": ScriptedModel(verdict)})()
    options = {"folder": tmp_path, "at_once": 1, "model": right_below(9)}
    budget = Budget(calls=4, per="ever")
    first = await evaluate(agent, quiz(3), {"j": Judge("Lenient")}, budget=budget, **options)
    second = await evaluate(agent, quiz(3), {"j": Judge("Strict")}, **options)
    assert (first.name, first.scores["j"].mean, second.scores["j"].mean) == (second.name, 1, 0)


async def test_a_judge_scores_both_sides_with_its_own_model_and_the_same_answer_once(db):
    def verdict(request):
        return (
            f'{{"reason": "", "meets_rubric": {str("Yes." in request.messages[0].text).lower()}}}'
        )

    agent = type("Asker", (Asker,), {"memory_mode": "off", "model": right_below(1)})()
    cases, judge = await recorded(db, [it.input for it in quiz(3)], [agent]), ScriptedModel(verdict)
    report = await evaluate(
        agent, cases, {"agrees": Judge("It agrees.", judge)}, model=right_below(2)
    )
    assert [case.change for case in report.cases] == ["same", "better", "same"]
    assert len(judge.requests) == 4 and judge.requests[0].instructions.endswith("It agrees.")


async def test_cases_run_at_once_within_the_limit_and_go_on_after_an_interruption(tmp_path):
    async def stalls(request):
        if int(request.messages[-1].text) >= 4:
            await asyncio.Future()
        return "yes"

    first, done, options = ScriptedModel(stalls), [], {"folder": tmp_path, "at_once": 3}
    task = asyncio.create_task(
        evaluate(Asker(), quiz(10), model=first, on_result=done.append, **options)
    )
    await until(lambda: len(first.requests) == 7)
    task.cancel()
    await asyncio.wait([task])
    report = await evaluate(Asker(), quiz(10), model=(second := right_below(0)), **options)
    assert (len(done), len(second.requests), report.scores["equals"].mean) == (4, 6, 0.4)
    again = await evaluate(Asker(), quiz(10), model=right_below(0), **options)
    assert again.name != report.name and again.scores["equals"].mean == 0


@pytest.mark.parametrize("stop", ["budget", "outage"])
async def test_cases_that_a_budget_or_an_outage_stopped_are_no_regression_and_go_on(stop, tmp_path):
    def answer(request):
        is_down = stop == "outage" and len(model.requests) > 2 and not is_later
        return ModelError("down", code="unavailable", retry_after=0) if is_down else "yes"

    model, is_later, options = ScriptedModel(answer), False, {"folder": tmp_path, "at_once": 1}
    budget = Budget(calls=2, per="ever") if stop == "budget" else None
    report = await evaluate(Asker(), quiz(5), model=model, budget=budget, **options)
    assert (
        report.faults[0].startswith("3 of 5 cases were not tried")
        and report.scores["equals"].mean == 1
    )
    is_later, model.requests = True, []
    assert await evaluate(Asker(), quiz(5), model=model, **options) and len(model.requests) == 3


async def test_an_interrupted_evaluation_of_another_instruction_is_not_gone_on_with(tmp_path):
    options = {"folder": tmp_path, "model": right_below(9), "budget": Budget(calls=1, per="ever")}
    changes = [{"__doc__": text} for text in ("Be brief.", "Be kind.")]
    changes += [{"settings": {"temperature": heat}} for heat in (0, 1)]
    agents = [type("Asker", (Asker,), change)() for change in changes]
    assert len({(await evaluate(agent, quiz(2), **options)).name for agent in agents}) == 4


@pytest.mark.parametrize(
    ("cases", "scores", "error"),
    [
        ([], {}, "no cases"),
        ([Case(said("hi"))], {}, "must be for one of the agents"),
        ([Case(Said(text=""), id="a")] * 2, {}, "a is there twice"),
        ([Case(Said(text=""), {"x": 1})], {}, "has no fields"),
        (quiz(1), {"speed": True}, "no score 'speed'"),
    ],
)
async def test_a_mistake_is_refused_before_anything_runs(cases, scores, error):
    with pytest.raises(UsageError, match=error):
        await evaluate(Asker(), cases, scores, model=(model := ScriptedModel(["x"])))
    assert model.requests == []


async def test_the_failed_call_of_a_retried_run_is_no_step_of_the_baseline(db):
    async with Runtime(db, agents=[Asker()], model=ScriptedModel([ModelError("down")])) as runtime:
        failed = await runtime.run(Said(text="Well?"))
    async with Runtime(db, agents=[Asker()], model=ScriptedModel(lambda _: "yes")) as runtime:
        await runtime.retry(failed.id)
        cases = await Case.from_log(runtime)
    steps = (await evaluate(Asker(), cases, model=ScriptedModel(["yes"]))).scores["steps"]
    assert (steps.baseline, steps.mean) == (1, 1)


async def test_a_dollar_budget_on_a_model_with_no_price_tries_no_case(provider):
    budget = Budget(dollars=1, per="ever")
    report = await evaluate(Asker(), quiz(2), model="openai/ours", budget=budget)
    (fault,) = report.faults
    assert fault.startswith("2 of 2 cases were not tried") and "no known price: give it" in fault
