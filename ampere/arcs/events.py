"""The events that pass between an arc and its agents."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from ampere.arcs.board.changes import Words
from ampere.bus.events.base import Event


class Goal(Event, name="arc.Goal"):
    """Starts a run of the arc that has this name. With an `edition`, only as it was then."""

    arc: str
    text: Words
    edition: str | None = None


@dataclass(frozen=True)
class Work:
    """What a role gave back. In a fan-out, `part` is the part that it was for."""

    role: str
    text: str
    part: str | None = None


class Assignment(Event, name="arc.Assignment"):
    """One task for one role. `str()` puts it into words for a model.

    `work` is that of the roles before it, and `feedback` why its own last try was rejected.
    """

    goal: str
    ticket: str
    task: str = ""
    instructions: str = ""
    wants: Literal["text", "verdict", "breakdown"] = "text"
    part: str | None = None
    project: str = ""
    lessons: tuple[str, ...] = ()
    work: tuple[Work, ...] = ()
    feedback: str = ""

    def __str__(self) -> str:
        sections = [
            ("About the project", self.project),
            ("From the team's earlier goals", "\n".join(f"- {each}" for each in self.lessons)),
            (f"The team's goal (ticket {self.ticket})", self.goal),
            *((f"From {w.role}{f', on: {w.part}' * bool(w.part)}", w.text) for w in self.work),
            ("Why your last try was rejected", self.feedback),
            ("Your part", self.part),
            ("What to do", self.instructions),
        ]
        return "\n\n".join(f"## {heading}\n{text}" for heading, text in sections if text)


class Breakdown(Event, name="arc.Breakdown"):
    """The work, split into parts that can be done apart."""

    summary: str
    parts: tuple[Words, ...] = Field(min_length=1)


class Verdict(Event, name="arc.Verdict"):
    """Whether the work meets the goal, and if not, what must change."""

    approved: bool
    reason: str


class Turn(Event, name="arc.Turn"):
    """A participant's turn at a meeting. Its output is what it says.

    `task` is the turn's place in the chair's work, which is the same in every run of that work.
    """

    task: str
    title: str
    topic: str
    said: list[str]

    def __str__(self) -> str:
        request = "It is your turn. Speak briefly to the last topic, from your role."
        return "\n\n".join([f"You are in a meeting: {self.title}", *self.said, request])


@dataclass(frozen=True)
class Check:
    """How a check came out the last time it was made, which was in round `round`."""

    role: str
    passed: bool
    detail: str
    round: int


class Report(Event, name="arc.Report"):
    """`success` is whether every check passed, and `None` if the arc declares none.

    A ticket that a member leaves blocked counts as a failed check.

    `result` is the work of the last role that is not a check.
    """

    ticket: str
    success: bool | None
    result: str
    checks: tuple[Check, ...]
    work: tuple[Work, ...]
