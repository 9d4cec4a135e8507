"""The agents that carry out an arc."""
