"""A read-only HTTP view of a running engine, or of its checkpoints."""
