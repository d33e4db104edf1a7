"""From columns of raw values to events that are safe to count."""

import time as wall_clock
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from urnstream import times
from urnstream.arrays import contiguous, to_arrow, values_of
from urnstream.errors import UrnstreamError, listed, quoted
from urnstream.kernels.counting import NO_TIME
from urnstream.kernels.jit import Floats, Int32s, Int64s
from urnstream.keys import KeyIndex
from urnstream.labels import MAX_LABEL_BYTES, SINGLE_KEY, TEXT, as_text, joined
from urnstream.model import MAX_WEIGHT, Model, as_number

_CLOCK_SKEW_SECONDS = 300
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Fields:
    """The names of the columns that make an event."""

    key: Sequence[str]
    outcome: str
    time: str | None = None
    weight: str | None = None

    def names(self) -> list[str]:
        given = [*self.key, self.outcome, self.time, self.weight]
        return list(dict.fromkeys(name for name in given if name is not None))


@dataclass(frozen=True)
class Events:
    """Valid events. `weights` and `times` are empty where there is no such column."""

    keys: pa.Array
    outcomes: Int32s
    weights: Floats
    times: Int64s

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, rows: slice) -> "Events":
        return Events(self.keys[rows], self.outcomes[rows], self.weights[rows], self.times[rows])


class Outcomes:
    """Finds an outcome's index from its label, in any letter case that leaves no doubt."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels = labels
        self.texts = pa.array(labels, TEXT)
        self.exact = {label: index for index, label in enumerate(labels)}
        spellings = Counter(label.casefold() for label in labels)
        self._folded = {
            label.casefold(): index
            for label, index in self.exact.items()
            if spellings[label.casefold()] == 1
        }
        self._index = KeyIndex()
        self._index.numbers(self.texts, add=True)

    def one(self, label: str) -> int:
        """The index, or -1."""
        return self.exact.get(label, self._folded.get(label.casefold(), -1))

    def column(self, labels: pa.Array) -> Int32s:
        indices = self._index.numbers(labels, add=False)
        if len(indices) and indices.min() < 0:
            rest = np.flatnonzero(indices < 0)
            distinct = labels.take(to_arrow(rest)).cast(TEXT).dictionary_encode()
            found = np.array([self.one(label) for label in distinct.dictionary.to_pylist()])
            indices[rest] = found[values_of(distinct.indices, np.int32)]
        return indices

    def complaint(self, label: object) -> str:
        return f"The outcome {quoted(label)} is not one of the outcomes {listed(self.labels)}."


def check_weight(weight: object) -> float:
    if not 0 <= as_number(weight) <= MAX_WEIGHT:
        raise UrnstreamError(weight_complaint(weight))
    return as_number(weight)


def weight_complaint(weight: object) -> str:
    return f"The weight is {quoted(weight)}. Give a number from 0 to {MAX_WEIGHT:g}."


def time_complaint(time: object) -> str:
    return f"The time is {quoted(time)}. {times.ADVICE}"


def future_complaint(time: object) -> str:
    return (
        f"The time {quoted(time)} is in the future, and would age the key's counts away. "
        "Check the clock and --timezone."
    )


def key_complaint(key: object) -> str:
    return f"The key {quoted(key)} is too long. Keep it within {MAX_LABEL_BYTES:,} bytes."


def latest_time(model: Model) -> float:
    """The last time that is believed. An event at it costs a key at most half of its counts."""
    if model.half_life is None or not model.timed:
        return np.inf
    return wall_clock.time_ns() + 1e9 * max(model.half_life.length, _CLOCK_SKEW_SECONDS)


class Decoder:
    """Checks one table's values. `problems` gathers the first reason against each bad row."""

    def __init__(self, table: pa.Table, *, tidy: bool) -> None:
        self._table = table
        self._tidy = tidy  # files pad their values, and leave a missing one blank
        self.problems: dict[int, str] = {}

    def events(
        self, fields: Fields, outcomes: Outcomes, model: Model, reader: times.TimeReader
    ) -> Events:
        """The events in the rows that have no problem."""
        if model.timed and fields.time is None:
            raise UrnstreamError("A half_life in time needs the events' times. Name their column.")
        labels = self.labels(fields.outcome)
        indices = outcomes.column(labels)
        keys = self.keys(fields.key)
        self._refuse(indices < 0, labels, outcomes.complaint)
        weights = self.weights(fields.weight)
        moments = self.times(fields.time, reader, latest_time(model))
        if not self.problems:
            return Events(keys, indices, weights, moments)
        good = self.good_rows()
        weights = weights[good] if len(weights) else weights
        moments = moments[good] if len(moments) else moments
        return Events(keys.take(to_arrow(good)), indices[good], weights, moments)

    def good_rows(self) -> Int64s:
        return np.delete(np.arange(len(self._table)), list(self.problems))

    def labels(self, name: str) -> pa.Array:
        """A column as text, with no nulls."""
        texts = as_text(contiguous(self._table[name]), quoted(name))
        if self._tidy:
            texts = _trimmed(texts)
        if texts.null_count:
            missing = texts.is_null().to_numpy(zero_copy_only=False)
            self._refuse(missing, texts, lambda _: f"{quoted(name)} is missing. Give it a value.")
            texts = texts.cast(TEXT).fill_null("")
        return texts

    def keys(self, names: Sequence[str]) -> pa.Array:
        if not names:
            return pa.repeat(pa.scalar(SINGLE_KEY, TEXT), len(self._table))
        keys = joined([self.labels(name) for name in names])
        if _lengths(getattr(keys, "dictionary", keys)).max(initial=0) > MAX_LABEL_BYTES:
            self._refuse(_lengths(keys.cast(TEXT)) > MAX_LABEL_BYTES, keys, key_complaint)
        return keys

    def weights(self, name: str | None) -> Floats:
        if name is None:
            return np.empty(0)
        numbers = column = contiguous(self._table[name])
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            texts = pc.utf8_trim_whitespace(as_text(column, quoted(name)).cast(TEXT))
            # A decimal comma, but not in 1,234, where it may as well mark thousands.
            if pc.any(pc.match_substring(texts, ",")).as_py():
                thousands = pc.match_substring_regex(texts, r"^[1-9]\d{0,2},\d{3}$")
                texts = pc.if_else(thousands, texts, pc.replace_substring(texts, ",", "."))
            numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
        weights: Floats = np.array(numbers.cast(pa.float64(), safe=False))
        self._refuse(~((weights >= 0) & (weights <= MAX_WEIGHT)), column, weight_complaint)
        return weights

    def times(self, name: str | None, reader: times.TimeReader, latest: float = np.inf) -> Int64s:
        if name is None:
            return np.empty(0, np.int64)
        column = contiguous(self._table[name])
        moments = reader.column(column)
        self._refuse(moments == NO_TIME, column, time_complaint)
        self._refuse(moments > latest, column, future_complaint)
        return moments

    def _refuse(
        self, bad: NDArray[np.bool_], values: pa.Array, complaint: Callable[[Any], str]
    ) -> None:
        if bad.any():
            rows = np.flatnonzero(bad)
            shown = values.take(to_arrow(rows)).cast(TEXT).to_pylist()
            reasons = {value: complaint(value) for value in set(shown)}
            for row, value in zip(rows.tolist(), shown, strict=True):
                self.problems.setdefault(row, reasons[value])


def _lengths(texts: pa.Array) -> Int64s:
    return np.diff(values_of(texts, np.int64, extra=1))


def _trimmed(texts: pa.Array) -> pa.Array:
    """Without surrounding spaces, and null where nothing else is left."""
    if pa.types.is_dictionary(texts.type):
        values = _trimmed(texts.dictionary)
        return as_text(pa.DictionaryArray.from_arrays(texts.indices, values, safe=False), "")
    texts = pc.utf8_trim_whitespace(texts)
    return texts if _lengths(texts).all() else pc.if_else(pc.equal(texts, ""), None, texts)
