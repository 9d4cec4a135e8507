"""The kinds of permission, who holds which, and the gate that decides."""
