"""MCP servers as plugins."""
