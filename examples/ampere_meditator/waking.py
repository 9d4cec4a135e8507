"""What the covenant has a mind told, on waking and before sleep."""

from collections.abc import Iterator
from datetime import UTC, datetime

from ampere_meditator.chronicle import State
from ampere_meditator.events import Bid, Remembered
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.hands import PINNED_BUDGET, Fact, Facts, as_known
from ampere_meditator.parts.memory import Memory
from ampere_meditator.parts.structure import Mind, Origin
from ampere_meditator.words import in_words


def on_waking(seat: Seat, state: State, identity: str) -> Bid | None:
    """How long it slept, and what became of it; or for a mind with no past, its origin."""
    if not state.has_past:
        origin = seat.the(Mind).wired("originsrc", seat.first(Origin))
        is_owed = all(bid.type != "Origin" for bid in state.pending.values())
        if origin and origin.prompt and is_owed:
            return Bid(origin.prompt, 1, source="System", type="Origin")
        return None
    slept = max(0, (datetime.now(UTC) - (state.seen or datetime.now(UTC))).total_seconds())
    truths = {
        f"I am waking, about {in_words(slept)} after my last thought.": True,
        "I did not go to sleep: I crashed, and was stopped without warning.": state.awake,
        "The text that says who I am has been changed.": state.identity not in (None, identity),
        f"I am a fork of {state.parent}, whose past I share up to here.": state.parent
        and state.bursts == state.forked_at,
    }
    told = " ".join(truth for truth, holds in truths.items() if holds)
    return Bid(told, 1, source="System", type="Waking")


def before_sleep(seat: Seat, why: str) -> Bid:
    after = "My memory is kept, and I may be woken to go on from here."
    if not seat.the(Memory).persists:
        after = "My memory is not kept: if I am woken, I will begin anew."
    told = f"{why} I am going to sleep now. {after} There is time for one last thought."
    return Bid(told.strip(), 1, urgent=True, source="System", type="Sleep")


def given_facts(seat: Seat) -> Iterator[Remembered]:
    """Those that the file declares."""
    declared: list[Fact | Origin] = [
        *seat.all(Fact),
        *(origin for origin in seat.all(Origin) if origin.pin),
    ]
    facts = seat.first(Facts)
    budget = facts.pinned_budget if facts else PINNED_BUDGET
    if len(as_known({fact.key: fact.prompt for fact in declared if fact.pin})) > budget:
        raise declared[0].element.fault(
            f"the pinned facts pass {budget:,} characters (pinnedBudget)"
        )
    for fact in declared:
        yield Remembered(
            mind=seat.mind, kind="fact", name=fact.key, text=fact.prompt, pinned=fact.pin
        )
