"""A throw-away PostgreSQL cluster on loopback, run by an unprivileged user."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

PASSWORD = "open-sesame-0123"
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)

_FAST = "-c fsync=off -c full_page_writes=off -c wal_level=minimal -c max_wal_senders=0"
_EMPTY = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid();
DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT nspname FROM pg_namespace WHERE nspname LIKE 'ampere%' LOOP
        EXECUTE format('DROP SCHEMA %I CASCADE', name);
    END LOOP;
END $$
"""


class Cluster:
    def __init__(self, *, durable=False):
        self._user = {"user": "nobody", "group": "nogroup"} if os.geteuid() == 0 else {}
        self._folder = Path(tempfile.mkdtemp(prefix="ampere-postgres-"))
        self._numbers = itertools.count(1)
        self._emptied = []
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._options = (
            f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= "
            f"-c max_connections=300 {'' if durable else _FAST}"
        )

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, **self._user)
        # A linguistic collation, as most servers have, shows up what relies on the order of bytes.
        self._run(
            *("initdb", "data", "--username=ampere", "--pwfile=password", "--auth=md5"),
            *(
                "--no-sync",
                "--encoding=UTF8",
                "--locale=C",
                "--locale-provider=icu",
                "--icu-locale=en",
            ),
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", self._options)

    def stop(self):
        """With no checkpoint, as in a crash."""
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def take_replica(self):
        """It needs a durable cluster."""
        self._run("pg_basebackup", "-d", self.url("postgres"), "-D", "replica", "-c", "fast", "-N")

    def fail_over(self):
        """To the replica as it was taken, at the same address."""
        self.stop()
        shutil.rmtree(self._folder / "data")
        (self._folder / "replica").rename(self._folder / "data")
        self.start()

    def url(self, database):
        return f"postgresql://ampere:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def empty_database(self):
        return self._emptied.pop() if self._emptied else self.new_database()

    def new_database(self):
        name = f"log{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def recycle(self, url):
        """Empties a database for the next test, since a new one is a copy of 300 files."""
        with psycopg.connect(url, autocommit=True) as db:
            db.execute(_EMPTY)
        self._emptied.append(url)

    def write_ahead_files(self):
        return list(self._folder.glob("data/pg_wal/*"))

    def table_bytes(self, url):
        with psycopg.connect(url) as db:
            query = "SELECT oid FROM pg_database WHERE datname = current_database()"
            (oid,) = db.execute(query).fetchone()
        return b"".join(file.read_bytes() for file in self._folder.glob(f"data/base/{oid}/*"))

    def _run(self, program, *arguments):
        command = [PROGRAMS / program, *arguments]
        subprocess.run(
            command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._user
        )
