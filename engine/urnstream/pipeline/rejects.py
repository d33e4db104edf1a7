"""The table of records that were set aside, and opening the output that takes it."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from urnstream.base.errors import UrnstreamError, code_of
from urnstream.base.labels import TEXT
from urnstream.contract import Position, Sink

REJECTS = pa.schema({"position": TEXT, "text": TEXT, "reason": TEXT, "code": TEXT})
NO_REJECTS = pa.Table.from_batches([], REJECTS)


def rejects_table(located: Sequence[tuple[str, str]], reasons: Sequence[str]) -> pa.Table:
    """From each record's position and text, and the reason against it."""
    return pa.table(
        [*zip(*located, strict=True), reasons, [*map(code_of, reasons)]], schema=REJECTS
    )


def open_rejects(sink: Sink, position: Position | None) -> list[str]:
    """Open the sink, and give the columns that it takes.

    A CSV or Parquet file that was begun without `code` cannot gain a column, so it goes on without.
    """
    try:
        sink.open(REJECTS, position)
    except UrnstreamError:
        if position and "columns" in position:
            without_code = REJECTS.remove(REJECTS.get_field_index("code"))
            with suppress(UrnstreamError):
                sink.open(without_code, position)
                return list(without_code.names)
        raise
    return list(REJECTS.names)
