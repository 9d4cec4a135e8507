"""A stored run resumes and replays under the edition that it began with."""

import shutil

import pytest

from ampere import Agent, Runtime, tool
from ampere.testing import replay
from tests.formats.edition_1 import Judged, Posed, agents
from tests.support.shop import ROOT, Said


@pytest.fixture
async def runtime(db):
    shutil.copy(ROOT / "tests/formats/edition_1.db", db)
    async with Runtime(db, agents=agents()) as opened:
        yield opened


async def outputs(runtime, runs):
    for question in await runtime.inbox():
        await runtime.answer(question.id, True)
    await runtime.idle()
    ended = [await runtime.get(run.id) for run in runs]
    for run in ended:
        assert (await runtime.replay(run.id)).output == run.output
    return {run.agent: run.output or run.code or "" for run in ended}


async def test_old_runs_keep_their_reading_of_outputs_and_new_ones_get_todays(runtime):
    old = await runtime.runs()
    assert await outputs(runtime, old) == {
        "Judge": Judged(ok=False),
        "Maybe": "In an object.",
        "Pilot": "2 m",
        "Mute": "",
    }
    await runtime.publish(Posed(text="And now?"))
    await runtime.idle()
    assert await outputs(runtime, (await runtime.runs())[4:]) == {
        "Judge": Judged(ok=True),
        "Maybe": "Plain words.",
        "Pilot": "2 m",
        "Mute": "filtered",
    }


async def test_a_fork_has_the_edition_of_the_run_whose_calls_it_shares(runtime):
    (run,) = await runtime.runs(agent="Judge")
    assert (await runtime.fork(run.id, "execute.1")).output == Judged(ok=False)


def test_an_old_failure_after_a_tool_replays_without_naming_it():
    """Commit 9d6b208 exported the run."""

    class Payer(Agent[Said, str]):
        @tool
        def pay(self) -> str:
            return "paid"

    assert replay(ROOT / "tests/formats/edition_1_failure.jsonl", Payer()).whole
