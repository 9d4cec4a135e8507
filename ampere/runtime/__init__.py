"""Wiring: triggers to runs, recovery, replay and fork."""
