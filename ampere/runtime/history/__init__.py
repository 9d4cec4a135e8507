"""Working on recorded runs: replay, fork, export and forget."""
