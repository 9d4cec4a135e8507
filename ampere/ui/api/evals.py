"""The evaluations that are kept beside the log."""

import asyncio
from collections import Counter

from ampere.evals.folder import Folder, beside
from ampere.ui.api.site import Position, Site


def _folder(site: Site) -> Folder:
    return Folder(beside(site.engine.bus.log.location))


async def listing(site: Site) -> object:
    found = await asyncio.to_thread(lambda: sorted(_folder(site), key=lambda it: it.time)[::-1])
    counted = [
        {"cases": len(it.cases), "changes": Counter(c.change or "" for c in it.cases)}
        for it in found
    ]
    return {"evaluations": [vars(it) | more for it, more in zip(found, counted, strict=True)]}


async def one(site: Site, name: str) -> object:
    return await asyncio.to_thread(_folder(site).load, name)


async def compared(site: Site, name: str, index: Position) -> object:
    return await asyncio.to_thread(_folder(site).compared, name, index)
