"""Questions to people: their surfaces, their answers, and the secrets in those."""
