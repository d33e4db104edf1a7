"""Compiled loops over plain arrays. They trust their arguments: callers validate."""
