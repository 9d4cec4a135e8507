"""Runs as OpenTelemetry spans and metrics, under version 0.1.0 of the GenAI conventions."""
