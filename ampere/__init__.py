"""Agents that can be watched, stopped, resumed and trusted.

The public API is the `__all__` of this module and of `ampere.arcs`, `ampere.cli`,
`ampere.config`, `ampere.evals`, `ampere.events`, `ampere.models`, `ampere.plugins`,
`ampere.projections`, `ampere.serving`, `ampere.surfaces`, `ampere.testing` and `ampere.ui`.
Everything else may change.
"""

from ampere.bus.encoding.record import Record
from ampere.bus.events.attachment import Attachment
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import Memory
from ampere.bus.events.messages import Message, Reply, ToolRequest, Usage
from ampere.bus.events.user_message import UserMessage
from ampere.errors import (
    AmpereError,
    Blocked,
    DivergenceError,
    LimitError,
    ModelError,
    NotFoundError,
    StorageError,
    ToolError,
    TryAgain,
    UsageError,
)
from ampere.limits import Limits
from ampere.plugins.tools.decorator import tool
from ampere.projections.trace import ToolUse
from ampere.propel.agent import Agent
from ampere.propel.agent_tool import agent_tool
from ampere.propel.context import Context
from ampere.propel.loop.summaries import Summarize
from ampere.propel.phases import Lesson, Observation, Outcome, Perception, Plan, Recollection
from ampere.propel.sparks.spark import Spark
from ampere.runtime.results import Question, Run
from ampere.runtime.runtime import Runtime
from ampere.runtime.streaming import Partial, Text, Thinking
from ampere.runtime.sync import SyncRuntime, run_sync

__all__ = [
    "Agent",
    "AmpereError",
    "Attachment",
    "Blocked",
    "Context",
    "DivergenceError",
    "Event",
    "Lesson",
    "LimitError",
    "Limits",
    "Memory",
    "Message",
    "ModelError",
    "NotFoundError",
    "Observation",
    "Outcome",
    "Partial",
    "Perception",
    "Plan",
    "Question",
    "Recollection",
    "Record",
    "Reply",
    "Run",
    "Runtime",
    "Spark",
    "StorageError",
    "Summarize",
    "SyncRuntime",
    "Text",
    "Thinking",
    "ToolError",
    "ToolRequest",
    "ToolUse",
    "TryAgain",
    "Usage",
    "UsageError",
    "UserMessage",
    "agent_tool",
    "run_sync",
    "tool",
]
