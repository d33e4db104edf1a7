"""Going on with a CSV or Parquet output, which must keep the columns that it was begun with."""

import logging
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Sink
from urnstream.markets.pending import KindStage
from urnstream.pipeline.settings import Settings

_KIND_COLUMNS = [pa.field(*column) for column in KindStage.row_columns.items()]
_OF_A_RESULT = {"kind": "result", "revision": 0}

log = logging.getLogger("urnstream")


def open_with_either(
    sink: Sink, position: Position | None, schema: pa.Schema, other: pa.Schema
) -> pa.Schema:
    """Open the sink, and give its schema. That is the `other` only for a file that has it."""
    try:
        sink.open(schema, position)
    except UrnstreamError:
        if position and "columns" in position:
            with suppress(UrnstreamError):
                sink.open(other, position)
                return other
        raise
    return schema


def open_rows(
    sink: Sink, position: Position | None, schema: pa.Schema, settings: Settings
) -> Callable[[pa.Table], None]:
    """Open the sink, and give the function that writes rows to it.

    A run that can requote has `kind` and `revision`, and a replay with its settings has not. Each
    goes on with the other's file. Under `--pending` both have them, and need them.
    """
    if settings.pending or not settings.quotes:
        sink.open(schema, position)
        return sink.write
    fields, place = list(schema), schema.names.index("dispersion") + 1
    has_kinds = fields[place : place + len(_KIND_COLUMNS)] == _KIND_COLUMNS
    if has_kinds:
        del fields[place : place + len(_KIND_COLUMNS)]
    else:
        fields[place:place] = _KIND_COLUMNS
    taken = open_with_either(sink, position, schema, pa.schema(fields, schema.metadata))
    if taken is schema:
        return sink.write
    if has_kinds:
        log.warning(
            "%s was begun without `kind` and `revision`, and goes on without. "
            "Its requotes are the rows that have no outcome.",
            settings.output,
        )
        return lambda rows: sink.write(rows.select(taken.names))

    def write_as_results(rows: pa.Table) -> None:
        for number, field in enumerate(_KIND_COLUMNS, place):
            value = pa.scalar(_OF_A_RESULT[field.name], field.type)
            rows = rows.add_column(number, field, pa.repeat(value, len(rows)))
        sink.write(rows)

    return write_as_results
