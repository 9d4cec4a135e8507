"""What a run can reach when it goes live. A replay touches none of it but `deps` and `limits`."""

from dataclasses import dataclass, field
from typing import Any

from anyio import CapacityLimiter

from ampere.limits import Limits
from ampere.plugins.grants import Grants
from ampere.projections.projector import Projector
from ampere.propel.vault import Vault
from ampere.relay.model import Model
from ampere.relay.relay import Relay

_TOOL_THREADS = 256


@dataclass(frozen=True)
class World:
    limits: Limits
    relay: Relay
    projector: Projector = field(repr=False)
    deps: Any = None
    default_model: str | Model | None = None
    fork_model: str | Model | None = None
    grants: Grants = field(default_factory=Grants)
    vault: Vault = field(default_factory=Vault)
    threads: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(_TOOL_THREADS))
