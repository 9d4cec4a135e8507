"""What a mind's life is made of. `mind` is the name of its home, and of its agent."""

from dataclasses import KW_ONLY
from datetime import datetime
from typing import Any, Literal

from pydantic import JsonValue
from pydantic.dataclasses import dataclass

from ampere import Attachment, Event

Ending = Literal["completed", "superseded", "error"]
MemoryKind = Literal["note", "knowledge", "fact"]


@dataclass(frozen=True)
class Bid:
    """A claim on a mind's attention. `reason` is what the mind will perceive.

    Without a `salience`, from 0 to 1, it has that of the component that makes it.
    """

    reason: str
    salience: float | None = None
    _: KW_ONLY
    urgent: bool = False
    clears_tail: bool = False
    episode: int | None = None
    source: str = "Internal"
    type: str = ""
    speaker: str | None = None

    @property
    def text(self) -> str:
        """The bid as the mind perceives it."""
        return f'{self.speaker} says: "{self.reason}"' if self.speaker else self.reason


class OfMind(Event, name="meditator.OfMind"):
    mind: str


# Lives


class Inherited(OfMind, name="meditator.Inherited"):
    """A life begins: with nothing, from a vault, or as a fork of `parent` after `bursts`."""

    story: str = ""
    recent: str = ""
    words: str = ""
    folds: int = 0
    bursts: int = 0
    parent: str | None = None
    identity: str | None = None
    saved_at: datetime | None = None
    ended_cleanly: bool = True


class Woke(OfMind, name="meditator.Woke"):
    """`identity` is a digest of the text that says who the mind is.

    It was woken from the architecture in `file`, with any `name`, `objective` and `interlocutor`
    in place of the file's.
    """

    identity: str
    file: str | None = None
    name: str | None = None
    objective: str | None = None
    interlocutor: str | None = None


class Slept(OfMind, name="meditator.Slept"):
    pass


class Retired(OfMind, name="meditator.Retired"):
    reason: str
    grave: str


# Attention


class Offered(OfMind, name="meditator.Offered"):
    part: str
    bid: Bid


class Decided(OfMind, name="meditator.Decided"):
    """An accepted bid waits among at most `keep` others that are not urgent."""

    bid: Bid
    accepted: bool
    why: str
    keep: int
    offer: int | None = None  # the position of the event that it decides


# Thinking and speaking


class Prompted(OfMind, name="meditator.Prompted"):
    """A streamed call to the mind's voice."""

    number: int
    instructions: str
    request: str
    tokens: int


class BurstDue(Prompted, name="meditator.BurstDue"):
    """`inserted` is what joins the tail first, by kind. `taken` are the bids that it answers."""

    tail: str
    inserted: tuple[tuple[str, str], ...]
    taken: tuple[int, ...]
    kind: Literal["continue", "redirect", "clear"]
    episode: int | None = None
    prefill: bool

    @property
    def prefix(self) -> str:
        return "".join(text for _, text in self.inserted)


class Thought(OfMind, name="meditator.Thought"):
    number: int
    text: str
    ending: Ending = "completed"
    run: str


class SpeechDue(Prompted, name="meditator.SpeechDue"):
    part: str


class Spoke(OfMind, name="meditator.Spoke"):
    """`woven` is false where the mind's memory does not listen to this voice."""

    part: str
    text: str
    ending: Ending = "completed"
    woven: bool = True
    run: str


# The work of components


class Stirred(OfMind, name="meditator.Stirred"):
    """It is a component's turn. `text` is the thought it sees, from burst `first` to `last`."""

    part: str
    text: str = ""
    first: int = 0
    last: int = 0
    cue: dict[str, Any] = {}


class ClockDue(OfMind, name="meditator.ClockDue"):
    """The timer of a component that goes by the clock has run out."""

    part: str


class Worked(OfMind, name="meditator.Worked"):
    """`fired` starts the component's cooldown, and `result` goes back to whoever stirred it."""

    fired: bool = False
    result: dict[str, Any] = {}


class Reported(OfMind, name="meditator.Reported"):
    """Telemetry, in the words of the WebSocket protocol. `backstage` is a line for the journal."""

    process: str
    kind: str
    data: dict[str, JsonValue]
    backstage: str = ""


class Pictured(OfMind, name="meditator.Pictured"):
    prompt: str
    picture: Attachment
    model: str
    size: str


# Memory. `first` and `last` are the bursts that a memory was made from.


class Consolidated(OfMind, name="meditator.Consolidated"):
    """Merge number `fold`, of the stream up to the character `through`."""

    fold: int
    through: int
    recent: str
    story: str | None = None
    first: int
    last: int


class Remembered(OfMind, name="meditator.Remembered"):
    """It replaces any earlier memory of its kind and name. One that is `copied` is in the vault."""

    kind: MemoryKind
    name: str
    text: str
    pinned: bool = False
    copied: bool = False
    first: int = 0
    last: int = 0


# Agents


class Told(OfMind, name="meditator.Told"):
    text: str


class Assigned(OfMind, name="meditator.Assigned"):
    """The task also hears whatever its agent is told after the position `after`."""

    text: str
    after: int | None = None
    max_steps: int | None = None


class Answered(OfMind, name="meditator.Answered"):
    answer: str
    reason: str
    steps: int
    heard: int | None = None


class Closed(OfMind, name="meditator.Closed"):
    """A service is done with its task, having heard all up to the position `heard`."""

    text: str
    heard: int


class JobDue(OfMind, name="meditator.JobDue"):
    language: str
    script: str


class JobBegan(OfMind, name="meditator.JobBegan"):
    job: str
    what: str
