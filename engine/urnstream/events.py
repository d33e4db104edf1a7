"""What an event is made of, and what makes one valid."""

import re
import time as wall_clock
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from urnstream import times
from urnstream.arrays import to_arrow, values_of
from urnstream.errors import UrnstreamError, listed, quoted
from urnstream.kernels.jit import Floats, Int32s, Int64s
from urnstream.kernels.layout import NO_TIME
from urnstream.keys import KeyIndex
from urnstream.labels import MAX_LABEL_BYTES, TEXT, as_bytes, folded
from urnstream.model import MAX_WEIGHT, Model, as_number

_CLOCK_SKEW_SECONDS = 300
_TIMES = times.TimeReader()


@dataclass(frozen=True)
class Fields:
    """The names of the columns that make an event."""

    key: Sequence[str]
    outcome: str | None
    time: str | None
    weight: str | None
    counts: Sequence[str]
    """In place of `outcome` and `weight`: a column for each outcome."""
    keep: Sequence[str]
    numbers: Sequence[str] = ()
    """For signals. A value that is no number is NaN, and does not spoil its event."""

    @classmethod
    def of(cls, key: Any, outcome: Any, time: Any, weight: Any, counts: Any, keep: Any) -> Self:
        key, counts, keep = (
            [names] if isinstance(names, str) else [*map(str, names or ())]
            for names in (key, counts, keep)
        )
        if not counts and outcome is None:
            raise UrnstreamError("Which column says what happened? Give --outcome COL.")
        return cls(
            key, None if counts else outcome, time, weight, counts, list(dict.fromkeys(keep))
        )

    def check(self, model: Model) -> None:
        for name in model.durations if self.time is None else ():
            raise UrnstreamError(f"{name} in time needs the events' times. Give --time COL.")
        if self.counts and (self.weight or model.adaptive or model.markets):
            raise UrnstreamError(
                "counts cannot go with weight, adaptive, markets or open. Drop one."
            )
        if self.counts and len(self.counts) != len(model.outcomes):
            raise UrnstreamError(
                f"counts is {listed(self.counts)}. Give one for each of {listed(model.outcomes)}."
            )

    def names(self) -> list[str]:
        given = [
            *self.key,
            self.outcome,
            self.time,
            self.weight,
            *self.counts,
            *self.keep,
            *self.numbers,
        ]
        return list(dict.fromkeys(name for name in given if name is not None))


@dataclass(frozen=True)
class Events:
    """Valid events. `weights` and `times` are empty where there is no such column.

    Where rows hold counts, the outcomes are −1 and `weights` has a column for each outcome.
    """

    keys: pa.Array
    outcomes: Int32s
    weights: Floats
    times: Int64s
    kept: Sequence[pa.Array] = ()
    numbers: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, rows: slice) -> "Events":
        parts: tuple[Any, ...] = (self.keys, self.outcomes, self.weights, self.times)
        keys, outcomes, weights, moments = (part[rows] for part in parts)
        return Events(
            keys,
            outcomes,
            weights,
            moments,
            [column[rows] for column in self.kept],
            self.numbers[rows],
        )


class Receiver(Protocol):
    """What validation needs of a state."""

    model: Model

    def admit(self, keys: pa.Array, labels: pa.Array) -> tuple[Int32s, dict[int, str]]: ...


class Outcomes:
    """Finds an outcome's index from its label, in any letter case that leaves no doubt."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels, self._listed = labels, listed(labels)
        self.texts = pa.array(labels, TEXT)
        self.exact = {label: index for index, label in enumerate(labels)}
        spellings = Counter(folded(label) for label in labels)
        self._folded = {
            folded(label): index
            for label, index in self.exact.items()
            if spellings[folded(label)] == 1
        }
        self._index = KeyIndex()
        self._index.numbers(self.texts, add=True)

    def one(self, label: str) -> int:
        """The index, or -1."""
        return self.exact.get(label, self._folded.get(folded(label), -1))

    def column(self, labels: pa.Array) -> Int32s:
        indices = self._index.numbers(labels, add=False)
        if len(indices) and indices.min() < 0:
            rest = np.flatnonzero(indices < 0)
            distinct = labels.take(to_arrow(rest)).cast(TEXT).dictionary_encode()
            found = np.array([self.one(label) for label in distinct.dictionary.to_pylist()])
            indices[rest] = found[values_of(distinct.indices, np.int32)]
        return indices

    def admit(self, labels: pa.Array) -> tuple[Int32s, dict[int, str]]:
        """Each label's index, and the reason against each row whose label is unknown."""
        indices = self.column(labels)
        if not len(rows := np.flatnonzero(indices < 0)):
            return indices, {}
        unknown = labels.take(to_arrow(rows)).to_pylist()
        reasons = {label: self.complaint(label) for label in set(unknown)}
        return indices, dict(zip(rows.tolist(), map(reasons.__getitem__, unknown), strict=True))

    def complaint(self, label: object) -> str:
        return f"The outcome {quoted(label)} is not one of the outcomes {self._listed}."


def check_weight(weight: object) -> float:
    if not 0 <= as_number(weight) <= MAX_WEIGHT:
        raise UrnstreamError(weight_complaint(weight))
    return as_number(weight)


def check_time(time: object, model: Model | None) -> int:
    if (moment := _TIMES.one(time)) == NO_TIME:
        raise UrnstreamError(time_complaint(time))
    if model and moment > wall_clock.time_ns() and moment > latest_time(model):
        raise UrnstreamError(future_complaint(time))
    return moment


def check_key(key: str) -> bytes:
    if len(text := as_bytes(key)) > MAX_LABEL_BYTES:
        raise UrnstreamError(length_complaint(key, "key"))
    return text


def weight_complaint(weight: object, noun: str = "weight") -> str:
    remedy = f"Give a number from 0 to {MAX_WEIGHT:g}."
    if isinstance(weight, str) and re.fullmatch(r"\s*[1-9][\d.]*[, ]\d{3}[\d.,]*\s*", weight):
        remedy = "Say what its marks mean: --decimal comma or --decimal point."
    return f"The {noun} is {quoted(weight)}. {remedy}"


def time_complaint(time: object) -> str:
    return f"The time is {quoted(time)}. {times.ADVICE}"


def future_complaint(time: object) -> str:
    return (
        f"The time {quoted(time)} is in the future, and would age the key's counts away. "
        "Check the clock and --timezone."
    )


def length_complaint(text: object, noun: str) -> str:
    return f"The {noun} {quoted(text)} is too long. Keep it within {MAX_LABEL_BYTES:,} bytes."


def latest_time(model: Model) -> float:
    """The last time that is believed. An event at it leaves most counts where they are."""
    shortest = min(model.durations.values(), default=np.inf)
    return wall_clock.time_ns() + 1e9 * max(shortest / 2, _CLOCK_SKEW_SECONDS)
