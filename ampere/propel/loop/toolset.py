"""Which tools one run can reach, and what the gate says of each."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ampere.bus.events.builtin import PermissionDenied, Setup
from ampere.bus.events.messages import ToolSchema
from ampere.errors import ToolError
from ampere.journal.journal import Journal
from ampere.memory.rereading import REREAD
from ampere.plugins.mcp.plugin import Mcp
from ampere.plugins.permissions.gate import Denied, gate, narrowed
from ampere.plugins.permissions.kinds import Derived, Permission
from ampere.plugins.tools.tool import Policy, SchemaTool, Step, Tool
from ampere.propel.editions import schema_in
from ampere.propel.loop.config import LoopConfig
from ampere.propel.services import RunServices
from ampere.propel.sparks.spark import Spark, added_sparks, bounds_of

_FROM_SERVER = "The MCP server whose tools begin with "


class Toolset:
    def __init__(self, config: LoopConfig, journal: Journal, services: RunServices) -> None:
        self._config = config
        self._journal = journal
        self._services = services
        self.own = config.tools
        self.reread: Callable[..., Any] | None = None  # set by whoever can reread the conversation

    @property
    def sparks(self) -> Sequence[Spark]:
        return self._config.sparks + added_sparks()

    async def offer(self) -> tuple[tuple[ToolSchema, ...], list[PermissionDenied]]:
        """What a model may be told of, and why not the rest."""
        tools, denials = self._config.tools, list(self._config.broken_plugins)
        for server in self._config.servers:
            try:
                tools = {**await self._tools_of(server), **tools}
            except Denied as denied:
                denials.append(denied.denial)
        offered = []
        for tool in tools.values():
            if denial := self.check(tool):
                denials.append(denial)
            else:
                offered.append(tool.schema)
        return tuple(sorted(offered, key=self._is_remote)), denials

    def offer_again(self, recorded: Setup) -> tuple[ToolSchema, ...]:
        """For a replay: today's tools and sparks, with the grants and servers of the record."""
        own = [schema_in(self._journal, tool, recorded) for tool in self._config.tools.values()]
        return tuple(
            schema
            for schema in (*own, *filter(self._is_remote, recorded.tools))
            if schema.name not in recorded.withheld
            and all(bounds_of(spark).allow_tool(schema.name) for spark in self.sparks)
        ) + tuple(schema for schema in recorded.tools if self._is_rereader(schema.name))

    def instructions(self, offered: Sequence[ToolSchema]) -> str:
        """What MCP servers say of their tools, for those that have any on offer."""
        return "\n\n".join(
            f"{_FROM_SERVER}{server.manifest.id}_ says:\n{text}"
            for server in self._config.servers
            if (text := self._services.servers.instructions(server))
            and any(server.owns(tool.name) and self._is_remote(tool) for tool in offered)
        )

    def instructions_again(self, recorded: Setup) -> str:
        """For a replay, which reaches no server."""
        return "".join(recorded.instructions.partition(_FROM_SERVER)[1:])

    def may_have(self, name: str) -> bool:
        """Without asking any server."""
        is_own = name in self._config.tools or self._is_rereader(name)
        return is_own or any(server.owns(name) for server in self._config.servers)

    async def find(self, name: str) -> Tool | None:
        """Raises `Denied` if the tool's server is not allowed, or cannot be reached."""
        if tool := self._config.tools.get(name):
            return tool
        if self.reread and self._is_rereader(name):
            return SchemaTool(self.reread, REREAD, Policy(read_only=True))
        for server in self._config.servers:
            if server.owns(name) and (tool := (await self._tools_of(server)).get(name)):
                return tool
        return None

    def check(self, tool: Tool, arguments: dict[str, Any] | None = None) -> PermissionDenied | None:
        """Without arguments, whether any call of the tool could be allowed."""
        # The rereader shows a model only what it has been sent before.
        for spark in () if isinstance(tool, Step) or tool.schema is REREAD else self.sparks:
            if not bounds_of(spark).allow_tool(tool.name):
                return narrowed(tool.name, bounds_of(spark))
        required = tool.policy.requires if arguments is None else tool.required(arguments)
        return self.gate(tool.name, tool.plugin, required)

    def gate(
        self, target: str, plugin: str | None, required: Iterable[Permission | Derived]
    ) -> PermissionDenied | None:
        grants = self._services.grants.of(self._config.name, plugin)
        return gate(target, required, grants, [bounds_of(spark) for spark in self.sparks])

    async def _tools_of(self, server: Mcp) -> dict[str, Tool]:
        plugin, name = server.manifest.id, f"plugin {server.manifest.id}"
        if denial := self.gate(name, plugin, server.manifest.requires):  # so it is never started
            raise Denied(denial)
        if not self._services.servers.is_ready(server):
            await self._journal.commit_results()
        try:
            return dict(await self._services.servers.tools(server))
        except ToolError as error:
            raise Denied(PermissionDenied(target=name, reason="error", detail=str(error))) from None

    def _is_rereader(self, name: str) -> bool:
        is_free = name == REREAD.name and name not in self._config.tools
        return is_free and self._journal.patched("ampere.context")

    def _is_remote(self, schema: ToolSchema) -> bool:
        if schema.name in self._config.tools or self._is_rereader(schema.name):
            return False
        return any(server.owns(schema.name) for server in self._config.servers)
