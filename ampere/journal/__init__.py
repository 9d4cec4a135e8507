"""One run's record. For each call, it returns the recorded result or has the call made."""
