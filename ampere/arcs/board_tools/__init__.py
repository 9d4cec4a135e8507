"""The board as tools for a model, with the meetings and escalations that they start."""
