"""Plugins, the built-in ones, MCP servers, and the closed set of permissions."""

from ampere.plugins.a2a.plugin import A2A
from ampere.plugins.builtin.fetch import Fetch
from ampere.plugins.builtin.files import Files
from ampere.plugins.builtin.terminal import Terminal
from ampere.plugins.documents.plugin import Documents
from ampere.plugins.mcp.plugin import Mcp
from ampere.plugins.permissions.kinds import (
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

__all__ = [
    "A2A",
    "Documents",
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
