"""An MCP server, as an agent declares it."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from ampere.errors import UsageError
from ampere.plugins.permissions.kinds import McpServer
from ampere.plugins.plugin import Manifest, Plugin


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
        """Whether a tool of this name would be this server's."""
        return tool.startswith(f"{self.manifest.id}_")
