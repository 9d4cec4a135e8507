"""A log that goes back, by the procedures in docs/backups.md and by accident."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ampere import Agent, Plan, Runtime, StorageError
from ampere.journal.lost_history import mark_lost_history
from ampere.testing import ManualClock
from tests.formats.restored import Due, Payer, paying
from tests.support.postgres import PROGRAMS, Cluster
from tests.support.shop import ROOT, Said, ampere, start, until


def opened(db, payer, *others, **options):
    return Runtime(db, agents=[payer, *others], model=paying(), **options)


async def queue(db, *names):
    async with opened(db, Payer(), execute=False) as runtime:
        for name in names:
            await runtime.publish(Due(name=name))


async def finish(db, payer):
    """Returns the open questions."""
    async with opened(db, payer) as runtime:
        await runtime.idle()
        return await runtime.inbox()


def procedure(heading, folder, **variables):
    section = (ROOT / "docs/backups.md").read_text().partition(f"## {heading}\n")[2]
    script = section.partition("```sh\n")[2].partition("```")[0]
    path = f"PATH={Path(sys.executable).parent}:{PROGRAMS}:$PATH"
    given = "".join(f"export {name}={value}\n" for name, value in variables.items())
    assert "ampere" in script
    subprocess.run(["bash", "-ec", f"{path}\n{given}{script}"], cwd=folder, check=True)


@pytest.mark.parametrize(("answer", "paid"), [(("supply", "paid"), 1), (("retry",), 2)])
async def test_a_backup_that_is_put_back_is_noticed_and_a_person_decides(db, caplog, answer, paid):
    await queue(db, "rent")
    shutil.copy(db, db.parent / "backup")
    await finish(db, payer := Payer())
    shutil.copy(db.parent / "backup", db)
    await queue(db, *["gas"] * 40)  # so that the log is longer than it was, too
    (question,) = await finish(db, payer)
    assert "pay may have run before" in question.surface.title and payer.done.count("gas") == 40
    assert caplog.text.count("older than") == 1
    async with opened(db, payer) as runtime:
        run = await runtime.wait(await runtime.answer(question.id, *answer))
        assert (payer.done.count("rent"), (await runtime.replay(run.id)).output) == (paid, "ok")


@pytest.mark.contract
async def test_what_follows_from_before_the_loss_is_held_and_nothing_else(db):
    class Asker(Agent[Said, str]):
        async def plan(self, ctx, observation):
            await ctx.emit(Due(name=ctx.trigger.text))
            await ctx.schedule(Due(name=f"{ctx.trigger.text}, later"), every=6)
            return Plan("")

    clock, payer = ManualClock(), Payer()
    async with opened(db, payer, Asker(), clock=clock, execute=False) as runtime:
        await runtime.publish(Said(text="old"))
        await runtime.schedule(Due(name="due"), after=5)
        await runtime.schedule(Due(name="tick"), every=8)
        await runtime.schedule(Due(name="not due"), after=15)
    clock.advance(10)
    mark_lost_history(str(db), "a person", clock())
    async with opened(db, payer, Asker(), clock=clock) as runtime:
        await runtime.publish(Said(text="new"))
        await runtime.idle()
        clock.advance(10)
        await runtime.idle()
        assert sorted(payer.done) == ["new", "new, later", "not due", "tick"]
        clock.advance(4)
        await runtime.idle()
        assert "old, later" in payer.done and len(await runtime.inbox()) == 4


@pytest.mark.parametrize("how", ["restored", "replaced", "deleted"])
async def test_a_running_process_stops_using_a_file_that_changed_under_it(db, caplog, how):
    await queue(db)
    shutil.copy(db, backup := db.parent / "backup")
    async with opened(db, Payer()) as runtime:
        await runtime.run(Due(name="rent"))
        following, subscription = runtime.events(Said, follow=True), runtime.subscribe(Said)
        waiting = asyncio.ensure_future(anext(following))
        if how == "restored":
            with closing(sqlite3.connect(backup)) as old, closing(sqlite3.connect(db)) as live:
                old.backup(live)
        else:
            backup.replace(db) if how == "replaced" else db.unlink()
        await until(lambda: "must be restarted" in caplog.text)
        with pytest.raises(StorageError, match="older than, or different from"):
            await runtime.run(Due(name="gas"))
        with pytest.raises(StorageError, match="must be restarted"):
            await waiting
        assert [record async for record in subscription] == []


async def test_readers_of_a_deleted_file_name_the_cause_and_do_not_create_it(db):
    async def read(runtime):
        while True:
            [_ async for _ in runtime.events()]

    async with opened(db, Payer()) as runtime:
        await runtime.run(Due(name="rent"))
        db.unlink()
        errors = await asyncio.gather(*(read(runtime) for _ in range(8)), return_exceptions=True)
    assert all("must be restarted" in str(error) for error in errors) and not db.exists()


@pytest.mark.contract
async def test_an_answer_from_before_a_loss_does_not_stand_for_that_loss(db):
    await queue(db, "rent")
    for _ in range(2):
        mark_lost_history(str(db), "a person", ManualClock()())
        (question,) = await finish(db, payer := Payer())
        async with Runtime(db) as runtime:
            await runtime.answer(question.id, "retry")
    assert (await finish(db, payer), payer.done) == ([], ["rent"])


async def test_a_log_that_is_begun_afresh_holds_nothing(db, caplog):
    await finish(db, Payer())
    db.unlink()
    await queue(db, "rent")
    assert await finish(db, Payer()) == [] and "is a new log" in caplog.text


@pytest.mark.slow
async def test_the_procedures_for_sqlite_hold_effects_even_without_the_projections(db):
    await queue(db, "rent")
    procedure("Backing up", db.parent, AMPERE_DB=db)
    await finish(db, payer := Payer())
    shutil.copy(db.parent / "backup.db", db)
    assert "older than" in ampere("verify", cwd=db.parent).stdout
    db.with_name("ampere.db-projections").unlink()
    procedure("Restoring a file", db.parent)
    assert (len(await finish(db, payer)), payer.done) == (1, ["rent"])


@pytest.mark.slow
async def test_the_procedures_for_postgresql_hold_effects(cluster, url, tmp_path):
    await queue(url, "rent")
    procedure("Backing up", tmp_path, AMPERE_DB=url)
    await finish(url, payer := Payer())
    procedure("Restoring to PostgreSQL", tmp_path, AMPERE_DB=(new := cluster.new_database()))
    assert (len(await finish(new, payer)), payer.done) == (1, ["rent"])


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")  # for its skip
async def test_a_fail_over_to_a_lagging_replica_stops_workers_and_skips_nothing(tmp_path, caplog):
    with Cluster(durable=True) as cluster:
        url, payer = cluster.new_database(), Payer()
        await queue(url, "rent")
        cluster.take_replica()
        await finish(url, payer)
        with start("worker", "tests.support.fleet_app", "--db", url, cwd=tmp_path) as other:
            try:
                assert other.stdout.readline().startswith("Working on")
                async with opened(url, payer) as worker:
                    await asyncio.to_thread(cluster.fail_over)
                    with pytest.raises(StorageError, match="must be restarted"):
                        await worker.run(Due(name="refused"))
                assert other.wait(60) and "older than" in other.stderr.read()
            finally:
                other.kill()
        await queue(url, *["gas"] * 10)
        assert (len(await finish(url, payer)), payer.done) == (1, ["rent", *["gas"] * 10])
        assert ampere("verify", "--db", url, cwd=tmp_path).returncode == 0
