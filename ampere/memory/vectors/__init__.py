"""Search by meaning. Only `matrices.py` needs numpy, and it is imported on first use."""
