"""The agent and its six phases."""
