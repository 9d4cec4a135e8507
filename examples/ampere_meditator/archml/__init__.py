"""The markup that minds are declared in."""
