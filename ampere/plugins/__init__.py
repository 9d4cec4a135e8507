"""The closed set of permissions that a tool can require."""

from ampere.plugins.permissions import (
    KnowledgeQuery,
    LinkAccess,
    McpServer,
    ModelAccess,
    NativeAction,
    NetworkDomain,
    Permission,
)

__all__ = [
    "KnowledgeQuery",
    "LinkAccess",
    "McpServer",
    "ModelAccess",
    "NativeAction",
    "NetworkDomain",
    "Permission",
]
