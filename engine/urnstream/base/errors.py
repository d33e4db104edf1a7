"""The errors that a user can put right."""

from collections.abc import Iterable
from typing import Literal, Self

Code = Literal["unreadable", "missing", "outcome", "key", "time", "weight", "expression"]
"""What is wrong with a record that is set aside. Programs and metrics rely on these names."""


class UrnstreamError(ValueError):
    """A mistake in the input or the settings. The message names the value and the remedy."""


class Reason(str):
    """The words that say why a record is set aside, with a code for programs to sort it by.

    >>> code_of(Reason("The key 'a' is closed.", "key")), code_of("not a JSON object")
    ('key', 'unreadable')
    """

    code: Code

    def __new__(cls, text: str, code: Code = "unreadable") -> Self:
        reason = super().__new__(cls, text)
        reason.code = code
        return reason


def code_of(reason: str) -> Code:
    """Plain text, as a source gives for a record that it cannot parse, is `unreadable`."""
    return reason.code if isinstance(reason, Reason) else "unreadable"


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message: short, and with no control characters."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def as_typed(setting: object) -> str:
    """A setting's value as a command line would give it.

    >>> [*map(as_typed, (None, True, 7, ["home", "away"]))]
    ['none', 'on', '7', 'home,away']
    """
    if not setting or setting is True:
        return "on" if setting else "none"
    parts = setting if isinstance(setting, list | tuple) else [setting]
    return printable(",".join(map(str, parts)))


def listed(values: Iterable[object], limit: int = 12) -> str:
    items = list(values)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(quoted, items[:limit])) + more


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or change its state."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
