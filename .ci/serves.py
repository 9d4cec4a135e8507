"""Checks that an installed Ampere serves its UI, which needs files that are not Python."""

import asyncio

import httpx

from ampere import Runtime
from ampere.ui import serve


async def main():
    async with (
        Runtime() as runtime,
        serve(runtime, port=0) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        for path in ("", "static/run/page.js", "static/style/theme.css"):
            (await client.get(path)).raise_for_status()
        assert (await client.get("api/runs")).json()["runs"]


asyncio.run(main())
