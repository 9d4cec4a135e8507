"""What agents remember: knowledge from earlier runs, and conversations."""
