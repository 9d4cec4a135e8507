"""Search over a folder of documents, with citations."""
