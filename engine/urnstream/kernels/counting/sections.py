"""The sections of a record. Its layout, its checkpoint columns and its merging follow from these.

A section has some fields for the key, and then some for each outcome that the record has room for.
"""

from collections import namedtuple
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.counting import adaptive, context, dispersion, leaps, persistence, window
from urnstream.kernels.counting.counts import FADED, MEAN, SIZE_FIELDS
from urnstream.kernels.counting.layout import HEAD_FIELDS, Place


class Side(NamedTuple):
    """Some keys in one of two states that are merged. Each array has a row for each key."""

    section: Floats
    counts: Floats
    kept: Floats
    """The share of the counts that is left at the end of both states' events."""


Merge = Callable[[Side, Side], Floats]
"""From the earlier and the later state."""


class Section(NamedTuple):
    name: str
    """Also that of its column in a checkpoint."""
    key_fields: int
    outcome_fields: int
    feature: str | None = None
    """The attribute of the model that calls for it, if it is not always there."""
    merge: Merge | None = None
    """None if a key with this section cannot be in both of two states that are merged."""
    has_queue: bool = False


def _nothing(earlier: Side, _: Side) -> Floats:
    return np.zeros_like(earlier.section)


def _counts(earlier: Side, later: Side) -> Floats:
    return earlier.kept * earlier.counts + later.kept * later.counts


def _evidence(earlier: Side, later: Side) -> Floats:
    return dispersion.combine(earlier.section, later.section)


def _size(*sides: Side) -> Floats:
    """MEAN and FADED, from the sides' Σdw (n), Σdw² (squares) and Σd²w² (fresh)."""
    n, squares, fresh, weighted = np.zeros((4, len(sides[0].kept), 1))
    for section, counts, kept in sides:
        mean, left = section[:, [MEAN]], kept * counts.sum(axis=1, keepdims=True)
        own = np.where(mean, mean, 1) * left
        n, squares, weighted = n + left, squares + own, weighted + mean
        fresh += own * kept * (1 - section[:, [FADED]])
    with np.errstate(invalid="ignore"):
        return np.where(weighted * squares > 0, np.hstack([squares / n, 1 - fresh / squares]), 0)


HISTORY = (
    Section("head", HEAD_FIELDS, 0, merge=_nothing),  # merging works out its fields first
    Section("counts", 0, 1, merge=_counts),
    Section("evidence", dispersion.KEY_FIELDS, dispersion.OUTCOME_FIELDS, merge=_evidence),
    Section("size", SIZE_FIELDS, 0, merge=_size),
    Section("memory", adaptive.KEY_FIELDS, adaptive.OUTCOME_FIELDS, "adaptive"),
    Section("persistence", persistence.KEY_FIELDS, persistence.OUTCOME_FIELDS, "adaptive"),
    Section("count_evidence", dispersion.KEY_FIELDS, dispersion.OUTCOME_FIELDS, "adaptive"),
    Section("previous", context.KEY_FIELDS, 0, "contextual"),
    Section("window", window.KEY_FIELDS, window.OUTCOME_FIELDS, "window", has_queue=True),
)
"""What a key's events have left. A leap's fallback, and the snapshot for ties, copy all of it."""
_LEAP = Section("leap", leaps.KEY_FIELDS, leaps.OUTCOME_FIELDS, "timed", _nothing)
_LISTING = (Section("prior", 0, 1, "markets"), Section("labels", 0, 1, "markets"))

FEATURES = sorted({section.feature or "" for section in (*HISTORY, _LEAP, *_LISTING)} - {""})
_NAMES = [*(section.name for section in (*HISTORY, _LEAP, *_LISTING)), "history", "fallback", "all"]


class Layout(namedtuple("Places", _NAMES)):  # type: ignore[misc]
    """The `Place` of each section, and of three runs of sections. Kernels are compiled for one."""

    def __str__(self) -> str:
        return "{2}+{3}k".format(*self._asdict()["all"])  # it goes into a file's name


def sections_for(features: Collection[str]) -> list[Section]:
    def needed(*sections: Section) -> list[Section]:
        return [section for section in sections if section.feature in (None, *features)]

    history, leap = needed(*HISTORY), needed(_LEAP)
    fallback = [s._replace(name=f"fallback_{s.name}", merge=_nothing) for s in history if leap]
    return [*history, *leap, *fallback, *needed(*_LISTING)]


@cache
def layout_for(features: frozenset[str]) -> Any:
    sections = sections_for(features)

    def place(*names: str) -> Place:
        chosen = [section for section in sections if section.name in names]
        earlier = sections[: sections.index(chosen[0])] if chosen else []
        return (*_fields(earlier), *_fields(chosen))

    history = [section.name for section in HISTORY]
    runs = history, [f"fallback_{name}" for name in history], [s.name for s in sections]
    return Layout._make([*map(place, _NAMES[:-3]), *(place(*names) for names in runs)])


def _fields(sections: list[Section]) -> tuple[int, int]:
    return sum(s.key_fields for s in sections), sum(s.outcome_fields for s in sections)
