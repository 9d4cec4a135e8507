"""What was acknowledged survives the loss of every write that had not been flushed."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ampere import Runtime
from tests.formats.restored import Payer, paying
from tests.support import postgres
from tests.support.shop import ROOT, ampere
from tests.support.storage import sql

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
]

PROGRAM = """
import asyncio, itertools, sys
from ampere import Runtime, tool
from tests.formats import restored

class Payer(restored.Payer):
    @tool
    async def pay(self, ctx) -> str:
        print("paid", ctx.trigger.name, flush=True)
        return "paid"

async def work(runtime, names):
    for name in names:
        await runtime.publish(restored.Due(name=name), id=name)
        print("published", name, flush=True)
        await runtime.run(restored.Due(name=name), id=name)
        print("completed", name, flush=True)

async def main(db, at_once):
    names = map(str, itertools.count())
    async with Runtime(db, agents=[Payer()], model=restored.paying()) as runtime:
        await asyncio.gather(*(work(runtime, names) for _ in range(int(at_once))))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def disk():
    """The environment for a process whose flushes are recorded. The server's user must reach it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        source, library = ROOT / "tests/support/unflushed.c", f"{folder}/unflushed.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        yield {"LD_PRELOAD": library, "FLUSHED": folder}


def lose_unflushed_writes(files, disk):
    for file in filter(Path.is_file, files):
        flushed = Path(disk["FLUSHED"], str(file.stat().st_ino))
        file.write_bytes(flushed.read_bytes() if flushed.exists() else b"")


def told_until_the_cut(db, at_once, lines, env, cut=lambda: None):
    command = [sys.executable, "-c", PROGRAM, str(db), str(at_once)]
    with subprocess.Popen(
        command, env=os.environ | env, stdout=subprocess.PIPE, text=True, cwd=ROOT
    ) as process:
        told = [process.stdout.readline() for _ in range(lines)]
        cut()
        process.send_signal(signal.SIGKILL)
        told += process.stdout.readlines()
    words = [line.split() for line in told if line.endswith("\n")]
    return {
        kind: {it[1] for it in words if it[0] == kind}
        for kind in ("published", "paid", "completed")
    }


async def assert_nothing_acknowledged_is_lost(db, told):
    assert "all sound" in ampere("verify", "--db", db, cwd=ROOT).stdout
    async with Runtime(db) as runtime:
        assert {record.id async for record in runtime.events("Due")} >= told["published"]
        ended = {record.cause async for record in runtime.events("ampere.RunCompleted")}
        assert ended >= told["completed"] != set()
    async with Runtime(db, agents=[payer := Payer()], model=paying()) as runtime:
        await runtime.idle()
    assert not told["paid"].intersection(payer.done)


@pytest.mark.parametrize(("at_once", "lines"), [(1, 31), (1, 140), (8, 50), (8, 201)])
async def test_on_sqlite(db, disk, at_once, lines):
    told = told_until_the_cut(db, at_once, lines, disk)
    lose_unflushed_writes(db.parent.iterdir(), disk)
    await assert_nothing_acknowledged_is_lost(db, told)


def test_the_simulation_loses_a_commit_that_was_not_flushed(db, disk):
    program = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None);"
        "db.executescript('PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (n);"
        "INSERT INTO t VALUES (1); PRAGMA synchronous=NORMAL; INSERT INTO t VALUES (2)');"
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, db], env=os.environ | disk, check=True)
    lose_unflushed_writes(db.parent.iterdir(), disk)
    assert sql(db, "SELECT n FROM t") == [(1,)]


@pytest.mark.skipif(not postgres.PROGRAMS, reason="needs PostgreSQL's server programs")
async def test_on_postgresql(disk, monkeypatch):
    """Its write-ahead files lose what was not flushed. The rest is rebuilt from them."""
    with postgres.Cluster(durable=True) as cluster:
        url = cluster.new_database()
        cluster.stop()
        for file in filter(Path.is_file, cluster.write_ahead_files()):
            shutil.copy(file, Path(disk["FLUSHED"], str(file.stat().st_ino)))
        with monkeypatch.context() as patch:
            for name, value in disk.items():
                patch.setenv(name, value)
            cluster.start()
        told = told_until_the_cut(url, 4, 40, {}, cluster.stop)
        lose_unflushed_writes(cluster.write_ahead_files(), disk)
        cluster.start()
        await assert_nothing_acknowledged_is_lost(url, told)
