"""Several calls on one amplifier, and stopping them."""

import asyncio

import pytest

from ampere import UsageError
from ampere.testing import ScriptedModel
from tests.amplifier.helpers import GOOD, PROSE, gathered, opened, prompt_of, saying, thoughts


async def test_each_call_yields_only_its_own_entries(tmp_path):
    async with opened(tmp_path, ScriptedModel(prompt_of)) as amplifier:
        calls = amplifier.ask("A?"), amplifier.ask("B?"), amplifier.think("C", max_thoughts=1)
        found = await asyncio.gather(*map(gathered, calls))
    texts = [[entry.content for entry in entries] for entries in found]
    assert texts == [["A?"], ["B?"], ["Think about this: C"]]


async def test_a_mode_that_is_left_is_not_carried_on_by_the_next_start(tmp_path):
    async def slow(request):
        return GOOD if request.step == 1 else await asyncio.Future()

    async with opened(tmp_path, ScriptedModel(slow)) as amplifier:
        entries = amplifier.explore("mirror", "rain")
        await anext(entries)
    async with opened(tmp_path, model := saying(PROSE)) as amplifier:
        await amplifier.runtime.idle()
        (run,) = await amplifier.runtime.runs()
    assert run.status == "cancelled" and model.requests == []


async def test_closing_ends_thinking_whose_iterator_is_still_held(tmp_path):
    before = asyncio.all_tasks()
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        entries = amplifier.think(interval=600)
        await anext(entries)
    assert asyncio.all_tasks() == before


async def test_thinking_that_another_subject_takes_over_says_so(tmp_path):
    async with opened(tmp_path, saying(PROSE)) as one, opened(tmp_path, saying(PROSE)) as two:
        cats = one.think("cats", interval=0.01, max_thoughts=500)
        await anext(cats)
        assert len(await thoughts(two, 2, "dogs")) == 2
        with pytest.raises(UsageError, match="taken over"):
            await gathered(cats)
