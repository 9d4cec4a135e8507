"""A remote agent, as an agent declares it."""

import re
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from ampere.errors import UsageError, needs_extra
from ampere.plugins.permissions.kinds import NetworkDomain
from ampere.plugins.plugin import GeneratedTools, Manifest
from ampere.plugins.tools.decorator import tool
from ampere.plugins.tools.tool import ToolContext


class A2A(GeneratedTools):
    """Offers the agent whose card is under `url` as the tool `ask_ID`.

    id: what its grant is given to. It needs `network_domain` for the host.
    description: tells the model what the remote agent is for.
    approval: ask a person before each call.
    timeout: seconds that a task may take; `Limits.tool_seconds` by default.
    """

    def __init__(
        self,
        url: str,
        *,
        id: str = "a2a",
        description: str = "Ask a remote agent.",
        headers: Mapping[str, str] | None = None,
        approval: bool = False,
        timeout: float | None = None,
    ) -> None:
        if not (re.match(r"https?://", url) and (host := urlsplit(url).hostname)):
            raise UsageError("an A2A agent's address begins with http:// or https://")
        if not find_spec("a2a"):
            raise UsageError(needs_extra("A2A needs", "a2a"))
        self.manifest = Manifest(id, id, "", description, [NetworkDomain(host)])
        self.url = url.removesuffix("/.well-known/agent-card.json")
        self.headers = dict(headers or {})
        self.approval = approval
        self.timeout = timeout

    @property
    def _tools(self) -> Sequence[Callable[..., Any]]:
        @tool(idempotent=True, approval=self.approval, timeout=self.timeout)
        async def ask(ctx: ToolContext, message: str, task: str = "") -> Any:
            from ampere.plugins.a2a.client import ask_remote  # slow to import

            return await ask_remote(ctx, self.manifest.id, self.url, self.headers, message, task)

        ask.__name__ = f"ask_{self.manifest.id}"
        ask.__doc__ = (
            f"{self.manifest.description}\n\n"
            "If it needs input, it gives a task's id. Pass that as `task` with your reply."
        )
        return [ask]
