"""From a world view to orders."""
