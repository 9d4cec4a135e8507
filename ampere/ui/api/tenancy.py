"""Keeps a caller who has a tenant to that tenant's part of the API."""

import asyncio
from typing import Any

from ampere.errors import NotFoundError, UsageError
from ampere.runtime.engine import Engine

_OF_RUNS = ("run", "first", "second")


async def limited_to(tenant: str, engine: Engine, arguments: dict[str, Any]) -> dict[str, Any]:
    """Another tenant's run, question or event is as unknown as one that never was."""
    checked = dict(arguments)
    for name in arguments.keys() & {*_OF_RUNS, "question", "position"}:
        try:
            found, checked[name] = await _find(engine, name, arguments[name])
        except UsageError:
            found = None
        if found is None or found.tenant != tenant:
            raise NotFoundError(f"there is no such {'run' if name in _OF_RUNS else name}")
    return checked


async def _find(engine: Engine, name: str, given: Any) -> tuple[Any, Any]:
    """With its whole id, since the start of one may match another by the time that it is used."""
    if name == "position":
        records = await asyncio.to_thread(engine.bus.log.at, [given])
        return next(iter(records), None), given
    if name == "question":
        return (row := await engine.controls.question(given)), row.id
    return await engine.waiter.find(run := await engine.resolve(given or "")), run
