"""Finds the columns that are wanted among those that a file has."""

from collections.abc import Sequence

from urnstream.base.errors import UrnstreamError


def fold(name: str) -> str:
    return name.lstrip("\ufeff").strip().casefold()


def find_column(wanted: str, names: Sequence[str], origin: str) -> int | None:
    """The exact name if it is there, or else one that differs in case or padding."""
    matches = [i for i, name in enumerate(names) if name == wanted]
    matches = matches or [i for i, name in enumerate(names) if name.strip() == wanted]
    matches = matches or [i for i, name in enumerate(names) if fold(name) == fold(wanted)]
    if len(matches) > 1:
        places = " and ".join(str(i + 1) for i in matches)
        raise UrnstreamError(f"{origin}: columns {places} are each named {wanted!r}; rename one")
    return matches[0] if matches else None


def missing_columns(missing: Sequence[str], names: Sequence[str], origin: str) -> UrnstreamError:
    shown = ", ".join(repr(name[:60]) for name in names[:200] if name)
    return UrnstreamError(
        f"{origin} has no column {' or '.join(map(repr, missing))}; its columns are {shown}"
    )
