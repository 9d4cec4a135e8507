"""`ampere retry`, on refunds that were paid just before an outage."""

import json
from collections import Counter
from pathlib import Path

import pytest

from ampere import Runtime
from tests.support import refunds
from tests.support.shop import ampere

pytestmark = pytest.mark.slow

APP = refunds.__file__


async def fail(count, db, monkeypatch):
    monkeypatch.chdir(db.parent)
    Path("outage").touch()
    agents = [refunds.Payer(), refunds.Mailer()]
    async with Runtime(db, agents=agents, model=refunds.model, limits=refunds.limits) as runtime:
        for order in range(count):
            await runtime.publish(refunds.Claimed(order=order))
        await runtime.idle()
        return [run.id for run in await runtime.runs(status="failed", limit=None)]


def retry(*arguments):
    return ampere("retry", APP, *arguments, cwd=Path.cwd())


@pytest.mark.contract
async def test_200_refunds_are_each_paid_once_and_mailed_once_though_the_retry_is_killed(
    db, monkeypatch
):
    assert len(await fail(200, db, monkeypatch)) == 200
    Path("outage").unlink()
    for calls in 5, 60:
        Path("kill-at").write_text(str(calls))
        assert retry("--failed").returncode == -9
    assert (done := retry("--failed")).returncode == 0, done.stderr
    assert sorted(map(int, Path("paid.txt").read_text().split())) == [*range(200)]
    async with Runtime(db) as runtime:
        runs = Counter((run.agent, run.status) for run in await runtime.runs(limit=None))
    assert runs == {("Payer", "completed"): 200, ("Mailer", "completed"): 200}
    assert "all sound" in ampere("verify", cwd=Path.cwd()).stdout


async def test_filters_a_dry_run_progress_and_exit_statuses(db, monkeypatch):
    first, second, third = await fail(3, db, monkeypatch)
    for filters, listed in [
        (["--agent", "Payer", "--code", "unavailable", "--since", "1h"], 3),
        (["--agent", "Mailer"], 0),
        (["--code", "limit"], 0),
        (["--since", "2999-01-01"], 0),
    ]:
        assert f"Would retry {listed} runs." in retry("--failed", "--dry-run", *filters).stdout
    for arguments, why in [
        ([], "or else give --failed"),
        (["--failed", "--agent", "Nobody"], "no agent Nobody"),
        (["--failed", "--since", "lately"], "--since is"),
        ([first, "nosuchrun"], "there is no run"),
    ]:
        assert (done := retry(*arguments)).returncode == 2 and why in done.stderr
    assert (done := retry("--failed")).returncode == 1
    assert "3/3" in done.stdout and "Retried 3 runs: 3 failed." in done.stdout
    Path("outage").unlink()
    assert "completed; see" in retry(first).stdout
    assert (done := retry(first, second, third, "--json")).returncode == 0
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [second, third]
    assert f"skipped: run {first} is completed" in done.stderr
