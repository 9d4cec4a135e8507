"""Read models: tables of your own, kept up to date from the log, and the trace."""

from ampere.projections.base import Projection
from ampere.projections.trace import (
    AgentCall,
    Denial,
    EventNote,
    HookCall,
    ModelCall,
    PersonCall,
    Trace,
)

__all__ = [
    "AgentCall",
    "Denial",
    "EventNote",
    "HookCall",
    "ModelCall",
    "PersonCall",
    "Projection",
    "Trace",
]
