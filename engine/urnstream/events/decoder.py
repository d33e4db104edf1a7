"""From columns of raw values to events that are safe to count."""

from collections.abc import Callable, Container, Sequence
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
    Int32s,
    Int64s,
    contiguous,
    distinct,
    text_array,
    text_bytes,
    text_lengths,
    to_arrow,
)
from urnstream.base.errors import Code, Reason, listed, quoted
from urnstream.base.labels import (
    DISGUISED,
    MAX_LABEL_BYTES,
    SINGLE_KEY,
    TEXT,
    as_seen,
    as_text,
    joined,
    valid_text,
    without_nulls,
)
from urnstream.contract import Nested
from urnstream.events import times
from urnstream.events.checks import (
    future_complaint,
    latest_time,
    length_complaint,
    move_complaint,
    weight_complaint,
)
from urnstream.events.context import codes_of
from urnstream.events.fields import Events, Fields, Receiver
from urnstream.events.numbers import hashes, number_lists
from urnstream.kernels.counting.event import FILL, PRICE, RESULT
from urnstream.model.settings import MAX_WEIGHT

Admitted = tuple[Int32s, dict[int, str]]
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NULL_MARK = "\\N"  # as databases export a null


class Decoder:
    """Checks one table's values. `problems` gathers the first reason against each bad row."""

    def __init__(self, table: pa.Table, *, tidy: bool, decimal: str | None = None) -> None:
        self._table, self._decimal = table, decimal
        self._tidy = tidy  # files pad their values, and leave a missing one blank
        self.problems: dict[int, str] = {}

    def events(self, fields: Fields, state: Receiver, reader: times.TimeReader) -> Events:
        """The events in the rows that have no problem."""
        known = state if isinstance(state, Container) else ()
        values = self._number_lists(fields)
        refusals, kinds = dict[int, str](), np.empty(0, np.int32)
        if fields.outcome is None:
            keys, indices = self.keys(fields.key, known), np.full(len(self._table), -1, np.int32)
            weights = np.column_stack([self.weights(name, noun="count") for name in fields.counts])
        elif fields.pending:
            labels = self._texts(fields.outcome, state.model.outcomes)
            labels = self._flat(labels, values["moves"]) if fields.moves else labels
            keys, kinds = self.keys(fields.key, known), _kinds(labels, values.get("fill"))
            indices, refusals = self._admit_results(state, keys, labels, kinds == RESULT)
            weights = self.weights(fields.weight, wanted=kinds == RESULT)
        else:
            remedy = "If it is a price, give --pending." if values.keys() & {"odds", "fill"} else ""
            labels = self.labels(fields.outcome, named=state.model.outcomes, remedy=remedy)
            labels = self._flat(labels, values["moves"]) if fields.moves else labels
            indices, refusals = self._admit(state, keys := self.keys(fields.key, known), labels)
            weights = self.weights(fields.weight)
        if fields.context:
            codes = (codes_of(self.labels(name, blank="")) for name in fields.context)
            values["context"] = np.column_stack([*codes])
        if fields.event_id:
            values["event_id"] = self._event_ids(fields.event_id, kinds)[:, None]
        moments = self.times(fields.time, reader, latest_time(state.model))
        # Another problem comes first: it may be why the label was refused.
        self.problems = refusals | self.problems
        kept = [*map(self._kept, fields.keep)]
        events = Events(keys, indices, weights, moments, kept, values, kinds=kinds)
        return events[self.good_rows()] if self.problems else events

    def _flat(self, texts: pa.Array, values: Floats) -> pa.Array:
        """`flat` for each value, as a stand-in. `Moves` puts the true move in, as it is counted."""
        given = text_lengths(texts.cast(TEXT).fill_null("")) > 0
        self.refuse(given & ~np.isfinite(values[:, 0]), texts, move_complaint)
        return text_array(["", "flat"]).take(to_arrow(given.view(np.uint8)))

    def _admit(self, state: Receiver, keys: pa.Array, labels: pa.Array) -> Admitted:
        return state.admit(keys, self._bounded(labels, "outcome") if state.model.open else labels)

    def _admit_results(
        self, state: Receiver, keys: pa.Array, labels: pa.Array, is_result: NDArray[np.bool_]
    ) -> Admitted:
        results, indices = np.flatnonzero(is_result), np.full(len(keys), -1, np.int32)
        if state.model.open:
            self._bounded(labels.cast(TEXT).fill_null(""), "outcome")
        some = (column.take(to_arrow(results)) for column in (keys, labels))
        indices[results], refusals = state.admit(*some)
        others = {
            row: why for row, why in state.closed_or_unlisted(keys).items() if not is_result[row]
        }
        return indices, others | {int(results[row]): why for row, why in refusals.items()}

    def _event_ids(self, name: str, kinds: Int32s) -> Floats:
        """A result with no id is 0, which no price has."""
        ids = self._texts(name)
        missing = ids.is_null().to_numpy(zero_copy_only=False)
        self._refuse_missing(name, missing & (kinds != RESULT), ids)
        return np.where(missing, 0, hashes(ids.cast(TEXT).fill_null("") if ids.null_count else ids))

    def _number_lists(self, fields: Fields) -> dict[str, Floats]:
        found: dict[str, Floats] = {}
        for setting, names in fields.numbers.items():
            found |= number_lists(
                setting,
                [valid_text(contiguous(self._table[name]))[0] for name in names],
                partial(numbers, name=", ".join(names), decimal=self._decimal),
                is_object=isinstance(names[0], Nested),
                fractional=fields.fractional,
            )
        if "fill" in found:
            names = listed(fields.numbers["fill"])
            reason = Reason(
                f"A quantity in {names} is not a number. Mend it, or give --decimal.", "weight"
            )
            self.problems |= dict.fromkeys(np.isinf(found["fill"]).nonzero()[0].tolist(), reason)
        return found

    def good_rows(self) -> Int64s:
        return np.delete(np.arange(len(self._table)), list(self.problems))

    def labels(
        self, name: str, blank: str | None = None, named: Container[str] = (), remedy: str = ""
    ) -> pa.Array:
        """A column as text, with no nulls. Among the `named` labels, a null mark is a label too."""
        texts = self._texts(name, named)
        if texts.null_count:
            if blank is None:
                self._refuse_missing(
                    name, texts.is_null().to_numpy(zero_copy_only=False), texts, remedy
                )
            texts = without_nulls(texts, blank or "")
        return texts

    def _texts(self, name: str, named: Container[str] = ()) -> pa.Array:
        texts = as_text(self._column(name), quoted(name))
        return trimmed(texts, null_mark=_NULL_MARK not in named) if self._tidy else texts

    def _refuse_missing(
        self, name: str, missing: NDArray[np.bool_], texts: pa.Array, remedy: str = ""
    ) -> None:
        reason = Reason(f"{quoted(name)} is missing. Give it a value. {remedy}".strip(), "missing")
        self.refuse(missing, texts, lambda _: reason)

    def keys(self, names: Sequence[str], known: Container[str] = ()) -> pa.Array:
        """Keys that look the same in a file are one, but a `known` key keeps its own spelling."""
        if not names:
            return pa.repeat(pa.scalar(SINGLE_KEY, TEXT), len(self._table))
        keys = joined([self.labels(name) for name in names])
        return self._bounded(_plainly_spelled(keys, known) if self._tidy else keys, "key")

    def _column(self, name: str) -> pa.Array:
        column, invalid = valid_text(contiguous(self._table[name]))
        for row in invalid.nonzero()[0].tolist():
            self.problems.setdefault(row, f"{quoted(name)} is not UTF-8 text. Decode it properly.")
        return column

    def _kept(self, name: str) -> pa.Array:
        if self._tidy:  # one type, whatever each file's own is
            return as_text(self._column(name), quoted(name)).cast(TEXT)
        return contiguous(self._table[name])

    def _bounded(self, texts: pa.Array, noun: Code) -> pa.Array:
        if text_lengths(distinct(texts)).max(initial=0) > MAX_LABEL_BYTES:
            too_long = text_lengths(texts.cast(TEXT)) > MAX_LABEL_BYTES
            self.refuse(too_long, texts, partial(length_complaint, noun=noun))
        return texts

    def weights(
        self, name: str | None, noun: str = "weight", blank: float | None = None, wanted: Any = None
    ) -> Floats:
        """Outside the `wanted` rows, if any are named, the column is not read."""
        if name is None:
            return np.empty(0)
        column = self._column(name)
        weights = numbers(column, name, self._decimal)
        if blank is not None:
            absent = trimmed(as_text(column, quoted(name))).is_null()
            weights[absent.to_numpy(zero_copy_only=False)] = blank
        if wanted is not None:
            weights[~wanted] = 0
        bad = ~((weights >= 0) & (weights <= MAX_WEIGHT))
        self.refuse(bad, column, partial(weight_complaint, noun=noun))
        return weights

    def times(self, name: str | None, reader: times.TimeReader, latest: float = np.inf) -> Int64s:
        if name is None:
            return np.empty(0, np.int64)
        column = self._column(name)
        moments = reader.column(column)
        self.refuse(moments == NO_TIME, column, reader.complaint)
        self.refuse(moments > latest, column, future_complaint)
        return moments

    def refuse(
        self, bad: NDArray[np.bool_], values: pa.Array, complaint: Callable[[Any], str]
    ) -> None:
        if bad.any():
            rows = np.flatnonzero(bad)
            if pa.types.is_floating(values.type):  # as_text would hide a NaN
                shown = values.take(to_arrow(rows)).cast(TEXT).to_pylist()
            else:
                shown = as_text(values, "A column").take(to_arrow(rows)).cast(TEXT).to_pylist()
            reasons = {value: complaint(value) for value in set(shown)}
            found = zip(rows.tolist(), map(reasons.__getitem__, shown), strict=True)
            self.problems = dict(found) | self.problems


def _kinds(labels: pa.Array, fills: Floats | None) -> Int32s:
    # A table's own text is not trimmed, so an empty label may have come through.
    is_result = text_lengths(labels.cast(TEXT).fill_null("")) > 0
    traded = False if fills is None else (np.nan_to_num(fills) != 0).any(axis=1)
    return np.where(is_result, RESULT, np.where(traded, FILL, PRICE)).astype(np.int32)


def numbers(column: pa.Array, name: str, decimal: str | None = None) -> Floats:
    """A column's numbers, with NaN for anything else."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        texts = pc.utf8_trim_whitespace(as_text(column, quoted(name)).cast(TEXT))
        if decimal:
            point, mark = (",", r"[.\pZ']") if decimal == "comma" else (r"\.", r"[,\pZ']")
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


def trimmed(texts: pa.Array, *, null_mark: bool = True) -> pa.Array:
    """Without surrounding spaces, and null where nothing else is left, or only the null mark."""
    if pa.types.is_dictionary(texts.type):
        values = trimmed(texts.dictionary, null_mark=null_mark)
        return as_text(pa.DictionaryArray.from_arrays(texts.indices, values, safe=False), "")
    codes = text_bytes(texts)
    if codes.view(np.int8).min(initial=127) <= ord(" "):  # or beyond ASCII
        texts = pc.utf8_trim_whitespace(texts)
    if null_mark and b"\\" in codes.tobytes():
        texts = pc.if_else(pc.equal(texts, _NULL_MARK), None, texts)
    return texts if text_lengths(texts).all() else pc.if_else(pc.equal(texts, ""), None, texts)


def _plainly_spelled(keys: pa.Array, known: Container[str]) -> pa.Array:
    values = distinct(keys)
    if text_bytes(values).max(initial=0) < 128:
        return keys
    if not pc.any(disguised := pc.match_substring_regex(values, DISGUISED)).as_py():
        return keys
    typed = values.filter(disguised).unique()
    plain = pa.array([key if key in known else as_seen(key) for key in typed.to_pylist()], TEXT)
    keys = keys.cast(TEXT)
    return pc.coalesce(plain.take(pc.index_in(keys, typed)), keys)
