"""Each app goes on from a log whose old runs were pruned, also when its projections are rebuilt."""

import pytest

from ampere import Runtime, UsageError
from tests.amplifier.helpers import PROSE, opened, saying, thoughts
from tests.gamebrain.helpers import engine, view
from tests.meditator.helpers import bursts, lived, mind, text_of, thinking


async def prune_and_rebuild(db):
    async with Runtime(db) as runtime:
        await runtime.prune(older_than="0s")
        left = await runtime.runs(limit=None)
    for file in db.parent.glob(f"{db.name}-projections*"):
        file.unlink()
    return left


async def test_the_amplifier_keeps_its_thoughts_and_their_numbers(db, tmp_path):
    async with opened(tmp_path, saying(PROSE)) as amplifier:
        await thoughts(amplifier, 5, "tides")
        await amplifier.review(seed=0)
    assert await prune_and_rebuild(db) == []
    async with opened(tmp_path, saying(PROSE), retention="7d") as amplifier:
        (next_one,) = await thoughts(amplifier, 1, "tides")
    assert next_one.metadata["thought_number"] == 6
    with pytest.raises(UsageError, match="retention is an age"):
        opened(tmp_path, saying(PROSE), retention="soon")


async def test_a_mind_wakes_with_its_last_words(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await lived(mind(), thinking(), max_bursts=3)
    assert await prune_and_rebuild(db) == []
    watch = await lived(mind(), model := thinking())
    assert "Thought number 3 is here" in text_of(bursts(model)[0])
    assert watch.events("stream/boundary")[0]["burstIndex"] > 3


async def test_the_game_brain_keeps_what_it_learned_and_drops_old_decisions(db):
    async with engine(db) as game:
        for turn in range(1, 30):
            await game.decide(view(turn=turn, metrics={"pop_total": turn}))
        await game.brain.learn()
        learned = (await game.get("dashboard/api/strategy"))["learned"]
    assert learned and await prune_and_rebuild(db) == []
    async with engine(db) as game:
        assert await game.decide(view()) == ["unit:1"]
        assert (await game.get("dashboard/api/strategy"))["learned"] == learned
        assert (await game.brain.coverage())["decisions"] == 1
