"""What the loop needs to know of an agent. `AgentSpec` makes one for each execution."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ampere.bus.events.builtin import PermissionDenied
from ampere.plugins.mcp.plugin import Mcp
from ampere.plugins.tools.tool import Tool
from ampere.propel.loop.summaries import Summarize
from ampere.propel.sparks.spark import Spark
from ampere.relay.catalogue import Needs
from ampere.relay.output_schema import OutputSchema
from ampere.relay.router import Chain


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopConfig:
    name: str
    overridden: Collection[str]  # the hooks that are the user's own code
    docstring: str
    instructions: Callable[[Any], str | Awaitable[str]]
    hooks: Mapping[str, Callable[..., Any]]  # the guards and wrappers among them
    model_settings: Callable[[Any], Any] | None
    output: OutputSchema
    models: Chain
    settings: Mapping[str, Any]
    tags: Sequence[str]
    needs: Needs | None
    priority: int
    max_steps: int | None
    compaction: Summarize | None
    memory_mode: str | None
    outage_seconds: float
    overlap: str
    conversation: str | None
    tools: Mapping[str, Tool]
    servers: Sequence[Mcp]
    broken_plugins: Sequence[PermissionDenied]
    sparks: tuple[Spark, ...]
    teams: Sequence[str]
