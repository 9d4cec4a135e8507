"""From an event on the log to an execution of a run, and what wakes a run that waits."""
