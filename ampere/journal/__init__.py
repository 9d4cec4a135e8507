"""One run's record: serve a recorded result, or go live."""
