"""Graded runs of an arc."""
