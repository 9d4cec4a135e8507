"""The program that wrote sparse.db and compressed.db: python -m tests.formats.sparse FILE."""

import asyncio
import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.meditator.helpers import awake, mind
from tests.support.shop import until


def architecture():
    return mind('<m-timeout name="often" timeout="0.1s"/><m-timeout timeout="200000h"/>')


async def write():
    async with awake(architecture(), dry_run=True, pace=0.2) as watch:
        await until(lambda: len(watch.events("stream/boundary")) > 3)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as folder, chdir(folder):
        asyncio.run(write())
        with closing(sqlite3.connect("ampere.db")) as written:
            written.execute("VACUUM INTO ?", [str(target)])
