"""Checks what a runtime was given, and builds its parts."""

import asyncio
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from difflib import get_close_matches
from functools import partial
from os import PathLike
from typing import Any

from ampere.bus import builtin
from ampere.bus.bus import Bus, Clock
from ampere.bus.codec import Codec
from ampere.bus.location import postgres
from ampere.bus.log import Log
from ampere.errors import ConflictError, UsageError
from ampere.limits import Limits
from ampere.memory.episodes import Episodes
from ampere.memory.history import History
from ampere.memory.knowledge import Knowledge
from ampere.memory.meaning import Meaning
from ampere.memory.recall import Recall
from ampere.plugins.grants import GRANTS, Grants, checked_subject
from ampere.plugins.permissions import Permission
from ampere.projections.base import Projection
from ampere.projections.gists import Gists
from ampere.projections.projector import Projector
from ampere.projections.questions import Questions
from ampere.projections.runs import Runs
from ampere.projections.spend import Spending
from ampere.projections.timers import Timers
from ampere.propel.asking import Colleagues
from ampere.propel.blueprint import Blueprint
from ampere.propel.world import World
from ampere.relay.budgets import Budget
from ampere.relay.config import Route
from ampere.relay.model import Models, checked_chain
from ampere.relay.relay import Relay
from ampere.relay.router import Chain, has_models, no_model
from ampere.runtime.configuring import ConfigSource, Configuration
from ampere.runtime.engine import Engine

logger = logging.getLogger("ampere")


class Options:
    def __init__(
        self,
        db: str | PathLike[str],
        agents: Sequence[Any],
        model: Models | None,
        config: ConfigSource | None,
        deps: object,
        grants: Mapping[str, Iterable[Permission | str]],
        projections: Iterable[Projection],
        limits: Limits,
        clock: Clock,
        execute: bool | Collection[str],
    ) -> None:
        if not isinstance(clock(), datetime):
            raise UsageError("`clock` must give a datetime")
        self.db = db
        self.model = checked_chain(model)
        self.only_model: Chain = ()  # takes every call, whatever model that names
        self.deps = deps
        self.limits = limits
        self.clock = clock
        self.grants = _read_grants(grants)
        self.projections = [Runs(), Questions(), Timers(), Knowledge(), History()]
        self.projections += [Episodes(), Spending(), *projections]
        self.blueprints = [Blueprint(agent) for agent in agents]
        self.codec = codec_for(self.blueprints, limits)
        self.configuration = Configuration(config, self.codec.keys)
        configured = self.configuration.current
        plugins = {plugin.manifest.id for b in self.blueprints for plugin in b.plugins}
        names = [blueprint.name for blueprint in self.blueprints]
        self.executed = _chosen(execute, names)
        # Another process may run an agent that is not here, so only a near miss is suspect.
        rules: list[Budget | Route] = [*configured.budgets, *configured.routes]
        for agent in {rule.agent for rule in rules if rule.agent} - {*names}:
            for near in get_close_matches(agent, names, 1, 0.75):
                logger.warning("the configuration names the agent %s; is it %s?", agent, near)
        subjects = {name.lower(): name for name in (*names, *plugins)}
        for subject in {granted.subject for granted in self.grants} - {*names, *plugins}:
            for near in get_close_matches(subject.lower(), subjects, 1, 0.85):
                logger.warning("`grants` names %s; is it %s?", subject, subjects[near])
        for blueprint in self.blueprints:
            if names.count(blueprint.name) > 1:
                raise UsageError(f"two agents are named {blueprint.name}; give one another `name`")
            if blueprint.name in plugins:
                raise UsageError(
                    f"an agent and a plugin are both {blueprint.name}, and would share grants"
                )
            # Refused now, or opening would fail every run that was waiting to be resumed.
            needs_model = blueprint.needs_model and blueprint.name in self.executed
            if needs_model and not has_models(self.model, configured):
                raise no_model(blueprint.name)


def _chosen(execute: bool | Collection[str], names: Sequence[str]) -> Collection[str]:
    if isinstance(execute, bool):
        return names if execute else ()
    chosen = [execute] if isinstance(execute, str) else list(execute)
    if unknown := [name for name in chosen if name not in names]:
        raise UsageError(f"there is no agent {unknown[0]} to execute; there are {', '.join(names)}")
    return chosen


def codec_for(blueprints: Sequence[Blueprint], limits: Limits) -> Codec:
    codec = Codec([kind for blueprint in blueprints for kind in blueprint.event_types], limits)
    for blueprint in blueprints:
        codec.keys.learn(blueprint.agent.settings)
        for server in blueprint.servers:
            codec.keys.learn(server.env | server.headers)
    return codec


async def open_engine(options: Options) -> Engine:
    log = await asyncio.to_thread(Log, options.db, options.codec, options.clock())
    with ExitStack() as on_failure:
        on_failure.callback(log.close)
        projector = Projector(log, [Gists(log), *options.projections])
        bus = Bus(log, options.clock)
        on_failure.pop_all()
    world = partial(_world, options, bus, projector)
    kind: type[Engine] = (
        postgres("runtime.fleet.engine").FleetEngine if log.location.url else Engine
    )
    engine = kind(bus, world, options.blueprints, options.configuration, options.executed)
    try:
        engine.load_grants()
        for granted in options.grants:
            await _grant_once(engine, granted)
        await engine.start()
    except BaseException:
        await engine.close()
        raise
    return engine


def _world(options: Options, bus: Bus, projector: Projector, colleagues: Colleagues) -> World:
    limits, grants = options.limits, Grants()
    budgets = [budget for blueprint in options.blueprints for budget in blueprint.budgets]
    relay = Relay(
        bus,
        projector,
        grants,
        limits,
        options.model,
        lambda: options.configuration.current,
        budgets,
    )
    recall = Recall(projector, Meaning(bus, projector, relay), bus.now)
    parts = grants, projector, relay, recall, colleagues
    return World(limits, options.deps, *parts, options.only_model)


def _read_grants(
    grants: Mapping[str, Iterable[Permission | str]],
) -> list[builtin.PermissionGranted]:
    if not isinstance(grants, Mapping) or any(
        isinstance(held, str | Permission) for held in grants.values()
    ):
        raise UsageError('`grants` maps names to lists: grants={"Clerk": [NativeAction("refund")]}')
    return [
        builtin.PermissionGranted(
            subject=checked_subject(subject), permission=str(Permission.parse(permission))
        )
        for subject, held in grants.items()
        for permission in held
    ]


async def _grant_once(engine: Engine, granted: builtin.PermissionGranted) -> None:
    grants = engine.world.grants
    while granted.permission not in grants.of(granted.subject):
        with suppress(ConflictError):  # then someone else has spoken, perhaps to revoke it
            await engine.bus.append(GRANTS, grants.seq + 1, granted)
