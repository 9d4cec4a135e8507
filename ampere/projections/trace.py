"""What a run did, as data. `trace_builder.py` builds it."""

from datetime import datetime
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr

from ampere.bus.events.builtin import Amount, HookName, Origin, Passage, Setup, ToolStatus
from ampere.bus.events.messages import Citation, Message, Usage
from ampere.bus.events.trims import Trim
from ampere.journal.recording import Recording
from ampere.projections.runs import Status

T = TypeVar("T")


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Call(_Part):
    call: str
    time: datetime
    inherited: bool = False  # served to a fork from its parent's record
    erased: bool = False  # then only its place and time are known


class ModelCall(_Call):
    """One call of a model: why that model, what it was offered, its reply and its cost."""

    kind: Literal["model"] = "model"
    model: str = ""
    route: str = ""
    offered: list[str] = []
    sparks: list[str] = []
    trim: Trim | None = None
    private: bool = False  # it was not streamed
    reserved: Amount | None = None
    queued: float | None = None
    status: Literal["ok", "error", "interrupted", "unfinished"] = "unfinished"
    text: str = ""
    thinking: str = ""
    searches: list[str] = []
    citations: list[Citation] = []
    incomplete: bool = False
    requested: list[str] = []
    error: str | None = None
    code: str | None = None
    retries: int = 0
    usage: Usage = Usage()
    seconds: float | None = None


class ToolUse(_Call):
    """One call of a tool or a step, with the `arguments` that ran.

    If an approver changed them, `requested` has the first ones.
    """

    kind: Literal["tool"] = "tool"
    name: str = ""
    arguments: str = ""
    status: ToolStatus | Literal["unfinished"] = "unfinished"
    result: Any = None
    supplied: bool = False
    seconds: float | None = None
    requested: str | None = None
    agent: str = ""
    run: str = ""


class HookCall(_Call):
    """A guard or a wrapper. `text` is what it gave, if that is not what it was given."""

    kind: Literal["hook"] = "hook"
    hook: HookName | Literal[""] = ""
    name: str = ""  # of the tool
    private: bool = False
    status: Literal[
        "passed", "changed", "answered", "blocked", "try_again", "error", "abandoned", "unfinished"
    ] = "unfinished"
    text: str = ""
    seconds: float | None = None


class PersonCall(_Call):
    """One question to a person, and how it ended."""

    kind: Literal["question"] = "question"
    surface: dict[str, Any] = {}
    status: Literal[
        "answered", "dismissed", "timed_out", "superseded", "abandoned", "unfinished"
    ] = "unfinished"
    value: Any = None
    text: str | None = None
    by: str | None = None
    at: datetime | None = None
    arguments: dict[str, Any] | None = None  # that an approver changed
    seconds: float | None = None


class AgentCall(_Call):
    """A request to another agent, whose `run` has a trace of its own."""

    kind: Literal["agent"] = "agent"
    agent: str = ""
    run: str = ""
    trigger: str = ""
    status: Literal["completed", "failed", "cancelled", "abandoned", "unfinished"] = "unfinished"
    output: Any = None
    reason: str | None = None
    seconds: float | None = None


class Denial(_Call):
    """A call that the gate refused, and the permission that it lacked."""

    kind: Literal["denial"] = "denial"
    target: str = ""
    permission: str = ""
    reason: str = ""
    detail: str | None = None


class EventNote(_Call):
    """Any other event: a memory read or written, a value read, something emitted."""

    kind: Literal["event"] = "event"
    type: str
    data: dict[str, Any] | None


Lasting = ModelCall | ToolUse | PersonCall | AgentCall | HookCall
Call = Lasting | Denial | EventNote


class Share(_Part):
    """What one agent's model calls consumed in one phase."""

    agent: str
    phase: str
    calls: int = 0
    usage: Usage = Usage()


class PhaseTrace(_Part):
    """One phase of a run. Its `calls` include what it read from memory and wrote there."""

    name: str
    time: datetime
    seconds: float | None = None
    error: str | None = None
    calls: list[Call] = []


class Trace(_Part):
    """Everything that one run did."""

    id: str
    agent: str
    key: str | None
    status: Status
    reason: str | None
    trigger: EventNote
    output: Any
    origin: Origin | None
    started: datetime
    seconds: float | None
    resumes: int
    usage: Usage
    """What this run consumed itself. A fork's leaves out the calls that it inherited."""

    phases: list[PhaseTrace]
    caused: list[str]
    """The ids of the runs that this one woke."""

    team: list[Share] = []
    """If it asked other agents, what they and it consumed, by agent and phase."""

    code: str | None = None
    incomplete: bool = False
    retries: int = 0
    citations: list[Passage] = []
    tenant: str | None = None
    joined: str | None = None
    where: str | None = None
    """Where its error was raised."""

    _recording: Recording = PrivateAttr()

    @property
    def calls(self) -> list[Call]:
        """The calls of all its phases, in order."""
        return [call for phase in self.phases for call in phase.calls]

    @property
    def model_calls(self) -> list[ModelCall]:
        """Its calls of models, in order."""
        return self._only(ModelCall)

    @property
    def tool_calls(self) -> list[ToolUse]:
        """Its calls of tools and steps, in order."""
        return self._only(ToolUse)

    @property
    def agent_calls(self) -> list[AgentCall]:
        """Its requests to other agents, in order."""
        return self._only(AgentCall)

    @property
    def denials(self) -> list[Denial]:
        """What the gate refused it, in order."""
        return self._only(Denial)

    def prompt(self, call: str) -> tuple[Setup, list[Message]]:
        """The exact instructions, tools, settings and messages that a model call was given."""
        return self._recording.prompt(call)

    def _only(self, kind: type[T]) -> list[T]:
        return [call for call in self.calls if isinstance(call, kind)]


def new_trace(recording: Recording, **fields: Any) -> Trace:
    trace = Trace(**fields)
    trace._recording = recording  # noqa: SLF001
    return trace
