"""Remote agents as tools, over the A2A protocol."""
