"""The append-only log, in SQLite or PostgreSQL, and the thread that commits to it."""
