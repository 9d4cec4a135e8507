"""The attention frame: all that the voice sees in one burst. Every part of it has a bound."""

import re
from dataclasses import dataclass

from ampere import Message
from ampere_meditator.chronicle import State
from ampere_meditator.events import Bid, BurstDue
from ampere_meditator.parts.acting import Act
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.hands import PINNED_BUDGET, Facts, as_known
from ampere_meditator.parts.memory import OVERSHOOT, Memory
from ampere_meditator.parts.structure import Mind
from ampere_meditator.words import clipped

LONGEST_STIMULUS = 8000
STIMULI_LENGTH = 16_000
TAIL_LENGTH = 1500

MARK = "⟂"

_MONOLOGUE = "You are thinking to yourself. Write your inner monologue, in the first person."
_GO_ON = (
    "Think on from exactly where your thought stops, without repeating yourself. "
    f"A line that starts with > {MARK} is something you perceived. Write no such line."
)
_THINK_NEXT = "Write what you think next, without repeating yourself."
_OPENERS = ("I notice that", "It strikes me that", "Now I see that", "So I wonder whether")


@dataclass(frozen=True)
class Noticed:
    """The bids that one burst deals with, and those of them that it perceives."""

    taken: tuple[int, ...]
    bids: list[Bid]
    breaker: Bid | None

    @property
    def text(self) -> str:
        return "\n".join(bid.text for bid in self.bids)


def tail_length(seat: Seat) -> int:
    return seat.the(Memory).tail_length or seat.the(Mind).tail_length or TAIL_LENGTH


def noticed(state: State) -> Noticed:
    """Oldest first. What does not fit waits for the next burst."""
    pending = state.pending
    ranked = sorted(
        pending,
        key=lambda at: (pending[at].source != "System", -(pending[at].salience or 0), at),
    )
    top = pending[ranked[0]] if ranked else None
    is_new = (
        top and top.clears_tail and (top.episode is None or top.episode != state.cleared_episode)
    )
    breaker = top if is_new else None
    outranked = [at for at in ranked if pending[at].clears_tail and pending[at] is not breaker]
    chosen: list[int] = []
    length = 0
    for at in (at for at in ranked if at not in outranked):
        length += len(perceived(pending[at]))
        if chosen and length > STIMULI_LENGTH:
            break
        chosen.append(at)
    return Noticed((*chosen, *outranked), [pending[at] for at in sorted(chosen)], breaker)


def perceived(bid: Bid) -> str:
    return f"\n\n> {MARK} " + re.sub(r"\r\n?|\n", "\n> ", bid.text)


def insertions(
    seen: Noticed, bridge: str, opener: bool, number: int
) -> tuple[tuple[str, str], ...]:
    inserted = [("perceived", perceived(bid)) for bid in seen.bids]
    inserted += [("gap", "\n\n")] * bool(seen.bids)
    inserted += [("bridge", f"{bridge} ")] * bool(bridge)
    return (*inserted, *[("opener", _OPENERS[number % len(_OPENERS)])] * opener)


def instructions(seat: Seat, state: State, pinned: dict[str, str]) -> str:
    mind, memory, facts = seat.the(Mind), seat.the(Memory), seat.first(Facts)
    acts = seat.all(Act)
    if "embodimentsrc" in mind.element.attrs:
        acts = [*filter(None, [mind.wired("embodimentsrc", seat.first(Act))])]
    felt = [hand.felt for act in acts for hand in act.hands() if hand.works]
    remembers, knows = mind.wired("compressedsrc", memory), mind.wired("factssrc", mind)
    sections = {
        "What I know, word for word": clipped(
            as_known(pinned) if knows else "", facts.pinned_budget if facts else PINNED_BUDGET
        ),
        # Also a summary from a vault, or from days when the lengths were other ones.
        "My story": clipped(state.story * bool(remembers), int(OVERSHOOT * memory.story_length)),
        "Lately": clipped(state.recent * bool(remembers), int(OVERSHOOT * memory.recent_length)),
    }
    headed = [f"## {title}\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(filter(None, [_MONOLOGUE, mind.prompt, " ".join(felt), *headed]))


def request(prefill: bool) -> str:
    return _GO_ON if prefill else _THINK_NEXT


def messages(due: BurstDue) -> list[Message]:
    # Some providers refuse a prefill that ends in a space.
    if not (so_far := (due.tail + due.prefix).strip()):
        return [Message("user", "Begin thinking.")]
    if due.prefill:
        return [Message("user", due.request), Message("assistant", so_far)]
    # A small model that is shown the mark writes little else.
    before = due.tail.replace(f"> {MARK} ", "Then: ").strip()
    now = due.prefix.replace(f"> {MARK} ", "Just now: ").strip()
    parts = [before and f"Your thought so far:\n{before}", now, due.request]
    return [Message("user", "\n\n".join(filter(None, parts)))]
