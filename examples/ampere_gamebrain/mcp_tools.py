"""The agent's routes as the tools of an MCP server."""

from typing import Any

import httpx
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from ampere import AmpereError
from ampere_gamebrain.channel import Order
from ampere_gamebrain.client import call
from ampere_gamebrain.conditions import Condition
from ampere_gamebrain.contract import TurnPolicy
from ampere_gamebrain.directives import Comparator, Metric
from ampere_gamebrain.standing import Entry, Intent

Json = dict[str, Any]

_INSTRUCTIONS = (
    "You play one faction in a strategy game. Take a decision with next_decision, pick one id "
    "from its action_space, and give it to submit_orders with your reason. Then take the next."
)


def server(client: httpx.AsyncClient) -> MCPServer:
    tools = MCPServer("ampere-gamebrain", instructions=_INSTRUCTIONS, log_level="WARNING")

    async def post(path: str, arguments: Json) -> Json:
        body = {k: v for k, v in arguments.items() if v is not None and k != "post"}
        try:
            return await call(client, "POST", path, body)
        except AmpereError as error:
            raise ToolError(str(error)) from None

    @tools.tool()
    async def next_decision(wait: float = 30) -> Json:
        """Take the oldest open decision, waiting up to `wait` seconds (110 at most) for one."""
        return await post("agent/next", locals())

    @tools.tool()
    async def submit_orders(
        decision_id: str,
        action_id: str,
        reason: str | None = None,
        cited: list[str] | None = None,
        followed: list[str] | None = None,
        overrode: list[str] | None = None,
        policy: TurnPolicy | None = None,
    ) -> Json:
        """Answer with an offered id, or `defer`. Name the facts and directives that you weighed.

        A `policy` decides the rest of the turn, but for the bases and units that it lists.
        """
        return await post("agent/submit", locals())

    @tools.tool()
    async def issue_directive(
        decision_id: str,
        id: str,
        intent: str,
        metric: Metric,
        comparator: Comparator,
        target: float | None = None,
        baseline: float | None = None,
        priority: int = 5,
        entities: list[str] | None = None,
        horizon_turn: int | None = None,
        rationale: str | None = None,
    ) -> Json:
        """Set a measurable goal for later decisions. It takes effect when this one is submitted."""
        return await post("agent/directive", locals())

    @tools.tool()
    async def decisions_waiting() -> Json:
        """List the open decisions."""
        return await post("agent/waiting", {})

    @tools.tool()
    async def what_if(decision_id: str, action_id: str) -> Json:
        """See what the guards would say of an action, and the metrics that it would leave."""
        return await post("agent/whatif", locals())

    @tools.tool()
    async def order_outcomes(cursor: int = 0) -> Json:
        """Read what the engine did with earlier answers. Pass back the cursor for newer ones."""
        return await post("agent/outcomes", locals())

    @tools.tool()
    async def issue_order(
        verb: str, args: list[int], intent: Intent | None = None, timeout_s: float = 5
    ) -> Json:
        """Command the game unasked: `move veh x y`, `skip veh` or `build base item`."""
        return await post("order", locals())

    @tools.tool()
    async def issue_orders(orders: list[Order], timeout_s: float = 5) -> Json:
        """Send up to 32 commands together."""
        return await post("order", locals())

    @tools.tool()
    async def submit_turn_plan(faction_id: int, turn: int, entries: list[Entry]) -> Json:
        """Answer a turn's decisions before they are raised."""
        return await post("agent/plan", locals())

    @tools.tool()
    async def queue_answer(
        faction_id: int,
        surface_id: str,
        action_id: str,
        predicates: list[Condition],
        base_id: int | None = None,
        until_turn: int | None = None,
        reason: str | None = None,
    ) -> Json:
        """Give one answer to a surface for as long as every predicate holds."""
        return await post("agent/queue", locals())

    return tools
