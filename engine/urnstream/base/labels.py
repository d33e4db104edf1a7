"""Keys and outcomes are text. This is how other values become text."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from urnstream.base.arrays import (
    distinct,
    holds_any,
    text_array,
    text_bytes,
    text_lengths,
    to_arrow,
)
from urnstream.base.errors import UrnstreamError, quoted

TEXT = pa.large_string()
SINGLE_KEY = "all"
MAX_LABEL_BYTES = 4096
SPARE_ZEROS = r"(?:(\.\d*[1-9])0*|\.0+)($|[+-])"
"""The zeros that end a fraction. Replace a match with its two groups."""

# By id, since hashing a type takes longer than checking a small batch.
_PLAIN = {TEXT.id, pa.string().id}
_STRINGS = _PLAIN | {pa.string_view().id}
_BYTES = _STRINGS | {k.id for k in (pa.binary(), pa.binary(1), pa.large_binary(), pa.binary_view())}
_SHORT_BYTES = 100  # one long value in every pair would fill the memory
_NO_FLAGS = np.zeros(0, np.bool_)
_SPACES = "\xa0\u2007\u2009\u202f"  # those that do not break, and the thin one
_INVISIBLE = "\xad\u200b\u200e\u200f\u2060\ufeff"
_AS_SEEN = str.maketrans(_SPACES, " " * len(_SPACES), _INVISIBLE)
DISGUISED = f"[{_SPACES}{_INVISIBLE}\u0300-\u036f]"
"""Finds the labels that `as_seen` may change."""
_FOLDED = _AS_SEEN | {0xFEE0 + code: code for code in range(0x21, 0x7F)}  # full-width forms
_TO_TEXT = pc.CastOptions(TEXT)
_FRACTION = re.compile(r"[+-]?\d+\.\d+")


def as_text(column: pa.Array, name: str) -> pa.Array:
    """The column as TEXT, or as a dictionary of TEXT, with each value as its user would type it.

    NaN becomes null, 1.0 becomes "1", and a time has no more decimals than it needs.
    """
    kind = column.type
    if kind.id in _PLAIN:
        return _as_large(column)
    if pa.types.is_dictionary(kind):
        values = as_text(column.dictionary, name)
        if len(values) > len(column):
            return values.take(column.indices)
        indices = column.indices.cast(pa.int32())
        if values.null_count:  # moved to the indices, which is where `null_count` looks
            places = to_arrow(np.arange(len(values), dtype=np.int32))
            indices = pc.if_else(values.is_valid(), places, None).take(indices)
            values = values.fill_null("")
        return pa.DictionaryArray.from_arrays(indices, values, safe=False)
    if pa.types.is_run_end_encoded(kind):
        return as_text(pc.run_end_decode(column), name)
    if pa.types.is_floating(kind):
        return _floats_as_text(column)
    with suppress(pa.ArrowException):
        if extension := extension_of(kind):
            if extension in _EXTENSIONS:
                return _EXTENSIONS[extension](column).cast(TEXT)
        elif pa.types.is_timestamp(kind) or pa.types.is_time(kind):
            encoded = column.dictionary_encode()  # since each time takes up to a microsecond
            return _times_as_text(encoded.dictionary).take(encoded.indices)
        elif not pa.types.is_duration(kind):  # whose text would be a bare number of its unit
            return column.cast(TEXT)
    raise UrnstreamError(
        f"{name} holds {kind} values that are not text or numbers. Use another field."
    )


def without_nulls(texts: pa.Array, blank: str) -> pa.Array:
    """What `as_text` gave, with `blank` for null. A dictionary stays one."""
    if not pa.types.is_dictionary(texts.type):
        return texts.fill_null(blank)
    values = pa.concat_arrays([texts.dictionary, text_array([blank])])
    indices = texts.indices.fill_null(len(values) - 1)
    return pa.DictionaryArray.from_arrays(indices, values, safe=False)


def extension_of(kind: pa.DataType) -> str | None:
    """The name of a type whose stored values stand for something else, such as `arrow.uuid`."""
    return getattr(kind, "extension_name", None)


def _as_large(texts: pa.Array) -> pa.Array:
    """As `cast(TEXT)`, which spends microseconds on its options."""
    return texts if texts.type == TEXT else pc.call_function("cast", [texts], _TO_TEXT)


def _floats_as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_float16(column.type):  # by its shortest spelling: 0.1, not 0.0999755859375
        values, which = np.unique(column.to_numpy(zero_copy_only=False), return_inverse=True)
        shortest = np.where(np.abs(values) < 1024, values.astype(str).astype(float), values)
        column = pa.array(shortest[which])
    whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
    digits = column.cast(pa.int64(), safe=False).cast(TEXT)
    return pc.if_else(pc.is_nan(column), None, pc.if_else(whole, digits, column.cast(TEXT)))


def _times_as_text(column: pa.Array) -> pa.Array:
    """The same whatever the column's unit, and with a zone as Python writes it."""
    if getattr(column.type, "tz", None) == "UTC":  # Arrow is four times quicker without a zone
        texts = _times_as_text(column.cast(pa.timestamp(column.type.unit)))
        return pc.binary_replace_slice(texts, 2**62, 2**62, "+00:00")
    try:
        texts = column.cast(TEXT)
    except pa.ArrowInvalid:  # a year that has no place in its zone, which must not spoil the rest
        if len(column) > 1:
            halves = column[: len(column) // 2], column[len(column) // 2 :]
            return pa.concat_arrays([*map(_times_as_text, halves)])
        texts = column.cast(pa.timestamp(column.type.unit)).cast(TEXT)
    if getattr(column.type, "tz", None):
        texts = pc.replace_substring(texts, "Z", "+0000")
        texts = pc.replace_substring_regex(texts, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    return pc.replace_substring_regex(texts, SPARE_ZEROS, r"\1\2")


def _uuids_as_text(column: pa.Array) -> pa.Array:
    encoded = column.storage.dictionary_encode()
    texts = [str(UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, TEXT).take(encoded.indices)


def _as_pandas_shows(column: pa.Array) -> pa.Array:
    return pa.array(map(_shown, column.to_pandas(), column.is_valid().to_pylist()), TEXT)


def _shown(value: object, present: bool) -> str | None:
    return str(value) if present else None


_EXTENSIONS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "arrow.uuid": _uuids_as_text,
    "arrow.json": lambda column: column.storage,
    "arrow.bool8": lambda column: column.storage.cast(pa.bool_()),
    "pandas.period": _as_pandas_shows,
    "pandas.interval": _as_pandas_shows,
}


def valid_text(column: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """The column with null for bytes that are not UTF-8, and a flag for each such row, if any."""
    if column.type.id in _STRINGS:
        values = column = _as_large(column)
    else:
        values = distinct(column)
        if values.type.id not in _BYTES:
            return column, _NO_FLAGS
    raw = values if values.type == TEXT else values.cast(pa.large_binary())
    if text_bytes(raw).max(initial=0) < 128:
        return column, _NO_FLAGS
    raw = raw.cast(pa.large_binary())
    with suppress(pa.ArrowInvalid):
        raw.cast(TEXT)
        return column, _NO_FLAGS
    texts = pa.array(map(_decoded, raw.to_pylist()), TEXT)
    texts = texts if values is column else texts.take(column.indices)
    return texts, np.array(pc.and_(texts.is_null(), column.is_valid()))


def _decoded(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeError:
        return None


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    r"""One key from several columns: `a|b`. A `|` or `\` inside a part is escaped by a `\`."""
    return parts[0] if len(parts) == 1 else reduce(_paired, map(_escaped, parts))


def _escaped(texts: pa.Array) -> pa.Array:
    if not holds_any(text_bytes(distinct(texts)), b"|\\"):
        return texts
    return pc.replace_substring_regex(texts.cast(TEXT), r"[|\\]", r"\\\0")


def _paired(first: pa.Array, second: pa.Array) -> pa.Array:
    """Where the dictionaries make fewer pairs than there are rows, each pair is joined once."""
    left, right, bar = distinct(first), distinct(second), text_array("|")[0]
    few = 0 < len(left) * len(right) < len(first)
    if not few or max(text_lengths(side).max() for side in (left, right)) > _SHORT_BYTES:
        return pc.binary_join_element_wise(first.cast(TEXT), second.cast(TEXT), bar)
    lefts, rights = map(to_arrow, np.divmod(np.arange(len(left) * len(right)), len(right)))
    pairs = pc.binary_join_element_wise(left.take(lefts), right.take(rights), bar)
    indices = pc.add(pc.multiply(first.indices, pa.scalar(len(right), pa.int32())), second.indices)
    return pa.DictionaryArray.from_arrays(indices, pairs, safe=False)


def as_label(value: Any, name: str) -> str:
    """One key or outcome, spelled as it would be in a column.

    >>> as_label(7, "key"), as_label(True, "key"), as_label(("JFK", "B6"), "key")
    ('7', 'true', 'JFK|B6')
    """
    if type(value) is str:
        return value
    if type(value) is int or (
        isinstance(value, np.integer | np.str_ | UUID) and not isinstance(value, np.timedelta64)
    ):
        return str(value)
    if type(value).__name__ in ("Period", "Interval"):  # of pandas, which we do not import
        return str(value)
    if isinstance(value, tuple) and value:
        parts = [as_label(part, name) for part in value]
        escaped = (part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)
        return "|".join(escaped) if len(parts) > 1 else parts[0]
    try:
        label = as_text(pa.array([value]), name)[0].as_py()
    except (pa.ArrowException, OverflowError, TypeError):
        label = None
    if label is None:
        raise UrnstreamError(f"The {name} is {quoted(value)}. Give text or a number.")
    return str(label)


def as_seen(label: str) -> str:
    r"""The plain spelling of a label: ordinary spaces, no invisible marks, and composed accents.

    >>> as_seen("North\xa0End\u200b")
    'North End'
    """
    return unicodedata.normalize("NFC", label.translate(_AS_SEEN)).strip() or label


def folded(label: str) -> str:
    """The same for labels that differ only in case, in what cannot be seen, or as 1 and 1.0."""
    if _FRACTION.fullmatch(label):
        return label.rstrip("0").rstrip(".")
    return unicodedata.normalize("NFD", label.translate(_FOLDED)).casefold()


def as_bytes(label: str) -> bytes:
    try:
        return label.encode()
    except UnicodeError:
        raise UrnstreamError(f"{quoted(label)} is not valid Unicode. Decode it properly.") from None
