"""Decides which bids reach a mind. It asks no model."""

import time
from dataclasses import replace
from math import inf

from ampere_meditator.events import Bid, Decided
from ampere_meditator.frame import LONGEST_STIMULUS
from ampere_meditator.parts.attention import Interrupts
from ampere_meditator.parts.base import Component, Hand, Seat
from ampere_meditator.words import clipped


class Arbiter:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._accepted: dict[str, float] = {}

    def decide(self, bid: Bid, bidder: Component, energy: float, offer: int | None) -> Decided:
        """Each region around the bidder has its say, and then the mind."""
        gates = [
            gate
            for around in bidder.element.lineage()
            for gate in self._seat.all(Interrupts)
            if gate.element.parent is around
        ]
        is_exempt = bid.urgent or bid.clears_tail or bid.source == "System"
        salience, refusal, now = bid.salience or 0, None, time.monotonic()
        for gate in gates:
            # What a mind has reached for is no interruption, and is not rationed like one.
            rested = inf if isinstance(bidder, Hand) else now - self._accepted.get(gate.id, -inf)
            if not is_exempt and (refusal := gate.refusal(salience, energy, rested)):
                break
            self._accepted[gate.id] = now
            if gate is not gates[-1]:
                salience = min(1, salience * gate.gain)
        # An origin is as long as its file makes it.
        reason = bid.reason if bid.type == "Origin" else clipped(bid.reason, LONGEST_STIMULUS)
        return Decided(
            mind=self._seat.mind,
            bid=replace(bid, reason=reason, salience=salience),
            accepted=not refusal,
            why=refusal or ("urgent" if bid.urgent else "accepted"),
            keep=gates[-1].keep,
            offer=offer,
        )
