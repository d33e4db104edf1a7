"""The errors that a user can put right."""

from collections.abc import Iterable


class UrnstreamError(ValueError):
    """A mistake in the input or the settings. The message names the value and the remedy."""


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message: short, and with no control characters."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(values: Iterable[object], limit: int = 12) -> str:
    items = list(values)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(quoted, items[:limit])) + more


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or change its state."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
