"""Runs shared out among processes on PostgreSQL. These modules need the extra."""
