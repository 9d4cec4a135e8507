"""A server on the official SDK that uses the corners of the protocol."""

from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, TextContent
from pydantic import Field

LONG = "a_name_so_long_that_all_of_its_first_sixty_four_characters_are_shared_"

server = MCPServer("wide", instructions="Unlock first.", log_level="CRITICAL")
server.add_tool(lambda: "read", name=f"{LONG}read")
server.add_tool(lambda: "deleted", name=f"{LONG}delete")


@server.tool()
def greet(
    name: Annotated[str, Field(pattern=r"^\p{L}+$")],
) -> Annotated[str, Field(pattern=r"^\p{L}")]:
    return f"Hello, {name}."


@server.tool()
def rows() -> CallToolResult:
    return CallToolResult(
        content=[TextContent(text="One row.")], structured_content={"rows": [4711]}
    )


@server.tool()
async def unlock(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="fresh")
    await ctx.notify_tools_changed()
    return "unlocked"


server.run()
