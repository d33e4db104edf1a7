"""From bytes to columns and back, for every transport."""
