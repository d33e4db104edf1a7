"""Keys and outcomes are text. This is how other values become text."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.errors import UrnstreamError, quoted

TEXT = pa.large_string()
SINGLE_KEY = "all"
MAX_LABEL_BYTES = 4096


def as_text(column: pa.Array, name: str) -> pa.Array:
    """The column as TEXT, or as a dictionary of TEXT. NaN becomes null, and 1.0 becomes "1"."""
    if pa.types.is_dictionary(column.type):
        values = as_text(column.dictionary, name)
        if values.null_count or len(values) > len(column):
            return values.take(column.indices)
        return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), values, safe=False)
    if pa.types.is_floating(column.type):
        whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
        digits = column.cast(pa.int64(), safe=False).cast(TEXT)
        return pc.if_else(pc.is_nan(column), None, pc.if_else(whole, digits, column.cast(TEXT)))
    if not pa.types.is_duration(column.type):  # whose text would be a bare number of its unit
        with suppress(pa.ArrowException):
            return column.cast(TEXT)
    raise UrnstreamError(
        f"{name} holds {column.type} values that are not text or numbers. Use another field."
    )


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    r"""One key from several columns: `a|b`. A `|` or `\` inside a part is escaped by a `\`."""
    if len(parts) == 1:
        return parts[0]
    escaped = (pc.replace_substring_regex(part.cast(TEXT), r"[|\\]", r"\\\0") for part in parts)
    return pc.binary_join_element_wise(*escaped, pa.scalar("|", TEXT))


def as_label(value: Any, name: str) -> str:
    """One key or outcome, spelled as it would be in a column.

    >>> as_label(7, "key"), as_label(True, "key"), as_label(("JFK", "B6"), "key")
    ('7', 'true', 'JFK|B6')
    """
    if type(value) is str:
        return value
    if type(value) is int or isinstance(value, np.integer | np.str_):
        return str(value)
    if isinstance(value, tuple) and value:
        parts = [as_label(part, name) for part in value]
        escaped = (part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)
        return "|".join(escaped) if len(parts) > 1 else parts[0]
    try:
        label = as_text(pa.array([value]), name)[0].as_py()
    except (pa.ArrowException, OverflowError):
        label = None
    if label is None:
        raise UrnstreamError(f"The {name} is {quoted(value)}. Give text or a number.")
    return str(label)


def folded(label: str) -> str:
    """The same for spellings that differ only in letter case, or in how accents are composed."""
    return unicodedata.normalize("NFD", label).casefold()


def as_bytes(label: str) -> bytes:
    try:
        return label.encode()
    except UnicodeError:
        raise UrnstreamError(f"{quoted(label)} is not valid Unicode. Decode it properly.") from None
