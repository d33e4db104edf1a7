"""What an event does to its key's record."""
