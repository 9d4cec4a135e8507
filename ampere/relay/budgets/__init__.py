"""Caps on what model calls may consume, and the accounts that enforce them."""
