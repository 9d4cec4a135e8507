"""A connection to one MCP server, on the official SDK."""

import asyncio
import base64
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import SessionNotFoundError
from pydantic_core import from_json, to_json

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import ToolSchema
from ampere.errors import ToolError, describe
from ampere.journal.call_ids import derive_id
from ampere.plugins.mcp.plugin import Mcp
from ampere.plugins.tools.tool import Policy, SchemaTool, Tool

logger = logging.getLogger("ampere")

_RETRY_SECONDS = 10
_LONGEST_RESULT = 32 * 2**20  # the SDK's own bound is below `Limits.event_bytes`


class Connection:
    def __init__(self, server: Mcp) -> None:
        self._server = server
        self._client: Client | None = None
        self._tools: dict[str, Tool] = {}
        self._holder: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._hang_up = asyncio.Event()
        self._failure = ""
        self._retry_at = 0.0
        self._listing = asyncio.Lock()
        self.is_stale = False
        self.instructions = ""

    @property
    def is_up(self) -> bool:
        return self._client is not None

    async def tools(self) -> Mapping[str, Tool]:
        now = asyncio.get_running_loop().time()
        if self._holder and self._hang_up.is_set():
            await asyncio.wait([self._holder])
        if (self._holder is None or self._holder.done()) and now >= self._retry_at:
            self._settled.clear()
            self._hang_up.clear()
            self._holder = asyncio.create_task(self._hold())
        await self._settled.wait()
        if not self.is_up:
            raise ToolError(self._failure)
        async with self._listing:
            if self.is_stale and self._client:
                await self._list_again(self._client)
        return self._tools

    async def close(self) -> None:
        self._hang_up.set()
        if self._holder:
            if not self._settled.is_set():
                self._holder.cancel()
            await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        """The SDK's context must be entered and left by one task."""
        seconds, name = self._server.connect_seconds, self._server.manifest.id
        self._failure = f"the MCP server {name} has gone away"
        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                async with asyncio.timeout(seconds) as deadline, AsyncExitStack() as stack:
                    transport = await self._transport(stack, complaints)
                    client = await stack.enter_async_context(
                        # A result that the tool has worked for is not lost to its output schema.
                        Client(transport, message_handler=self._hear, validate_tool_results=False)
                    )
                    await self._subscribe(client, stack)
                    self.instructions = client.instructions or ""
                    self._tools = await self._list(client)
                    deadline.reschedule(None)
                    self._client = client
                    self._settled.set()
                    await self._hang_up.wait()
            except Exception as error:
                if not self._settled.is_set():
                    why = f"no answer in {seconds:g} s" if deadline.expired() else _cause(error)
                    self._failure = f"cannot reach the MCP server {name}: {why}{_last(complaints)}"
                    self._retry_at = asyncio.get_running_loop().time() + _RETRY_SECONDS
                logger.warning("%s", self._failure)
            finally:
                self._client = None
                self._settled.set()

    async def _transport(self, stack: AsyncExitStack, complaints: Any) -> Any:
        server = self._server
        if isinstance(server.server, str):
            http = httpx2.AsyncClient(headers=server.headers, timeout=None)
            await stack.enter_async_context(http)
            return streamable_http_client(
                server.server, http_client=http, max_sse_event_size=_LONGEST_RESULT
            )
        command, *arguments = map(str, server.server)
        parameters = StdioServerParameters(command=command, args=arguments, env=server.env)
        return stdio_client(parameters, complaints)

    async def _list(self, client: Client) -> dict[str, Tool]:
        self.is_stale = False
        pages = [await client.list_tools(cache_mode="refresh")]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor))
        listed = [tool for page in pages for tool in page.tools]
        names = _offered_names(self._server.manifest.id, [tool.name for tool in listed])
        return {
            name: _remote_tool(self, self._server, name, tool)
            for name, tool in zip(names, listed, strict=True)
        }

    async def _list_again(self, client: Client) -> None:
        try:
            async with asyncio.timeout(self._server.connect_seconds):
                self._tools = await self._list(client)
        except Exception as error:  # the tools that it had are better than none
            name = self._server.manifest.id
            logger.warning("cannot list the tools of %s again: %s", name, _cause(error))

    async def _hear(self, message: object) -> None:
        self.is_stale |= isinstance(message, types.ToolListChangedNotification)

    async def _subscribe(self, client: Client, stack: AsyncExitStack) -> None:
        """From the protocol of July 2026 on, a server tells only those who ask."""

        async def follow() -> None:
            with suppress(SubscriptionLost):
                async for _ in changes:
                    self.is_stale = True

        if (tools := client.server_capabilities.tools) and tools.list_changed:
            with suppress(ListenNotSupportedError, MCPError):
                changes = await stack.enter_async_context(client.listen(tools_list_changed=True))
                stack.callback(asyncio.create_task(follow()).cancel)

    async def call(self, name: str, arguments: dict[str, Any], *, again: bool = False) -> object:
        await self.tools()
        client = self._client
        assert client is not None
        try:
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            was_unheard = isinstance(error, SessionNotFoundError) and not again
            if error.code != types.CONNECTION_CLOSED and not was_unheard:
                raise ToolError(describe(error)) from None
            if self._client is client:
                self._client = None
                self._hang_up.set()
            if was_unheard:  # the server has restarted, or has let the session expire
                return await self.call(name, arguments, again=True)
            raise ToolError(f"{self._failure}, and the call may have taken effect") from None
        parts = [_read(block) for block in result.content]
        texts = [part for part in parts if isinstance(part, str)]
        if result.is_error:
            raise ToolError("\n".join(texts) or f"{name} failed")
        if not parts:
            return result.structured_content
        if (structured := result.structured_content) and not _repeats(texts, structured):
            texts.append(text := to_json(structured).decode())
            parts.append(text)
        return "\n".join(texts) if len(texts) == len(parts) else parts


def _remote_tool(connection: Connection, server: Mcp, name: str, listed: types.Tool) -> Tool:
    async def call(**arguments: Any) -> Any:
        return await connection.call(listed.name, arguments)

    hints = (listed.annotations if server.trust_hints else None) or types.ToolAnnotations()
    policy = Policy(
        tuple(server.manifest.requires),
        bool(hints.idempotent_hint),
        bool(hints.read_only_hint),
        server.approval,
    )
    tool = SchemaTool(call, ToolSchema(name, listed.description or "", listed.input_schema), policy)
    tool.plugin = server.manifest.id
    return tool


def _offered_names(plugin: str, listed: Sequence[str]) -> list[str]:
    """Names that every provider takes. Two that would come out alike each end in their hash."""
    whole = [f"{plugin}_{name}" for name in listed]
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] for name in whole]
    uses = Counter(plain)
    return [
        name if uses[name] == 1 or name == given else f"{name[:55]}_{derive_id(given)[:8]}"
        for given, name in zip(whole, plain, strict=True)
    ]


def _repeats(texts: Sequence[str], structured: object) -> bool:
    """Whether the text says all that the structured result does, as the protocol advises."""
    said: list[object] = []
    for text in texts:
        try:
            said.append(from_json(text))
        except ValueError:
            said.append(text)
    forms = [*said, *texts, said, list(texts)]
    return structured in forms or structured in [{"result": form} for form in forms]


def _read(block: types.ContentBlock) -> str | Attachment:
    match block:
        case types.TextContent(text=text):
            return text
        case types.ImageContent(data=data, mime_type=kind) if kind.startswith("image/"):
            return Attachment(base64.b64decode(data), kind)
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(
            resource=types.BlobResourceContents(blob=data, mime_type="application/pdf")
        ):
            return Attachment(base64.b64decode(data), "application/pdf")
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[{block.type} content, which cannot be shown]"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return describe(error)


def _last(complaints: IO[str]) -> str:
    """A server that will not start says why on its standard error."""
    complaints.seek(0)
    with suppress(IndexError):
        return f" ({complaints.read().strip().splitlines()[-1][:300]})"
    return ""
