"""What the runtime provides to every run. A replay uses none of it but `deps` and `limits`."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from ampere.journal.lost_history import LostHistory
from ampere.limits import Limits
from ampere.memory.recall import MemorySearch
from ampere.plugins.mcp.servers import McpServers
from ampere.plugins.permissions.grants import Grants
from ampere.projections.projector import Projector
from ampere.propel.child_runs import ChildRuns
from ampere.propel.joins import RunQueues
from ampere.propel.people.vault import Vault
from ampere.propel.stand_in import StandIn
from ampere.relay.relay import Relay
from ampere.relay.router import Chain

_TOOL_THREADS = 256


@dataclass(frozen=True)
class RunServices:
    limits: Limits
    deps: Any
    grants: Grants
    projector: Projector
    relay: Relay
    memory: MemorySearch
    child_runs: ChildRuns
    queues: RunQueues
    fork_model: Chain = ()
    lost_history: LostHistory | None = None
    stand_in: StandIn | None = None
    servers: McpServers = field(default_factory=McpServers)
    warned: set[str] = field(default_factory=set)  # agents that share memory without saying so
    vault: Vault = field(default_factory=Vault)
    threads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_TOOL_THREADS))
