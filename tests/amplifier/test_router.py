"""The cognitive router, and the schedule that models are used on."""

import asyncio
import json

import pytest

from ampere import ModelError
from ampere.testing import ScriptedModel
from tests.amplifier.helpers import (
    GOOD,
    LOOPBACK,
    NONSENSE,
    PROSE,
    gathered,
    opened,
    saying,
    thoughts,
)
from tests.support.shop import ampere, until

EASY = "Why do glaciers move?"
HARD = "What is this? And that? And the other? " + "word " * 200 + "``` then"


async def routes(amplifier, question, times=1):
    answers = [await gathered(amplifier.ask(question)) for _ in range(times)]
    return [answer.metadata["route"] for (answer,) in answers]


def cloud(*texts):
    return saying(texts or [GOOD], name="cloud")


@pytest.mark.slow
async def test_a_question_answered_well_becomes_a_reflex_and_is_checked_again_later(tmp_path):
    async with opened(tmp_path, model := saying([GOOD])) as amplifier:
        assert await routes(amplifier, EASY, 5) == ["local"] * 4 + ["reflex"]
    async with opened(tmp_path, model) as amplifier:
        (answer,) = await gathered(amplifier.ask("why do  GLACIERS move?"))
        assert (answer.content, len(model.requests)) == (GOOD, 4)
        assert await routes(amplifier, EASY, 50) == ["reflex"] * 48 + ["local", "reflex"]


async def test_a_poor_answer_and_a_free_thought_never_become_reflexes(tmp_path):
    async with opened(tmp_path, saying([NONSENSE] * 8 + [GOOD] * 8)) as amplifier:
        assert set(await routes(amplifier, EASY, 8)) == {"local"}
        assert {entry.metadata["route"] for entry in await thoughts(amplifier, 8)} == {"local"}


async def test_confidence_chooses_between_the_local_model_and_the_cloud(tmp_path):
    async with opened(tmp_path, local := saying([GOOD]), cloud_model=cloud()) as amplifier:
        assert await routes(amplifier, EASY) + await routes(amplifier, HARD) == ["local", "cloud"]
        states = (await amplifier.routing())["hour"]["states"]
    assert states == {"known-unknown": 1, "unknown-unknown": 1} and len(local.requests) == 1


async def test_a_poor_thinker_is_escalated_then_passed_over_and_later_tried_again(tmp_path):
    async with opened(tmp_path, local := saying([NONSENSE]), cloud_model=cloud()) as amplifier:
        found = await thoughts(amplifier, 12)
        report = (await amplifier.routing())["day"]
    assert {entry.content for entry in found} == {GOOD}
    assert len(local.requests) == report["escalated"] == 6
    assert report["states"] == {"known-unknown": 5, "unknown-unknown": 7}


async def test_a_poor_answer_stands_when_the_cloud_is_down(tmp_path):
    async with opened(tmp_path, saying([NONSENSE]), cloud_model=cloud(ModelError("down"))) as it:
        assert await routes(it, EASY) + await routes(it, HARD) == ["local", "local"]


@pytest.mark.slow
async def test_calibration_compares_confidence_with_success(tmp_path):
    async with opened(tmp_path, saying([GOOD])) as amplifier:
        await thoughts(amplifier, 9)
        assert (await amplifier.routing())["calibration_error"] is None
        await thoughts(amplifier, 1)
        routed = amplifier.runtime.events("amplifier.Routed")
        doubts = [1 - record.event.confidence async for record in routed]
    report = json.loads(ampere("amplifier", "routing", cwd=tmp_path).stdout)
    assert report["calibration_error"] == round(sum(doubts) / 10, 3)
    assert report["hour"]["accuracy"] == 1


@pytest.mark.slow
async def test_a_spent_cloud_budget_hands_over_to_the_local_model_across_restarts(
    tmp_path, provider
):
    provider.replies += [NONSENSE] * 100
    options = {"cloud_model": LOOPBACK, "cloud_budget": 0.0005}
    async with opened(tmp_path, saying([NONSENSE]), **options) as amplifier:
        found = await routes(amplifier, HARD, 30)
        dollars = (await amplifier.routing())["day"]["dollars"]
    assert (found[0], found[-1]) == ("cloud", "local") and 0 < dollars <= 0.0005
    async with opened(tmp_path, saying([NONSENSE]), **options) as amplifier:
        assert await routes(amplifier, HARD) == ["local"]


async def test_a_budget_of_nothing_never_calls_the_cloud(tmp_path):
    async with opened(
        tmp_path, saying([NONSENSE]), cloud_model=(far := cloud()), cloud_budget=0
    ) as it:
        assert await routes(it, HARD) == ["local"] and far.requests == []


async def test_a_busy_model_serves_questions_then_modes_then_thoughts_then_lessons(tmp_path):
    free = asyncio.Event()

    async def slowly(_):
        await free.wait()
        return PROSE[0]

    async with opened(tmp_path, model := ScriptedModel(slowly)) as amplifier:
        tasks = [asyncio.create_task(gathered(amplifier.ask("First?")))]
        await until(lambda: model.requests)
        for entries in (
            amplifier.distill("tides", iterations=1),
            amplifier.think(max_thoughts=1),
            amplifier.explore("mirror", "tides", steps=1),
            amplifier.ask("Last?"),
        ):
            tasks.append(asyncio.create_task(gathered(entries)))
        while len(await amplifier.runtime.runs(status="running")) < 5 or not (
            await amplifier.runtime.runs(agent="amplifier.Thinker")
        ):
            await asyncio.sleep(0.01)
        for _ in range(100):  # far more reads than any run makes on its way to the model's queue
            await amplifier.routing()
        assert len(model.requests) == 1
        free.set()
        await asyncio.gather(*tasks)
    order = [*dict.fromkeys(request.agent for request in model.requests[1:])]
    assert order == [
        "amplifier.Answerer",
        "amplifier.Explorer",
        "amplifier.Thinker",
        "amplifier.Distiller",
    ]


async def test_a_model_that_says_nothing_hands_over_to_the_other(tmp_path):
    async with opened(tmp_path, saying([""]), cloud_model=saying([GOOD], name="big")) as amplifier:
        (thought,) = await thoughts(amplifier, 1)
    async with opened(tmp_path, saying([GOOD]), cloud_model=saying([""], name="big")) as amplifier:
        (answer,) = await gathered(amplifier.ask("hi"))
    assert [entry.metadata["route"] for entry in (thought, answer)] == ["cloud", "local"]
