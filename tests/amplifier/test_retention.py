"""With retention, old runs leave the log, and what was thought stays."""

import pytest

from ampere import UsageError
from ampere_amplifier.journal import Journal, entries
from tests.amplifier.helpers import PROSE, opened, saying, thoughts
from tests.support.storage import until_pruned


@pytest.mark.slow
async def test_old_runs_are_pruned_and_the_journal_and_the_numbering_go_on(tmp_path):
    async with opened(tmp_path, saying(PROSE), retention="1s") as amplifier:
        runtime = amplifier.runtime
        await thoughts(amplifier, 6, "tides")
        await amplifier.review(seed=0)
        journal = await runtime.query(Journal, entries.select())
        assert {"thought", "summary"} <= {row["type"] for row in journal}
        await until_pruned(runtime)
        await runtime.rebuild()
        assert await runtime.query(Journal, entries.select()) == journal
        assert (await thoughts(amplifier, 1, "tides"))[0].metadata["thought_number"] == 7


def test_a_retention_that_is_no_age_is_refused(tmp_path):
    with pytest.raises(UsageError, match="retention is an age"):
        opened(tmp_path, saying(PROSE), retention="soon")
