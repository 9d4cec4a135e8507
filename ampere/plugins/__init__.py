"""Plugins, the three built-in ones, MCP servers, and the closed set of permissions."""

from ampere.plugins.fetch import Fetch
from ampere.plugins.files import Files
from ampere.plugins.mcp import Mcp
from ampere.plugins.permissions import (
    FileRead,
    FileWrite,
    KnowledgeQuery,
    LinkAccess,
    McpServer,
    ModelAccess,
    NativeAction,
    NetworkDomain,
    Permission,
)
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.terminal import Terminal

__all__ = [
    "Fetch",
    "FileRead",
    "FileWrite",
    "Files",
    "KnowledgeQuery",
    "LinkAccess",
    "Manifest",
    "Mcp",
    "McpServer",
    "ModelAccess",
    "NativeAction",
    "NetworkDomain",
    "Permission",
    "Plugin",
    "Terminal",
]
