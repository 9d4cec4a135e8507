"""What the brain knows about a game, kept in Ampere's memory."""
