"""Output rows as CSV or JSON Lines."""

from typing import IO

import polars as pl
import pyarrow as pa

_CONTROL = r"[\x00-\x08\x0a-\x1f\x7f-\x9f]"
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]\d*\.?\d*$"


def write_jsonl(rows: pa.Table, file: IO[bytes], *, terminal: bool = False) -> None:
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
    frame = pl.DataFrame(rows)
    if terminal:
        frame = frame.with_columns(pl.col(pl.String).str.replace_all(_CONTROL, "\ufffd"))
        frame.columns = pl.Series(frame.columns).str.replace_all(_CONTROL, "\ufffd").to_list()
    if "time" in frame.columns:
        moment = pl.col("time").dt.replace_time_zone(None)
        frame = frame.with_columns(moment.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
    return frame
