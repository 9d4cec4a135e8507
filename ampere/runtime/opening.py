"""Checks what a runtime was given, and builds its parts."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from os import PathLike
from typing import Any

from ampere.bus import builtin
from ampere.bus.bus import Bus, Clock
from ampere.bus.codec import Codec
from ampere.bus.log import Log
from ampere.errors import ConflictError, UsageError
from ampere.limits import Limits
from ampere.memory.history import History
from ampere.memory.knowledge import Knowledge
from ampere.plugins.grants import GRANTS
from ampere.plugins.permissions import Permission
from ampere.projections.base import Projection
from ampere.projections.projector import Projector
from ampere.projections.questions import Questions
from ampere.projections.runs import Runs
from ampere.projections.timers import Timers
from ampere.propel.blueprint import Blueprint
from ampere.propel.world import World
from ampere.relay.model import Model
from ampere.relay.relay import Relay, no_model
from ampere.runtime.engine import Engine


class Options:
    def __init__(
        self,
        db: str | PathLike[str],
        agents: Sequence[Any],
        model: str | Model | None,
        deps: object,
        grants: Mapping[str, Iterable[Permission | str]],
        projections: Iterable[Projection],
        limits: Limits,
        clock: Clock,
        execute: bool,
    ) -> None:
        self.db = db
        self.model = model
        self.deps = deps
        self.limits = limits
        self.clock = clock
        self.execute = execute
        self.grants = _read_grants(grants)
        self.projections = [Runs(), Questions(), Timers(), Knowledge(), History(), *projections]
        self.blueprints = [Blueprint(agent) for agent in agents]
        self.codec = codec_for(self.blueprints, limits)
        names = [blueprint.name for blueprint in self.blueprints]
        for blueprint in self.blueprints:
            if names.count(blueprint.name) > 1:
                raise UsageError(f"two agents are named {blueprint.name}; give one another `name`")
            # Refused now, or opening would fail every run that was waiting to be resumed.
            if execute and blueprint.needs_model and not model:
                raise no_model(blueprint.name)


def codec_for(blueprints: Sequence[Blueprint], limits: Limits) -> Codec:
    codec = Codec([kind for blueprint in blueprints for kind in blueprint.event_types], limits)
    for blueprint in blueprints:
        codec.keys.learn(blueprint.agent.settings)
    return codec


async def open_engine(options: Options) -> Engine:
    log = await asyncio.to_thread(Log, options.db, options.codec, options.clock())
    with ExitStack() as on_failure:
        on_failure.callback(log.close)
        projector = Projector(log, options.projections)
        bus = Bus(log, options.clock)
        on_failure.pop_all()
    relay = Relay(options.limits, options.codec.keys)
    world = World(options.limits, relay, projector, options.deps, options.model)
    engine = Engine(bus, world, options.blueprints, options.execute)
    try:
        engine.load_grants()
        for granted in options.grants:
            await _grant_once(engine, granted)
        await engine.start()
    except BaseException:
        await engine.close()
        raise
    return engine


def _read_grants(
    grants: Mapping[str, Iterable[Permission | str]],
) -> list[builtin.PermissionGranted]:
    if not isinstance(grants, Mapping) or any(
        isinstance(held, str | Permission) for held in grants.values()
    ):
        raise UsageError('`grants` maps names to lists: grants={"Clerk": [NativeAction("refund")]}')
    return [
        builtin.PermissionGranted(subject=subject, permission=str(Permission.parse(permission)))
        for subject, held in grants.items()
        for permission in held
    ]


async def _grant_once(engine: Engine, granted: builtin.PermissionGranted) -> None:
    grants = engine.world.grants
    while granted.permission not in grants.of(granted.subject):
        with suppress(ConflictError):  # then someone else has spoken, perhaps to revoke it
            await engine.bus.append(GRANTS, grants.seq + 1, granted)
