"""The runtime's connections to MCP servers. `client.py` is imported on first use."""

import asyncio
import importlib
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ampere.errors import ToolError, needs_extra
from ampere.plugins.mcp.plugin import Mcp
from ampere.plugins.tools.tool import Tool

if TYPE_CHECKING:
    from ampere.plugins.mcp.client import Connection

logger = logging.getLogger("ampere")

NEEDS_EXTRA = needs_extra("MCP needs", "mcp")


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
                client = await asyncio.to_thread(importlib.import_module, f"{__package__}.client")
            except ImportError:
                logger.warning("%s", NEEDS_EXTRA)
                raise ToolError(NEEDS_EXTRA) from None
            self._connections.setdefault(server, client.Connection(server))
        return await self._connections[server].tools()

    async def close(self) -> None:
        closing = (connection.close() for connection in self._connections.values())
        for result in await asyncio.gather(*closing, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
