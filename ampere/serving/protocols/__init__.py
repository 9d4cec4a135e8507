"""One module for each protocol: it reads a request, and writes a reply in its own format."""
