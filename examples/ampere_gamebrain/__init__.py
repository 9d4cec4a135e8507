"""Legal, explained and timely decisions for a strategy game."""

from ampere_gamebrain.brain import GameBrain
from ampere_gamebrain.contract import Orders, WorldView

__all__ = ["GameBrain", "Orders", "WorldView"]
