"""The errors that a user can put right."""


class UrnstreamError(ValueError):
    """A mistake in the input or the settings. The message names the value and the remedy."""
