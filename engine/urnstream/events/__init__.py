"""From columns of raw values to events that are safe to count."""
