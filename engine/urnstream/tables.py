"""Events from a caller's table, all valid or none."""

import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import pyarrow as pa

from urnstream.errors import UrnstreamError, listed
from urnstream.events import Decoder, Events, Fields, Outcomes
from urnstream.labels import as_text
from urnstream.model import Model
from urnstream.threads import in_parallel
from urnstream.times import DateClues, TimeReader

_ROWS_PER_JOB = 200_000


def decode_table(
    source: Any,
    fields: Fields,
    outcomes: Outcomes,
    model: Model,
    time_format: str | None,
    timezone: str | None,
) -> list[Events]:
    table = _columns(source, fields.names())

    @cache
    def settle() -> str | None:
        clues = DateClues()
        # A program's numbers are epochs, even those that look like 20240131.
        kind = table[fields.time].type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return None
        clues.add(table[fields.time].combine_chunks())
        return clues.spelling()

    reader = TimeReader(time_format, timezone, settle)

    def decode(start: int) -> Events:
        decoder = Decoder(table.slice(start, _ROWS_PER_JOB), tidy=False)
        events = decoder.events(fields, outcomes, model, reader)
        if decoder.problems:
            row = min(decoder.problems)
            raise UrnstreamError(f"Row {start + row}: {decoder.problems[row]} Nothing was counted.")
        return events

    return list(in_parallel(partial(decode, row) for row in range(0, len(table), _ROWS_PER_JOB)))


def _columns(source: Any, names: list[str]) -> pa.Table:
    """The named columns alone, so that others cost nothing and cannot fail to convert."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    convert: Callable[[Any], Any]
    if isinstance(source, Mapping) or (pandas and isinstance(source, pandas.DataFrame)):
        found, convert = list(source.keys()), _from_values
    elif polars and isinstance(source, polars.DataFrame):
        found, convert = source.columns, lambda series: series.to_arrow()
    elif hasattr(source, "__arrow_c_stream__"):
        source = pa.table(source)
        found, convert = source.column_names, lambda column: column
    else:
        raise UrnstreamError(
            f"The events are a {type(source).__name__}. "
            "Give an Arrow, pandas or Polars table, or a dict of columns."
        )

    def column(name: str) -> pa.ChunkedArray:
        if name in found:
            return convert(source[name])
        parent, dot, child = name.rpartition(".")
        if (
            dot
            and pa.types.is_struct((nested := column(parent)).type)
            and child in nested.type.names
        ):
            return pa.compute.struct_field(nested, child)
        raise UrnstreamError(f"There is no column {name!r}. The columns are {listed(found, 50)}.")

    columns = {name: column(name) for name in names}
    if len({len(values) for values in columns.values()}) > 1:
        raise UrnstreamError(f"The columns {listed(names)} differ in length. Give whole rows.")
    return pa.table(columns)


def _from_values(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # 1 and "1" in one column, or an id past 64 bits
        texts = [
            as_text(pa.array([str(v) if type(v) is int else v], from_pandas=True), "A column")
            for v in values
        ]
        return pa.concat_arrays(texts)
