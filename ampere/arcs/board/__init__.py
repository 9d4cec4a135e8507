"""Tickets, tasks, threads and meetings, as events and as tables."""
