"""The elements that decide what reaches a mind, and those that bid without a model."""

from pydantic import Field

from ampere_meditator.archml.values import Count, Duration, Factor, Flag, Share
from ampere_meditator.parts.base import Bidder, Component


class Interrupts(Component):
    tag = "m-interrupts"
    topics = ("decision",)

    threshold: Share = 0.35
    rate_limit: Duration = 15
    keep: Count = 2
    gain: Factor = 1
    arousal_sensitivity: Factor = 0

    def refusal(self, salience: float, energy: float, rested: float) -> str | None:
        threshold = min(0.99, self.threshold + (1 - energy) * self.arousal_sensitivity)
        if salience < threshold:
            return f"salience {salience:.2f} is below the threshold of {threshold:.2f}"
        return "rate limit" if rested < self.rate_limit else None


class Region(Component):
    tag = "m-region"


class Timeout(Bidder):
    tag = "m-timeout"

    timeout: Duration = 60
    sigma: Duration = 0
    salience: Share = 0.5
    reset: str = ""


class Ear(Bidder):
    tag = "m-ear"

    source: str = Field(alias="from")
    speaker: str = Field("someone", alias="as")
    salience: Share = 0.8
    cooldown: Duration = 0
    ignore_self: Flag = False
