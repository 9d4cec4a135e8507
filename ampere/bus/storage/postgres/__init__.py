"""The log in PostgreSQL. These modules need the extra, so they are imported only for a URL."""
