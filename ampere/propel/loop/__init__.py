"""What `ctx` calls on: model calls, tool calls and memory, each through the journal."""
