"""Minds that are declared in archml, think for days, and hear the world as interruptions."""

from ampere_meditator.archml.values import Duration
from ampere_meditator.events import Bid
from ampere_meditator.meditator import Meditator
from ampere_meditator.parts.base import Hand, Observer, Sense

__all__ = ["Bid", "Duration", "Hand", "Meditator", "Observer", "Sense"]
