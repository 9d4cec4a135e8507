"""An app's agents as the tools of an MCP server."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from ampere.bus.events.base import Builtin, Event
from ampere.cli.output.render import run_json
from ampere.cli.output.terminal import complain
from ampere.errors import AmpereError, UsageError, describe
from ampere.plugins.tools.tool import UntitledSchema
from ampere.propel.spec import AgentSpec
from ampere.runtime.runtime import Runtime, engine_of
from ampere.serving.access import Access
from ampere.serving.guard import Guard
from ampere.serving.server import listen

_LOOPBACK = "127.0.0.1"
_STATUS = types.Tool(
    name="run_status",
    description="See how a run that was waiting stands now.",
    input_schema={"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class AgentTools:
    """A client can start runs and read their results. Only a person answers their questions."""

    def __init__(self, runtime: Runtime, specs: Sequence[AgentSpec]) -> None:
        self._runtime = runtime
        self._tools: dict[str, tuple[AgentSpec, type[Event]]] = {}
        for spec in specs:
            kinds = [k for k in spec.triggers if k is not Event and not issubclass(k, Builtin)]
            for kind in kinds:
                name = spec.name + f"_{kind.__name__}" * (len(kinds) > 1)
                self._tools[re.sub(r"[^A-Za-z0-9_-]", "_", name)] = spec, kind
        self._server = Server("ampere", on_list_tools=self._list, on_call_tool=self._call)

    async def serve_stdio(self) -> None:
        async with stdio_server() as (incoming, outgoing):
            with redirect_stdout(sys.stderr):  # or what an agent prints is flushed to the wire
                await self._server.run(
                    incoming, outgoing, self._server.create_initialization_options()
                )

    async def serve_http(self, port: int) -> None:
        """Given a loopback host, the SDK refuses any foreign `Host` or `Origin`."""
        unguarded = self._server.streamable_http_app(host=_LOOPBACK)
        access = Access(self._runtime)
        guarded = Guard(unguarded, access, unscoped=unguarded.routes)

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            await (guarded if access.is_protected else unguarded)(scope, receive, send)

        with listen(_LOOPBACK, port) as listener:
            complain(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/mcp", "serving")
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
            await uvicorn.Server(config).serve([listener])

    async def _list(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=f"Give the agent {spec.name} a {kind.__name__}. "
                + spec.docstring.partition("\n")[0],
                input_schema=kind.model_json_schema(schema_generator=UntitledSchema),
            )
            for name, (spec, kind) in self._tools.items()
        ]
        return types.ListToolsResult(tools=[*tools, _STATUS])

    async def _call(self, _: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await self._run(asked.name, asked.arguments or {})
        except (AmpereError, ValidationError) as error:
            why = types.TextContent(text=describe(error))
            return types.CallToolResult(content=[why], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=json.dumps(result, ensure_ascii=False))],
            structured_content=result,
            is_error=result["status"] in ("failed", "cancelled"),
        )

    async def _run(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name in self._tools:
            spec, kind = self._tools[name]
            event = kind.model_validate_json(json.dumps(arguments))
            run = await self._runtime.run(event, spec.name)
        elif name == _STATUS.name:
            # The whole id only, so that a client cannot come upon another's run by guessing.
            if (
                found := await engine_of(self._runtime).waiter.find(str(arguments.get("id")))
            ) is None:
                raise UsageError("there is no run with that id")
            run = found
        else:
            raise UsageError(f"there is no tool named {name}")
        return run_json(run) | ({"reason": run.reason} if run.reason else {})
