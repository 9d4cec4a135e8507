"""Events, their wire format, the log, and delivery to whoever listens."""
