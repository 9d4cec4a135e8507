"""The plugins that come with Ampere."""
