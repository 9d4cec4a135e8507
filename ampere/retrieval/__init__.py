"""How text is searched, in memory, in documents and in a conversation. It does no I/O."""
