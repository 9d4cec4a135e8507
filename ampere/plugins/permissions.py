"""Permissions. Two match when their kind and value are exactly equal."""

from dataclasses import dataclass
from typing import ClassVar

from ampere.errors import UsageError


@dataclass(frozen=True)
class Permission:
    """Written `KIND:VALUE` on the command line and on the log."""

    kind: ClassVar[str]
    value: str

    def __post_init__(self) -> None:
        if type(self) not in _KINDS.values():
            raise UsageError(f"the kinds of permission are fixed: {', '.join(_KINDS)}")
        value = self.value
        if not (
            isinstance(value, str) and value and value == value.strip() and value.isprintable()
        ):
            raise UsageError(f"{self.kind} needs a value with no space around it, not {value!r}")

    def __str__(self) -> str:
        return f"{self.kind}:{self.value}"

    @staticmethod
    def parse(text: "str | Permission") -> "Permission":
        kind, _, value = str(text).partition(":")
        if kind not in _KINDS:
            raise UsageError(
                f"{str(text)!r} is not a permission: write KIND:VALUE, "
                f"where KIND is one of {', '.join(_KINDS)}"
            )
        return _KINDS[kind](value)


class NativeAction(Permission):
    """An action that your own code performs, such as `refund`."""

    kind = "native_action"


class NetworkDomain(Permission):
    """A host."""

    kind = "network_domain"


class McpServer(Permission):
    """An MCP server's URI."""

    kind = "mcp_server"


class KnowledgeQuery(Permission):
    """A scope of knowledge."""

    kind = "knowledge_query"


class LinkAccess(Permission):
    """A linked account or resource."""

    kind = "link_access"


class ModelAccess(Permission):
    """A model's name. Configuring a model grants it, so this is only ever revoked and restored."""

    kind = "model"


_KINDS = {kind.kind: kind for kind in Permission.__subclasses__()}
