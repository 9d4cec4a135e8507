"""What a run can reach when it goes live. A replay touches none of it but `deps` and `limits`."""

from dataclasses import dataclass, field
from typing import Any

from anyio import CapacityLimiter

from ampere.limits import Limits
from ampere.memory.recall import Recall
from ampere.plugins.grants import Grants
from ampere.plugins.mcp import McpServers
from ampere.projections.projector import Projector
from ampere.propel.asking import Colleagues
from ampere.propel.vault import Vault
from ampere.relay.relay import Relay
from ampere.relay.router import Chain

_TOOL_THREADS = 256


@dataclass(frozen=True)
class World:
    limits: Limits
    deps: Any
    grants: Grants
    projector: Projector
    relay: Relay
    recall: Recall
    colleagues: Colleagues
    fork_model: Chain = ()
    servers: McpServers = field(default_factory=McpServers)
    vault: Vault = field(default_factory=Vault)
    threads: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(_TOOL_THREADS))
