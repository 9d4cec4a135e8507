"""Many conversations streaming at once over AG-UI."""
