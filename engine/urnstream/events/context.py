"""Context values as the codes that the learner knows them by. A missing value is 0."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, text_lengths, values_of
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import TEXT, as_bytes, as_label
from urnstream.events.numbers import hashes


def codes_of(texts: pa.Array) -> Floats:
    """Of TEXT with no nulls, or a dictionary of it."""
    if pa.types.is_dictionary(texts.type):
        return codes_of(texts.dictionary).take(values_of(texts.indices, np.int32))
    return hashes(texts) * (text_lengths(texts) > 0)


def event_codes(context: Mapping[str, Any] | None, columns: Sequence[str]) -> Floats:
    """Of one event's values, by the names of their columns."""
    given = {} if context is None else context
    if not hasattr(given, "items"):
        raise UrnstreamError(f"context is {quoted(given)}. Give a mapping from column to value.")
    named = {str(name): value for name, value in given.items()}
    if unknown := sorted(named.keys() - columns):
        remedy = f"Use {listed(columns)}." if columns else "It was made with no context columns."
        raise UrnstreamError(f"The state knows no context {listed(unknown)}. {remedy}")
    return codes_of(pa.array([as_bytes(_text(named.get(name), name)) for name in columns], TEXT))


def parse_pairs(pairs: Sequence[str]) -> dict[str, str] | None:
    """
    >>> parse_pairs(["away=Leeds", "note=a=b, c"])
    {'away': 'Leeds', 'note': 'a=b, c'}
    """
    for pair in pairs:
        if "=" not in pair:
            raise UrnstreamError(f"The context {quoted(pair)} has no value. Give COLUMN=VALUE.")
    parts = (pair.partition("=") for pair in pairs)
    return {name.strip(): value.strip() for name, _, value in parts} or None


def _text(value: Any, name: str) -> str:
    try:
        return "" if value is None else as_label(value, f"context {quoted(name)}")
    except UrnstreamError:
        pandas_null = type(value).__name__ in ("NAType", "NaTType")
        if pandas_null or (not hasattr(value, "__len__") and value != value):  # or NaN
            return ""
        raise
