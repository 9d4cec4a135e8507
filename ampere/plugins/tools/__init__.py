"""Functions as tools: their schemas, arguments and results."""
