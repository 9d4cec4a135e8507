"""Makes an arc's agents from its roles, and says what they would need to be granted."""

import copy
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ampere.arcs.board_tools.plugin import BoardTools
from ampere.arcs.definition.builtin_arcs import instructions_for
from ampere.arcs.definition.role import Role
from ampere.arcs.definition.spec import ArcSpec
from ampere.arcs.events import Assignment, Turn
from ampere.arcs.team.member import OUTPUT_TYPES, Member
from ampere.errors import UsageError
from ampere.plugins.builtin.files import Files
from ampere.plugins.builtin.terminal import Terminal
from ampere.plugins.permissions.kinds import FileRead, FileWrite, Permission
from ampere.plugins.plugin import Plugin, installed
from ampere.propel.agent import Agent
from ampere.propel.sparks.spark import Spark
from ampere.propel.spec import AgentSpec
from ampere.relay.catalogue import Needs

T = TypeVar("T", bound=Terminal)

GRANTABLE = ("files", "terminal", "board")


def build_members(arc: ArcSpec) -> list[Agent[Any, Any]]:
    agents = [(role, _agent_for(arc, role)) for role in arc.roles if not role.command]
    speakers = [agent.name for _, agent in agents if issubclass(Turn, AgentSpec(agent).triggers)]
    for role, agent in agents:
        agent.plugins = [*agent.plugins, *(_plugin(arc, role, p, speakers) for p in role.plugins)]
        about = "" if role.agent else instructions_for(role)
        sparks = [_spark(arc.project, spark) for spark in role.sparks]
        agent.sparks = [*agent.sparks, Spark(f"Role:{role.role}", about, role=role.role), *sparks]
        needs = agent.needs or Needs()
        floors = [f for f in (arc.minimum_rung, role.minimum_rung, needs.quality) if f is not None]
        agent.needs = replace(needs, quality=max(floors)) if floors else agent.needs
    return [agent for _, agent in agents]


def _agent_for(arc: ArcSpec, role: Role) -> Agent[Any, Any]:
    agent: Agent[Any, Any] = Member()
    if role.agent is not None:
        agent = role.agent() if isinstance(role.agent, type) else copy.copy(role.agent)
        own = AgentSpec(agent)
        if not issubclass(Assignment, own.triggers):
            raise UsageError(f"{own.name} cannot play {role.role}: an Assignment must wake it")
        for gives in {OUTPUT_TYPES[step.wants] for step in arc.steps if step.role is role} - {str}:
            if not any(issubclass(kind, gives) for kind in own.outputs):
                raise UsageError(
                    f"{own.name} cannot play {role.role}: it gives no {gives.__name__}"
                )
    agent.name = arc.agent_name(role)
    return agent


def terminal(arc: ArcSpec, kind: type[T]) -> T:
    """Its commands also find this Python, with what is installed in it."""
    python = [*dict.fromkeys([sys.prefix, sys.base_prefix])]
    return kind(arc.workspace, programs=python, timeout=arc.command_seconds)


def _plugin(arc: ArcSpec, role: Role, plugin: Plugin | str, speakers: list[str]) -> Plugin | str:
    match plugin:
        case "files":
            return Files(arc.workspace)
        case "terminal":
            return terminal(arc, Terminal)
        case "board":
            return BoardTools(speakers)
        case str() if plugin not in installed():
            known = ", ".join(sorted({*installed(), *GRANTABLE}))
            raise UsageError(f"{role.role} names the unknown plugin {plugin!r}; there are {known}")
    return plugin


def _spark(project: Path, spark: Spark | str) -> Spark:
    if isinstance(spark, Spark):
        return spark
    for file in (project / ".ampere/sparks").glob("*.spark.md"):
        if file.name.casefold() == f"{spark}.spark.md".casefold():
            return Spark.load(file)
    return Spark(spark, f"Bring to this what you know of {spark}.")


def permissions(
    agents: Sequence[Agent[Any, Any]], plugins: Sequence[str]
) -> dict[str, list[Permission]]:
    if unknown := [name for name in plugins if name not in GRANTABLE]:
        raise UsageError(f"an arc can be allowed {', '.join(GRANTABLE)}, not {unknown[0]!r}")
    granted: dict[str, list[Permission]] = {}
    for agent in agents:
        for plugin in agent.plugins:
            if isinstance(plugin, Plugin) and plugin.manifest.id in plugins:
                held = granted.setdefault(agent.name, [])
                held += plugin.manifest.requires
                if isinstance(plugin, Files | Terminal):
                    held += [FileRead(plugin.root), FileWrite(plugin.root)]
    return granted
