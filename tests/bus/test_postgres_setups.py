"""PostgreSQL as its administrators set it up, and clients that it cannot serve."""

import asyncio
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from ampere import Runtime, StorageError
from tests.support.postgres import PASSWORD
from tests.support.shop import Echo, Said, until

pytestmark = pytest.mark.slow

PGBOUNCER = Path("/usr/sbin/pgbouncer")


async def assert_two_workers_share_runs(url):
    async with Runtime(url, agents=[Echo()]) as one, Runtime(url, agents=[Echo()]) as other:
        runs = await asyncio.gather(*(it.run(Said(text="hi")) for it in [one, other] * 20))
        assert {run.status for run in runs} == {"completed"} and len(await one.runs()) == 40


async def test_a_pooler_in_session_mode_will_do(cluster, url):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    if not PGBOUNCER.exists():
        pytest.skip("needs pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as settings:
        settings.write(
            f"[databases]\n* = host=127.0.0.1 port={cluster.port} user=ampere password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = session\ndefault_pool_size = 30\n"
        )
        settings.flush()
        Path(settings.name).chmod(0o644)
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        with subprocess.Popen([PGBOUNCER, "--quiet", settings.name], **user) as pooler:
            try:
                await until(is_listening)
                await assert_two_workers_share_runs(url.replace(f":{cluster.port}/", f":{port}/"))
            finally:
                pooler.kill()


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
async def test_the_databases_default_isolation_makes_no_difference(url, level):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"ALTER DATABASE {db.info.dbname} SET default_transaction_isolation = '{level}'")
    await assert_two_workers_share_runs(url)


def test_an_event_loop_that_cannot_watch_sockets_is_refused(url):
    class LikeWindows(asyncio.SelectorEventLoop):
        def add_reader(self, *_):
            raise NotImplementedError

        add_writer = add_reader

    async def open_it():
        async with asyncio.timeout(60), Runtime(url):
            pass

    runner = asyncio.Runner(loop_factory=LikeWindows)
    with runner, pytest.raises(StorageError, match="event loop"):
        runner.run(open_it())
