"""The numbers that stages read from a record: odds, fills, positions, and an event's id."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import Floats, text_array, values_of, view
from urnstream.base.labels import TEXT, as_text
from urnstream.kernels.pricing.odds_formats import FRACTION
from urnstream.kernels.text.hashes import fill_hashes

Parse = Callable[[pa.Array], Floats]
_ODDS = ("odds", "lay")
_FRACTION = r"^\s*(?P<won>\d+(?:\.\d+)?)\s*[/-]\s*(?P<staked>\d+)\s*$"
_BLANK = r"(?i)^\s*(|-|\\N|n/?a|nan|null|none)\s*$"
_OBJECT = msgspec.json.Decoder(dict[str, Any])


def hashes(texts: pa.Array) -> Floats:
    if pa.types.is_dictionary(texts.type):
        return hashes(texts.dictionary).take(values_of(texts.indices, np.int32))
    found, offsets = np.empty(len(texts)), values_of(texts, np.int64, extra=1)
    fill_hashes(offsets, view(texts.buffers()[2], np.uint8), found)
    return found


def number_lists(
    setting: str, columns: Sequence[pa.Array], parse: Parse, *, is_object: bool, fractional: bool
) -> dict[str, Floats]:
    """A row of numbers for each record. An object's labels come in a second matrix, as hashes.

    A fill that is neither blank nor a number is infinite, so that its record can be refused.
    """

    def read(column: pa.Array) -> Floats:
        numbers = parse(column)
        if setting == "fill" and not pa.types.is_floating(column.type):
            blank = pc.match_substring_regex(as_text(column, "A fill").cast(TEXT), _BLANK)
            return np.where(np.isnan(numbers) & ~np.array(blank.fill_null(True)), np.inf, numbers)
        return _odds(column, numbers, fractional) if setting in _ODDS else numbers

    if not is_object:
        return {setting: np.column_stack([*map(read, columns)])}
    objects = [*map(_object, columns[0].to_pylist())]
    sizes = np.array([*map(len, objects)], int)
    filled = np.arange(sizes.max(initial=1)) < sizes[:, None]
    values, labels = np.full((2, *filled.shape), np.nan)
    values[filled] = read(text_array(str(value) for found in objects for value in found.values()))
    labels[filled] = hashes(text_array(str(label) for found in objects for label in found))
    return {setting: values, f"{setting}.labels": labels}


def _object(value: Any) -> Mapping[Any, Any]:
    """From JSON text, a struct or a map. Anything else is the value of no label."""
    try:
        return _OBJECT.decode(value) if isinstance(value, str) else dict(value)
    except (msgspec.DecodeError, ValueError, TypeError):
        return {} if value is None else {"": value}


def _odds(column: pa.Array, numbers: Floats, fractional: bool) -> Floats:
    """Fractions become decimal odds, and in a feed of another format a mark that fits none."""
    unread = np.isnan(numbers).sum() > column.null_count
    if not (fractional or (unread and not pa.types.is_floating(column.type))):
        return numbers
    texts = pc.replace_substring_regex(
        as_text(column, "The odds").cast(TEXT), r"(?i)^\s*ev(en)?s?\s*$", "1/1"
    )
    parts = pc.extract_regex(texts, _FRACTION)
    won, staked = (np.asarray(pc.struct_field(parts, i).cast(pa.float64())) for i in range(2))
    if not fractional:
        return np.where(
            pc.match_substring(column.cast(TEXT), "/").fill_null(False), FRACTION, numbers
        )
    with np.errstate(all="ignore"):
        return np.asarray(1 + np.where(np.isnan(won), numbers, won / staked))
