"""Plays Freeciv with any brain that serves the HTTP contract, and knows nothing else of it."""

from ampere_gamebrain.freeciv.game import Result, Setup, Tally, play_game
from ampere_gamebrain.freeciv.intervals import Estimate, estimate
from ampere_gamebrain.freeciv.server import Save, find_server
from ampere_gamebrain.freeciv.views import ENGINE, FACTION

__all__ = [
    "ENGINE",
    "FACTION",
    "Estimate",
    "Result",
    "Save",
    "Setup",
    "Tally",
    "estimate",
    "find_server",
    "play_game",
]
