"""What a runtime was given, checked before anything is opened."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from os import PathLike
from typing import Any

from ampere.bus.bus import Clock
from ampere.bus.encoding.codec import Codec
from ampere.bus.events import builtin
from ampere.errors import UsageError
from ampere.journal.recording import Recording
from ampere.limits import Limits
from ampere.plugins.a2a.plugin import A2A
from ampere.plugins.permissions.grants import checked_subject
from ampere.plugins.permissions.kinds import Permission
from ampere.projections.base import Projection
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec
from ampere.relay.budgets.budget import Budget
from ampere.relay.config import Route
from ampere.relay.model import Models, checked_chain
from ampere.relay.router import Chain, has_models, no_model
from ampere.runtime.configuration import ConfigSource, Configuration

logger = logging.getLogger("ampere")


class RuntimeOptions:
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
        # In an evaluation: what each run is given. Only an event addressed to an agent wakes it.
        self.services_for: Callable[[RunServices, Recording], RunServices] | None = None
        self.own_event: str | None = None  # the id of the one that `run_sync` publishes
        self.deps = deps
        self.limits = limits
        self.clock = clock
        self.grants = _read_grants(grants)
        self.projections = list(projections)
        self.specs = [AgentSpec(agent) for agent in agents]
        self.codec = codec_for(self.specs, limits)
        self.compressed = {
            name
            for spec in self.specs
            if spec.sparse_log
            for name in (spec.name, *(kind.__wire_name__ for kind in spec.triggers))
        }
        self.configuration = Configuration(config, self.codec.keys)
        configured = self.configuration.current
        plugins = {plugin.manifest.id for b in self.specs for plugin in b.plugins}
        names = [spec.name for spec in self.specs]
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
        for spec in self.specs:
            if names.count(spec.name) > 1:
                raise UsageError(f"two agents are named {spec.name}; give one another `name`")
            if spec.name in plugins:
                raise UsageError(
                    f"an agent and a plugin are both {spec.name}, and would share grants"
                )
            # Refused now, or opening would fail every run that was waiting to be resumed.
            needs_model = spec.needs_model and spec.name in self.executed
            if needs_model and not has_models(self.model, configured):
                raise no_model(spec.name)


def _chosen(execute: bool | Collection[str], names: Sequence[str]) -> Collection[str]:
    if isinstance(execute, bool):
        return names if execute else ()
    chosen = [execute] if isinstance(execute, str) else list(execute)
    if unknown := [name for name in chosen if name not in names]:
        raise UsageError(f"there is no agent {unknown[0]} to execute; there are {', '.join(names)}")
    return chosen


def codec_for(specs: Sequence[AgentSpec], limits: Limits) -> Codec:
    codec = Codec((), limits)
    declare_agents(codec, specs)
    return codec


def declare_agents(codec: Codec, specs: Sequence[AgentSpec]) -> None:
    """Their types of event, and their keys, which must be hidden."""
    codec.registry.add(*(kind for spec in specs for kind in spec.event_types))
    for spec in specs:
        codec.keys.learn(spec.agent.settings)
        for server in spec.servers:
            codec.keys.learn(server.env | server.headers)
        for remote in (plugin for plugin in spec.plugins if isinstance(plugin, A2A)):
            codec.keys.learn(remote.headers)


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
