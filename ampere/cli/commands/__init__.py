"""One module for each group of commands. `ampere/cli/__init__.py` registers them."""
