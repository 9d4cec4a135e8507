"""All that the amplifier's agents say to one another. Names and fields are its stored format."""

from typing import Any, Literal

from ampere import Event
from ampere_amplifier.conditions import Conditions, Standing
from ampere_amplifier.scoring import Scores

Target = Literal["reflex", "local", "cloud"]


class InSession(Event, name="amplifier.InSession"):
    session: str


class Noted(InSession, name="amplifier.Noted"):
    text: str
    failed: bool = False


class Begin(InSession, name="amplifier.Begin"):
    asked: Conditions


class Began(InSession, name="amplifier.Began"):
    """Thinking starts, or starts again."""

    standing: Standing


# Thinking


class ForModels(InSession, name="amplifier.ForModels"):
    """`cloud` names the models that the router can escalate to."""

    cloud: tuple[str, ...]


class Tick(ForModels, name="amplifier.Tick"):
    max_tokens: int
    subject: str | None = None  # none in the runs of the first release


class Asked(ForModels, name="amplifier.Asked"):
    question: str


class Routed(Event, name="amplifier.Routed"):
    """A decision of the router, and how it turned out. `target` is who answered in the end."""

    task: str
    size: int
    confidence: float
    state: Literal["known-known", "known-unknown", "unknown-unknown"]
    target: Target
    quality: float
    local_quality: float | None
    cost: float | None
    question: str | None = None
    answer: str | None = None


class Thought(InSession, name="amplifier.Thought"):
    number: int
    text: str
    model: str
    target: Target
    temperature: float
    instructions: str


class Answered(InSession, name="amplifier.Answered"):
    question: str
    text: str
    model: str
    target: Target


# Supervising


class ReviewDue(InSession, name="amplifier.ReviewDue"):
    """With `by_model`, a model writes the directive in place of the rules."""

    seed: int | None = None
    by_model: bool = False


class Reviewed(InSession, name="amplifier.Reviewed"):
    """`changes` is the directive, if there is one, and `thoughts` each one's quality by number."""

    scores: Scores
    thoughts: dict[int, float]
    standing: Standing
    changes: dict[str, Any]
    reason: str
    by_model: bool = False


# Modes


class Explore(InSession, name="amplifier.Explore"):
    mode: str
    inputs: tuple[str, ...]
    steps: int


class Check(InSession, name="amplifier.Check"):
    """`before` is the page's text at the last check that could read it."""

    url: str
    number: int
    before: str | None


class ModeOutput(InSession, name="amplifier.ModeOutput"):
    mode: str
    text: str
    details: dict[str, Any]
    snapshot: str | None = None


# Distilling


class Study(InSession, name="amplifier.Study"):
    domain: str
    promote_threshold: int


class Tried(InSession, name="amplifier.Tried"):
    """The student's quality on one task, without and with a lesson. `wins` are in a row."""

    domain: str
    topic: str
    lesson: str
    task: str
    unaided: float
    aided: float
    wins: int
    promoted: bool
