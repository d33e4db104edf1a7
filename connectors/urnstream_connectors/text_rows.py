"""Output rows as CSV or JSON Lines."""

from typing import IO

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

_BULK_ROWS = 128  # fewer, as a live feed brings, are written before Polars has woken its threads
_CONTROL = r"[\x00-\x08\x0a-\x1f\x7f-\x9f]"
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]\d*\.?\d*$"


def write_jsonl(rows: pa.Table, file: IO[bytes], *, terminal: bool = False) -> None:
    if len(rows) < _BULK_ROWS and not terminal:
        file.write(msgspec.json.Encoder().encode_lines(_with_iso_times(rows).to_pylist()))
    else:
        _frame(rows, terminal).write_ndjson(file)


def write_csv(
    rows: pa.Table, file: IO[bytes], *, header: bool, separator: str, terminal: bool = False
) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    frame = _frame(rows, terminal)
    text = pl.col(pl.String)
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    suspects = [name for name in frame.select(text).columns if _may_be_formula(frame[name])]
    if suspects:
        frame = frame.with_columns(pl.when(~risky).then(text).otherwise("'" + text).name.keep())
    frame.write_csv(file, include_header=header, separator=separator)


def _may_be_formula(texts: pl.Series) -> bool:
    # Every character that can begin a formula sorts before "A" and is not a digit.
    return texts.min() is not None and str(texts.min()) < "A"


def _frame(rows: pa.Table, terminal: bool) -> pl.DataFrame:
    frame = pl.DataFrame(_with_iso_times(rows))
    if terminal:
        frame = frame.with_columns(pl.col(pl.String).str.replace_all(_CONTROL, "\ufffd"))
        frame.columns = pl.Series(frame.columns).str.replace_all(_CONTROL, "\ufffd").to_list()
    return frame


def _with_iso_times(rows: pa.Table) -> pa.Table:
    """As 2021-03-24T17:05:00.5Z. This is several times quicker than a format string."""
    place = rows.schema.get_field_index("time")
    if place < 0 or not pa.types.is_timestamp(rows[place].type):
        return rows
    texts = rows[place].cast(pa.timestamp("ns")).cast(pa.string())
    texts = pc.ascii_rtrim(pc.ascii_rtrim(pc.binary_replace_slice(texts, 10, 11, "T"), "0"), ".")
    return rows.set_column(place, "time", pc.binary_replace_slice(texts, 99, 99, "Z"))
