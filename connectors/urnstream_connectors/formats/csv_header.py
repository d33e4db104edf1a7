"""Finds a table's header and delimiter: they are the ones that give the names we want."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.formats.chunks import BOM, line_bounds
from urnstream_connectors.formats.json_records import NOT_UTF8
from urnstream_connectors.formats.names import find_column, fold, missing_columns

HEADER_WITHIN_LINES = 100


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    end: int
    """The offset of the line after it."""

    def places(self, columns: Sequence[str], origin: str) -> list[int]:
        found = (find_column(column, self.names, origin) for column in columns)
        return [place for place in found if place is not None]


def find_header(data: bytes, final: bool, columns: Sequence[str], origin: str) -> Header | None:
    """The header in the first bytes of a file, or None if more of them are needed."""
    bounds = line_bounds(data, final)[: HEADER_WITHIN_LINES + 1].tolist()
    lines = [
        line.removeprefix(BOM).decode(errors="replace")
        for line in data[: bounds[-1]].splitlines(keepends=True)
    ]
    wanted = set(map(fold, columns))

    def merit(header: Header) -> tuple[int, int]:
        names = [name for name in map(fold, header.names) if name]
        return len(wanted.intersection(names)), len(names)

    best = Header([], ",", 0)
    for first in range(len(lines)):
        for delimiter in ",;\t|":
            # The last, empty line is reached only by a quote that is still open.
            rows = csv.reader([*lines[first:], ""], delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error, IndexError):
                names = next(rows)
                best = max(best, Header(names, delimiter, bounds[first + rows.line_num]), key=merit)
        # A name on its own may be a title, with the real header below.
        if merit(best) >= (len(wanted), 2):
            break
    if merit(best)[0] == len(wanted):
        return best
    if not final and len(lines) < HEADER_WITHIN_LINES:
        return None
    missing = [column for column in columns if fold(column) not in map(fold, best.names)]
    if any("\0" in line for line in lines[:2]):
        raise UrnstreamError(f"{origin} is not a CSV, JSON or Parquet file, or is {NOT_UTF8}")
    error = missing_columns(missing, best.names, origin)
    if "\ufffd" in "".join(best.names):
        raise UrnstreamError(f"{error}. The header is {NOT_UTF8}")
    raise error
