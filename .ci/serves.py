"""Checks that an installed Ampere serves its UI, which needs files that are not Python."""

import asyncio

import httpx

from ampere import Runtime
from ampere.ui import serve
from ampere_amplifier import Amplifier
from ampere_amplifier.backends import EMBEDDED
from ampere_gamebrain import GameBrain


async def main():
    async with (
        Runtime() as runtime,
        serve(runtime, port=0) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        for path in ("", "static/run/page.js", "static/style/theme.css"):
            (await client.get(path)).raise_for_status()
        assert (await client.get("api/runs")).json()["runs"]
    async with (
        Amplifier(model=EMBEDDED) as mind,
        mind.viewer(port=0) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        (await client.get("pages/amplifier/page.js")).raise_for_status()
    async with (
        GameBrain() as brain,
        brain.serve(port=0) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        (await client.get("pages/game/page.js")).raise_for_status()
        assert (await client.get("health")).json()["grounding"]["facts"]


asyncio.run(main())
