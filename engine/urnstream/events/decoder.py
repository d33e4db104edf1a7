"""From columns of raw values to events that are safe to count."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from urnstream.base.arrays import (
    NO_TIME,
    Floats,
    Int64s,
    contiguous,
    text_bytes,
    text_lengths,
    to_arrow,
)
from urnstream.base.errors import Code, Reason, quoted
from urnstream.base.labels import MAX_LABEL_BYTES, SINGLE_KEY, TEXT, as_text, joined
from urnstream.events import times
from urnstream.events.checks import (
    future_complaint,
    latest_time,
    length_complaint,
    time_complaint,
    weight_complaint,
)
from urnstream.events.fields import Events, Fields, Receiver
from urnstream.model.settings import MAX_WEIGHT

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class Decoder:
    """Checks one table's values. `problems` gathers the first reason against each bad row."""

    def __init__(self, table: pa.Table, *, tidy: bool, decimal: str | None = None) -> None:
        self._table, self._decimal = table, decimal
        self._tidy = tidy  # files pad their values, and leave a missing one blank
        self.problems: dict[int, str] = {}

    def events(self, fields: Fields, state: Receiver, reader: times.TimeReader) -> Events:
        """The events in the rows that have no problem."""
        refusals: dict[int, str] = {}
        if fields.outcome is None:
            keys, indices = self.keys(fields.key), np.full(len(self._table), -1, np.int32)
            weights = np.column_stack([self.weights(name, noun="count") for name in fields.counts])
        else:
            labels, keys = self.labels(fields.outcome), self.keys(fields.key)
            indices, refusals = state.admit(
                keys, self._bounded(labels, "outcome") if state.model.open else labels
            )
            weights = self.weights(fields.weight)
        moments = self.times(fields.time, reader, latest_time(state.model))
        self.problems = (
            refusals | self.problems
        )  # last, since a label may be unknown for their sake
        kept = [contiguous(self._table[name]) for name in fields.keep]
        if self._tidy:  # one type, whatever each file's own is
            kept = [as_text(column, "A kept column").cast(TEXT) for column in kept]
        values = [
            numbers(contiguous(self._table[name]), name, self._decimal) for name in fields.numbers
        ]
        if self.problems:
            good = self.good_rows()
            keys, *kept = (column.take(to_arrow(good)) for column in (keys, *kept))
            indices, weights = indices[good], weights[good] if len(weights) else weights
            moments = moments[good] if len(moments) else moments
            values = [column[good] for column in values]
        return Events(keys, indices, weights, moments, kept, np.array(values, ndmin=2).T)

    def good_rows(self) -> Int64s:
        return np.delete(np.arange(len(self._table)), list(self.problems))

    def labels(self, name: str, blank: str | None = None) -> pa.Array:
        """A column as text, with no nulls."""
        texts = as_text(contiguous(self._table[name]), quoted(name))
        if self._tidy:
            texts = _trimmed(texts)
        if texts.null_count:
            missing = texts.is_null().to_numpy(zero_copy_only=False)
            missing &= blank is None
            reason = Reason(f"{quoted(name)} is missing. Give it a value.", "missing")
            self.refuse(missing, texts, lambda _: reason)
            texts = texts.cast(TEXT).fill_null(blank or "")
        return texts

    def keys(self, names: Sequence[str]) -> pa.Array:
        if not names:
            return pa.repeat(pa.scalar(SINGLE_KEY, TEXT), len(self._table))
        keys = joined([self.labels(name) for name in names])
        return self._bounded(keys, "key")

    def _bounded(self, texts: pa.Array, noun: Code) -> pa.Array:
        if text_lengths(getattr(texts, "dictionary", texts)).max(initial=0) > MAX_LABEL_BYTES:
            too_long = text_lengths(texts.cast(TEXT)) > MAX_LABEL_BYTES
            self.refuse(too_long, texts, partial(length_complaint, noun=noun))
        return texts

    def weights(self, name: str | None, noun: str = "weight", blank: float | None = None) -> Floats:
        if name is None:
            return np.empty(0)
        column = contiguous(self._table[name])
        weights = numbers(column, name, self._decimal)
        if blank is not None:
            absent = _trimmed(as_text(column, quoted(name))).is_null()
            weights[absent.to_numpy(zero_copy_only=False)] = blank
        bad = ~((weights >= 0) & (weights <= MAX_WEIGHT))
        self.refuse(bad, column, partial(weight_complaint, noun=noun))
        return weights

    def times(self, name: str | None, reader: times.TimeReader, latest: float = np.inf) -> Int64s:
        if name is None:
            return np.empty(0, np.int64)
        column = contiguous(self._table[name])
        moments = reader.column(column)
        self.refuse(moments == NO_TIME, column, time_complaint)
        self.refuse(moments > latest, column, future_complaint)
        return moments

    def refuse(
        self, bad: NDArray[np.bool_], values: pa.Array, complaint: Callable[[Any], str]
    ) -> None:
        if bad.any():
            rows = np.flatnonzero(bad)
            shown = values.take(to_arrow(rows)).cast(TEXT).to_pylist()
            reasons = {value: complaint(value) for value in set(shown)}
            for row, value in zip(rows.tolist(), shown, strict=True):
                self.problems.setdefault(row, reasons[value])


def numbers(column: pa.Array, name: str, decimal: str | None = None) -> Floats:
    """A column's numbers, with NaN for anything else."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        texts = pc.utf8_trim_whitespace(as_text(column, quoted(name)).cast(TEXT))
        if decimal:
            point, mark = (",", r"[. ]") if decimal == "comma" else (r"\.", "[, ]")
            grouped = pc.match_substring_regex(
                texts, rf"^-?[1-9]\d{{0,2}}({mark}\d{{3}})+({point}\d*)?$"
            )
            texts = pc.if_else(grouped, pc.replace_substring_regex(texts, mark, ""), texts)
            texts = pc.replace_substring_regex(texts, point, ".")
        with suppress(pa.ArrowInvalid):
            return np.array(texts.cast(pa.float64()))
        # A decimal comma, but not in 1,234, where it may as well mark thousands.
        if not decimal and pc.any(pc.match_substring(texts, ",")).as_py():
            thousands = pc.match_substring_regex(texts, r"^[1-9]\d{0,2},\d{3}$")
            texts = pc.if_else(thousands, texts, pc.replace_substring(texts, ",", "."))
        column = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    return np.array(column.cast(pa.float64(), safe=False))


def _trimmed(texts: pa.Array) -> pa.Array:
    """Without surrounding spaces, and null where nothing else is left."""
    if pa.types.is_dictionary(texts.type):
        values = _trimmed(texts.dictionary)
        return as_text(pa.DictionaryArray.from_arrays(texts.indices, values, safe=False), "")
    if text_bytes(texts).view(np.int8).min(initial=127) <= ord(" "):  # or beyond ASCII
        texts = pc.utf8_trim_whitespace(texts)
    return texts if text_lengths(texts).all() else pc.if_else(pc.equal(texts, ""), None, texts)
