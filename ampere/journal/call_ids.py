"""Call ids: a call's position in the code's order, whatever order things finished in.

`execute.2` is the second call of the Execute phase. If that is a `parallel`, `execute.2-3.1`
is the first call of its third branch. Calls made inside a tool extend the tool's id.
"""

import base64
import hashlib
from collections.abc import Iterator
from typing import Literal, cast, get_args

Phase = Literal["perceive", "recall", "observe", "plan", "execute", "learn"]
PHASES: tuple[Phase, ...] = get_args(Phase)
OUTPUT = "output"
SUMMARY = ".summary"  # is in the id of a model call that compaction makes
REQUEST = ".request"  # ends the id of the event that another agent is asked with


def phase_of(call: str) -> Phase:
    return cast(Phase, call.partition(".")[0])


def encloses(outer: str, inner: str) -> bool:
    return inner.startswith((f"{outer}.", f"{outer}-"))


def enclosing(call: str) -> str:
    """The call or branch that this one was made in. Around a phase there is only ""."""
    return call[: max(call.rfind("."), call.rfind("-"), 0)]


def is_independent(call: str, of: str) -> bool:
    """Whether `call` comes before `of`, or lies in another branch and so cannot depend on it."""
    order = (*PHASES, OUTPUT)
    if phase_of(call) != phase_of(of):
        return order.index(phase_of(call)) < order.index(phase_of(of))
    for ours, theirs in zip(call.split(".")[1:], of.split(".")[1:], strict=False):
        if ours != theirs:
            ordinal, branched, _ = ours.partition("-")
            other = theirs.partition("-")[0]
            return _number(ordinal) < _number(other) or (
                ordinal == other and bool(branched) and "-" in theirs
            )
    return False


def _number(ordinal: str) -> int:
    """What has a name within a call, such as its approval, comes before what has a number."""
    return int(ordinal) if ordinal.isdigit() else 0


def successors(call: str) -> Iterator[str]:
    """The id after that of each numbered call around this one, innermost first."""
    while call := enclosing(call):
        scope, _, ordinal = call.rpartition(".")
        if ordinal.isdigit():
            yield f"{scope}.{int(ordinal) + 1}"


def derive_id(*parts: str) -> str:
    """A short id that depends on nothing but `parts`."""
    digest = hashlib.blake2b("\0".join(parts).encode(), digest_size=10).digest()
    return base64.b32encode(digest).decode().lower()


def run_id_for(agent: str, event_id: str) -> str:
    return derive_id(agent, event_id)
