"""One module for each wire format: it writes a request's body, and reads a response's."""
