"""One path for every model call."""
