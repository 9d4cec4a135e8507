"""Copying, verifying and rebuilding a log, and naming a database wrongly."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from ampere import AmpereError, Attachment, Runtime, tool
from ampere.surfaces import Confirmation
from tests.support.postgres import PASSWORD
from tests.support.shop import Echo, Said, ampere, planning


@tool
def photo() -> Attachment:
    return Attachment(b"a picture", "image/png")


async def ask(ctx):
    await ctx.use(photo)
    return bool(await ctx.ask_person(Confirmation("Go?")))


def app(db):
    return Runtime(db, agents=[planning(ask, tools=[photo]), Echo()])


async def fill(db):
    async with app(db) as runtime:
        await runtime.run(Said(text="hello"), "Planner")
        await runtime.idle()


async def events(db):
    async with Runtime(db) as runtime:
        return [record.as_dict() async for record in runtime.events(after=1)]


async def cli(*arguments, db):
    done = await asyncio.to_thread(ampere, *arguments, cwd=db.parent)
    assert PASSWORD not in done.stdout + done.stderr
    return done


@pytest.mark.slow
async def test_a_log_moves_to_postgresql_and_back_and_its_runs_go_on(db, url):
    await fill(db)
    assert "verified" in (await cli("copy", db, url, db=db)).stdout
    assert await events(url) == await events(db)
    assert "ampere answer" in (await cli("inbox", "--db", url, db=db)).stdout
    async with app(url) as runtime:
        (question,) = await runtime.inbox()
        await runtime.answer(question.id, True)
        assert (await runtime.wait(question.run)).output == "True"
        assert len(await runtime.runs()) == 2
    assert (await cli("copy", url, db, db=db)).returncode == 0
    assert await events(db) == await events(url)
    assert "all sound" in (await cli("verify", "--db", url, db=db)).stdout


@pytest.mark.slow
async def test_a_live_log_is_backed_up_whole_and_another_log_is_never_added_to(db, tmp_path):
    async with Runtime(db, agents=[Echo()]) as runtime:
        copying = asyncio.create_task(cli("copy", db, "backup.db", db=db))
        while not copying.done():
            await runtime.run(Said(text="more"))
    copied = await events(tmp_path / "backup.db")
    assert copied and copied == (await events(db))[: len(copied)]
    assert (await cli("verify", "--db", "backup.db", db=db)).returncode == 0
    await fill(tmp_path / "other.db")
    refused = await cli("copy", "other.db", "backup.db", db=db)
    assert refused.returncode == 2 and "holds other events" in refused.stderr
    assert await events(tmp_path / "backup.db") == copied


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        ("DELETE FROM {} WHERE topic = 'Said'", "the trigger of run:"),
        ("DELETE FROM {} WHERE topic = 'ampere.ToolCalled'", "ends without having begun"),
        ("DELETE FROM {} WHERE topic = 'ampere.AttachmentStored'", "its attachment"),
        ("UPDATE {} SET state = x'00' WHERE topic = 'ampere.RunCompleted'", "is damaged"),
        (
            "UPDATE {} SET state = CAST(replace(state, 'YSBw', 'YSBx') AS BLOB)",
            "does not match its hash",
        ),
        (
            "UPDATE {} SET topic = 'ampere.RunFailed' WHERE topic = 'ampere.RunWaiting'",
            "still open",
        ),
    ],
)
async def test_verify_names_what_is_wrong(db, harm, fault):
    await fill(db)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(harm.format("ampere_events"))
    done = await cli("verify", "--json", db=db)
    assert done.returncode == 1 and fault in " ".join(json.loads(done.stdout)["faults"])


@pytest.mark.slow
async def test_rebuild_mends_a_projection_under_a_running_process(db, url):
    await fill(url)
    async with Runtime(url) as runtime:
        before = await runtime.runs()
        with psycopg.connect(url) as connection:
            connection.execute("DELETE FROM ampere_projections.ampere_runs")
        assert await runtime.runs() == []
        assert "Rebuilt" in (await cli("rebuild", "--db", url, db=db)).stdout
        assert await runtime.runs() == before


@pytest.mark.slow
async def test_a_forgotten_key_is_in_none_of_the_databases_tables_files(cluster, url):
    agent = planning(lambda ctx: ctx.now(), key=lambda self, event: "ada")
    async with Runtime(url, agents=[agent]) as runtime:
        await runtime.run(Said(text="zanzibarian gout"))
        await runtime.memory.search("gout")
        found = []
        for _ in range(2):
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("ANALYZE")
                connection.execute("CHECKPOINT")
            found.append(b"zanzibarian" in cluster.table_bytes(url))
            await runtime.forget("ada")
    assert found == [True, False]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda url: url.replace(PASSWORD, "hunter2"), "password authentication failed"),
        (lambda url: url.replace(PASSWORD, "hun@hunter2"), "as %40"),
        (lambda url: url.replace(PASSWORD, "hun/hunter2"), "as %40 or %2F"),
        (lambda url: url.replace(PASSWORD, "hunter2%zz"), "a % that is not %25"),
        (
            lambda url: url.replace(f":{PASSWORD}", "") + "?password=hunter2",
            "authentication failed",
        ),
        (lambda url: url.replace("://", ":/"), "write the URL as"),
        (lambda url: url.replace("postgresql", "mysql"), "mysql:// is not supported"),
        (lambda url: f'"{url}"', "write the URL as"),
        (lambda url: f"jdbc:{url}", "write the URL as"),
        (lambda url: "host=127.0.0.1 password=hunter2", "write the URL as"),
        (lambda url: url + "x", "does not exist"),
        (lambda url: url + "?colour=red", "unknown option"),
    ],
)
async def test_a_wrong_url_gets_one_line_without_its_password(url, change, reason):
    with pytest.raises(AmpereError, match=reason) as refusal:
        async with Runtime(change(url)):
            pass
    assert not any(word in str(refusal.value) for word in (PASSWORD, "hunter2", "\n"))


@pytest.mark.parametrize("command", [["rebuild"], ["verify"], ["arc", "run", "--goal=x"], []])
def test_a_url_in_the_wrong_place_is_not_repeated_with_its_password(command, url, tmp_path):
    done = ampere(*command, url.replace(PASSWORD, "hunter2.x"), cwd=tmp_path)
    assert done.returncode == 2 and "hunter2" not in done.stderr and not list(tmp_path.iterdir())


async def test_an_unsuitable_database_or_user_is_named(cluster, url):
    async def refusal(url):
        with pytest.raises(AmpereError) as raised:
            await fill(url)
        return str(raised.value)

    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE_PROVIDER libc TEMPLATE template0"
        )
        admin.execute(f"CREATE USER guest PASSWORD '{PASSWORD}'")
        as_guest = url.replace("ampere:", "guest:")
        assert "is in LATIN1" in await refusal(cluster.url("latin"))
        assert "GRANT CREATE ON DATABASE" in await refusal(as_guest)
        async with Runtime(url, agents=[Echo()], execute=False):
            admin.execute("GRANT pg_read_all_data TO guest")
        denied = await refusal(as_guest)
        assert "permission denied" in denied and "\n" not in denied


@pytest.mark.slow
def test_a_reader_makes_no_log_and_a_missing_extra_is_named(url, tmp_path):
    for _ in range(2):
        assert (
            "there is no log at postgresql://ampere@"
            in ampere("runs", "--db", url, cwd=tmp_path).stderr
        )
    without = "import sys; sys.modules['psycopg'] = None; from ampere.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", without, "runs", "--db", url], capture_output=True)
    assert done.returncode == 2 and done.stderr.count(b"\n") == 1 and b".[postgres]" in done.stderr
