"""Takes out of a view the news of factions that this one has not met."""

from typing import NamedTuple

from ampere_gamebrain.contract import WorldView


class Gated(NamedTuple):
    view: WorldView
    redacted: int
    enforced: bool


def gate(view: WorldView) -> Gated:
    kept, enforced = [], view.contacts is not None
    known = {view.faction, *(view.contacts or ())}
    for delta in view.deltas or ():
        parties = [] if delta.get("parties") is None else delta["parties"]
        if not (isinstance(parties, list) and all(isinstance(name, str) for name in parties)):
            enforced = False
        elif view.contacts is None or known.issuperset(parties):
            kept.append(delta)
    redacted = len(view.deltas or ()) - len(kept)
    return Gated(view.model_copy(update={"deltas": kept}) if redacted else view, redacted, enforced)
