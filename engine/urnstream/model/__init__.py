"""The model's settings, and its distributions for one key."""
