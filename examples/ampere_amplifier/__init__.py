"""A model that thinks continuously, and a supervisor that steers it."""

from ampere_amplifier.amplifier import Amplifier
from ampere_amplifier.journal import Entry
from ampere_amplifier.scoring import Scores, score

__all__ = ["Amplifier", "Entry", "Scores", "score"]
