"""A state on disk."""
