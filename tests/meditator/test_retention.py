"""With retention, a mind's old runs leave the log, and it remembers as before."""

from pathlib import Path

import pytest

from ampere.config import Config, Retention
from tests.meditator.helpers import awake, bursts, journal, lived, mind, text_of, thinking, wordy
from tests.support.storage import until_pruned


@pytest.mark.slow
async def test_a_pruned_mind_keeps_its_memory_its_journal_and_their_sources():
    def reteller():
        return thinking(wordy, Retell="I counted sentences.")

    file, config = mind(), Config(retention=Retention("1s"))
    await lived(file, reteller(), max_bursts=12)
    async with awake(file, reteller(), pace=600, config=config) as watch:
        await watch.seen("stream/boundary")
        await until_pruned(watch.meditator.runtime)
        before = await watch.meditator.why("counted")
    written = journal()
    for projections in Path().glob("ampere.db-projections*"):
        projections.unlink()

    async with awake(file, model := reteller(), pace=600) as watch:
        assert (await watch.seen("stream/boundary"))["burstIndex"] > 14
        assert await watch.meditator.why("counted") == before
        assert await watch.meditator.fork("eve", at=8) == "eve"
    assert "I counted sentences." in text_of(bursts(model)[0])
    assert "Sentence 1-0" in written and journal().startswith(written)
