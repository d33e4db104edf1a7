"""Events from a caller's table, all valid or none."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from functools import cache, partial
from operator import methodcaller
from types import NoneType
from typing import Any, NoReturn

import msgspec
import numpy as np
import pyarrow as pa

from urnstream.base.arrays import contiguous
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import SPARE_ZEROS, TEXT, as_label
from urnstream.base.threads import in_parallel
from urnstream.contract import Nested
from urnstream.events.dates import DIGITS, DateClues
from urnstream.events.decoder import Decoder
from urnstream.events.fields import Events, Fields, Receiver
from urnstream.events.nesting import field_of
from urnstream.events.shaping import Shape
from urnstream.events.times import TimeReader

_ROWS_PER_JOB = 200_000


def decode_table(
    source: Any,
    fields: Fields,
    state: Receiver,
    time_format: str | None,
    timezone: str | None,
    shape: Shape | None = None,
) -> tuple[list[Events], list[pa.Field]]:
    """The events, and the fields of the columns to keep."""
    table, rows = columns_of(source, shape.inputs if shape else fields.names()), None
    if shape:
        table, rows = shape.apply(table, {})

    def refuse(row: int, reason: str) -> NoReturn:
        raise UrnstreamError(
            f"Row {rows.records[row] if rows else row}: {reason} Nothing was counted."
        )

    if rows and rows.problems:
        refuse(*min(rows.problems.items()))
    if fields.time:
        reader = time_reader(table[fields.time], time_format, timezone)
    else:
        reader = TimeReader(time_format, timezone)  # which still refuses a bad format or zone

    # Open mode numbers new labels, and checks how many there are, over the whole table at once.
    step = len(table) + 1 if state.model.open else _ROWS_PER_JOB

    def decode(start: int) -> Events:
        decoder = Decoder(table.slice(start, step), tidy=False)
        events = decoder.events(fields, state, reader)
        if decoder.problems:
            row = min(decoder.problems)
            refuse(start + row, decoder.problems[row])
        return events

    parts = in_parallel(partial(decode, start) for start in range(0, len(table), step))
    return list(parts), [table.field(name) for name in fields.keep]


def time_reader(
    column: pa.ChunkedArray, time_format: str | None, timezone: str | None, *, lenient: bool = False
) -> TimeReader:
    """For a caller's column of times. Its numbers are epochs, unless they look like 20240131."""

    @cache
    def settle() -> str | None:
        clues = DateClues()
        clues.add(contiguous(column))
        numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if numeric and clues.spelling() == DIGITS and not lenient:
            raise UrnstreamError(
                f"Times such as {column.drop_null()[0]} may be dates or epoch numbers. Give "
                "time_format a pattern such as '%Y%m%d', or an epoch unit such as 's'."
            )
        return clues.spelling()

    return TimeReader(time_format, timezone, settle, lenient=lenient)


def names_of(source: Any) -> list[str]:
    return list(getattr(source, "column_names", getattr(source, "columns", source)))


def columns_of(source: Any, names: list[str]) -> pa.Table:
    """The named columns alone, so that others cost nothing and cannot fail to convert."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    convert: Callable[[Any], Any]
    if isinstance(source, Mapping) or (pandas and isinstance(source, pandas.DataFrame)):
        found, convert = list(source.keys()), _from_values
    elif polars and isinstance(source, polars.DataFrame):
        found = source.columns
        convert = methodcaller("to_arrow", compat_level=polars.CompatLevel.newest())
    elif hasattr(source, "__arrow_c_stream__"):
        source = source if isinstance(source, pa.Table) else pa.table(source)
        found, convert = source.column_names, lambda column: column
    else:
        raise UrnstreamError(
            f"The events are a {type(source).__name__}. "
            "Give an Arrow, pandas or Polars table, or a dict of columns."
        )

    def column(name: str) -> pa.ChunkedArray:
        if found.count(name) > 1:
            raise UrnstreamError(f"There are two columns named {name!r}. Rename one.")
        if name in found and isinstance(name, Nested) and convert is _from_values:
            return _nested_from_values(source[name])
        if name in found:
            return convert(source[name])
        parent, *path = name.split(".")
        if parent in found:
            values = contiguous(pa.table({parent: convert(source[parent])})[parent])
            if pa.types.is_nested(values.type):
                return field_of(values, parent, path)
        raise UrnstreamError(f"There is no column {name!r}. The columns are {listed(found, 50)}.")

    columns = {}
    for name in names:
        try:
            columns[name] = column(name)
        except (pa.ArrowException, UnicodeError) as error:
            raise UrnstreamError(
                f"The column {name!r} cannot be read: {quoted(str(error), 200)}. "
                "Give valid text, or ordinary numbers."
            ) from None
    if len({len(values) for values in columns.values()}) > 1:
        raise UrnstreamError(f"The columns {listed(names)} differ in length. Give whole rows.")
    return pa.table(columns)


def _require_sequence(values: Any) -> None:
    """A dict, as in pandas' `to_dict()`, would give its keys, and a set has no order."""
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not hasattr(
        values, "__len__"
    ):
        raise UrnstreamError(f"A column is {quoted(values)}. Give a list of values.")


def _from_values(values: Any) -> pa.Array:
    _require_sequence(values)
    kinds = set(map(type, values)) if str(getattr(values, "dtype", "object")) == "object" else set()
    if any(kind.__name__ == "Period" for kind in kinds):  # which Arrow takes only in a typed column
        with suppress(pa.ArrowException, ValueError, TypeError):
            return pa.array(sys.modules["pandas"].array(list(values)))
    # Arrow would bend a mixture to its first value's type, and a datetime to the first one's zone.
    if len(kinds - {NoneType}) < 2 and not any(issubclass(kind, date) for kind in kinds):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(values, from_pandas=True)
    return pa.array(map(_spelled, values), TEXT)


def _nested_from_values(values: Any) -> pa.Array:
    """Python's lists and dicts become JSON, since the type that Arrow infers varies by table."""
    _require_sequence(values)
    containers = (dict, list, np.ndarray)
    typed = str(getattr(values, "dtype", "object")) != "object"
    if typed or not any(isinstance(value, containers) for value in values):
        return _from_values(values)
    encode = msgspec.json.Encoder(enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    texts = (encode.encode(v) if isinstance(v, containers) else _spelled(v) for v in values)
    return pa.array(texts, TEXT)


def _spelled(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return None
    if isinstance(value, date):  # as `as_label` spells it, but many times sooner
        return re.sub(SPARE_ZEROS, r"\1\2", str(value))
    return as_label(value, "value")
