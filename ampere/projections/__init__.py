"""Read models: tables of your own, kept up to date from the log, and the trace."""

from ampere.projections.base import Projection
from ampere.projections.trace import (
    Denial,
    EventNote,
    ModelCall,
    PersonCall,
    PhaseTrace,
    ToolUse,
    Trace,
)

__all__ = [
    "Denial",
    "EventNote",
    "ModelCall",
    "PersonCall",
    "PhaseTrace",
    "Projection",
    "ToolUse",
    "Trace",
]
