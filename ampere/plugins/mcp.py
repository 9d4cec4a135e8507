"""MCP servers as plugins. `mcp_client.py` talks to them, and is imported on first use."""

import asyncio
import importlib
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ampere.errors import ToolError, UsageError, needs_extra
from ampere.plugins.permissions import McpServer
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.tools import Tool

if TYPE_CHECKING:
    from ampere.plugins.mcp_client import Connection

logger = logging.getLogger("ampere")

NEEDS_EXTRA = needs_extra("MCP needs", "mcp")


class Mcp(Plugin):
    """A server at a URL, or one started by a command. Its tool `x` is offered as `ID_x`.

    approval: ask a person before each call.
    trust_hints: believe the server when it calls a tool read-only or idempotent.
    """

    def __init__(
        self,
        id: str,
        server: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        approval: bool = False,
        trust_hints: bool = False,
        connect_seconds: float = 30,
    ) -> None:
        if not server or (isinstance(server, str) and not server.startswith(("http:", "https:"))):
            raise UsageError(f"the MCP server {id} is a URL, or a command as a list of words")
        # A command, and the login or query of a URL, may hold a secret.
        uri = f"stdio:{id}"
        if isinstance(server, str):
            parts = urlsplit(server)
            uri = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.manifest = Manifest(id, id, "", "An MCP server.", [McpServer(uri)])
        self.server = server
        self.env = dict(env or {})
        self.headers = dict(headers or {})
        self.approval = approval
        self.trust_hints = trust_hints
        self.connect_seconds = connect_seconds

    def owns(self, tool: str) -> bool:
        return tool.startswith(f"{self.manifest.id}_")


class McpServers:
    """One connection to each server. The runtime owns it, so no run's end closes it."""

    def __init__(self) -> None:
        self._connections: dict[Mcp, Connection] = {}

    def is_ready(self, server: Mcp) -> bool:
        connection = self._connections.get(server)
        return connection is not None and connection.is_up and not connection.is_stale

    def instructions(self, server: Mcp) -> str:
        return self._connections[server].instructions if server in self._connections else ""

    async def tools(self, server: Mcp) -> Mapping[str, Tool]:
        """Raises `ToolError` if the server cannot be reached."""
        if server not in self._connections:
            try:
                client = await asyncio.to_thread(importlib.import_module, f"{__name__}_client")
            except ImportError:
                logger.warning("%s", NEEDS_EXTRA)
                raise ToolError(NEEDS_EXTRA) from None
            self._connections.setdefault(server, client.Connection(server))
        return await self._connections[server].tools()

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))
