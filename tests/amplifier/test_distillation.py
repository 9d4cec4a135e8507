import random

import pytest

from ampere import ModelError
from ampere.testing import ScriptedModel
from tests.amplifier.helpers import (
    GOOD,
    NONSENSE,
    PROSE,
    failures,
    gathered,
    opened,
    prompt_of,
    saying,
    thoughts,
)
from tests.support.shop import ampere

LESSON = "The moon pulls the sea into two bulges, and the coast turns through both in a day."


def student(aided, unaided):
    return ScriptedModel(lambda request: aided if LESSON in prompt_of(request) else unaided)


def teacher():
    return saying([LESSON], name="teacher")


async def steps(amplifier, iterations):
    entries = await gathered(amplifier.distill("tides", iterations=iterations))
    return [entry.metadata["step"] for entry in entries]


def knowledge(folder):
    return ampere("knowledge", "search", "tides", "--json", cwd=folder).stdout


@pytest.mark.slow
async def test_a_lesson_that_helps_is_kept_and_after_three_wins_the_thinker_recalls_it(tmp_path):
    model, cloud = student(GOOD, "It is one of those things that people do."), teacher()
    async with opened(tmp_path, model, cloud_model=cloud) as amplifier:
        assert await steps(amplifier, 2) == ["kept", "kept"]
    assert LESSON in knowledge(tmp_path) and len(cloud.requests) == 1

    async with opened(tmp_path, model, cloud_model=cloud) as amplifier:
        await thoughts(amplifier, 1, "tides")
        assert LESSON not in prompt_of(model.requests[-1])
        assert await steps(amplifier, 1) == ["promoted"]
        await thoughts(amplifier, 1, "tides")
        assert LESSON in prompt_of(model.requests[-1])
        await thoughts(amplifier, 1, "bread")
        assert LESSON not in prompt_of(model.requests[-1])
    assert len({prompt_of(r) for r in model.requests if r.agent == "amplifier.Distiller"}) == 6


@pytest.mark.slow
async def test_a_lesson_that_harms_changes_nothing_or_is_only_copied_is_not_kept(tmp_path):
    for model in (student(NONSENSE, GOOD), student(GOOD, GOOD), student(LESSON, NONSENSE)):
        async with opened(tmp_path, model, cloud_model=teacher()) as amplifier:
            assert await steps(amplifier, 1) == ["rejected"]
    assert LESSON not in knowledge(tmp_path)


async def test_a_loss_ends_a_streak(tmp_path):
    win, loss = [NONSENSE] * 3 + [GOOD] * 3, [GOOD] * 3 + [NONSENSE] * 3
    model = saying([*win, *win, *loss, *win])
    async with opened(tmp_path, model, cloud_model=(cloud := teacher())) as amplifier:
        assert await steps(amplifier, 4) == ["kept", "kept", "rejected", "kept"]
    assert len(cloud.requests) == 2


@pytest.mark.slow
async def test_luck_promotes_no_lesson(tmp_path):
    chance = random.Random(0)
    model = ScriptedModel(lambda _: chance.choice(PROSE))
    async with opened(tmp_path, model, cloud_model=teacher()) as amplifier:
        assert set(await steps(amplifier, 40)) <= {"kept", "rejected"}


async def test_a_failing_student_stops_the_trials(tmp_path):
    async with opened(tmp_path, saying([ModelError("down")])) as amplifier:
        await gathered(amplifier.distill())
    assert len(failures(tmp_path)) == 1


def test_a_dry_run_lists_the_topics_and_writes_nothing(tmp_path):
    done = ampere("amplifier", "distill", "--dry-run", "--domain", "maritime", cwd=tmp_path)
    assert "ship stability" in done.stdout and [*tmp_path.iterdir()] == []
